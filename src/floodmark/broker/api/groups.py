"""DescribeGroups, ConsumerGroupDescribe, ListGroups and DeleteGroups, which admin tools send.

Before DescribeGroups v6, a group that does not exist is called dead. ConsumerGroupDescribe v1 says
which protocol each member speaks. ListGroups lists the groups that this broker coordinates; v4
filters by state, and v5 by type. DeleteGroups also deletes the groups' committed offsets.
"""

import asyncio
from collections.abc import Iterable

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import confirm_coordinator, group_shard
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.coordinator.group.classic_group import ClassicGroup, GroupState
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.consumer_member import by_topic
from floodmark.coordinator.group.targets import preferred_assignor, subscriptions
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import ConsumerGroupDescribeResponse as ConsumerResponse
from floodmark.protocol.generated import DescribeGroupsResponse as ClassicResponse
from floodmark.protocol.ids import TopicIdPartition

Described = ClassicResponse.DescribedGroup

_NOT_FOUND_SINCE = 6


@handles(wire.DESCRIBE_GROUPS, {ResourceType.GROUP: Operation.DESCRIBE})
async def describe_groups(
    broker: Broker, context: RequestContext, request: wire.DescribeGroupsRequest
) -> ClassicResponse:
    await confirm_coordinator(broker, context, broker.groups, request.groups)
    groups = [_describe_classic(broker, context, id) for id in dict.fromkeys(request.groups)]
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            allowed = context.authorized_operations(ResourceType.GROUP, group.group_id)
            group.authorized_operations = allowed
    return ClassicResponse(groups=groups)


def _describe_classic(broker: Broker, context: RequestContext, id: str) -> Described:
    try:
        entry = group_shard(broker, context, id).entries.get(id)
    except ApiError as error:
        return Described(error.code, None, id)
    if entry is None or not isinstance(entry.group, ClassicGroup):
        if context.version < _NOT_FOUND_SINCE:
            return Described(ErrorCode.NONE, None, id, "Dead")
        return Described(
            ErrorCode.GROUP_ID_NOT_FOUND, "There is no such classic group.", id, "Dead"
        )
    group = entry.group
    # In any other state, the protocol is about to change.
    protocol = group.protocol if group.state == GroupState.STABLE else None
    members = [
        ClassicResponse.DescribedGroupMember(
            *(member.id, member.instance_id, member.client_id, member.client_host),
            b"" if protocol is None else member.protocols[protocol],
            member.assignment,
        )
        for member in group.members.all()
    ]
    return Described(0, None, id, group.state, group.protocol_type, protocol or "", members)


@handles(
    wire.CONSUMER_GROUP_DESCRIBE,
    {ResourceType.GROUP: Operation.DESCRIBE, ResourceType.TOPIC: Operation.DESCRIBE},
)
async def consumer_group_describe(
    broker: Broker, context: RequestContext, request: wire.ConsumerGroupDescribeRequest
) -> ConsumerResponse:
    await confirm_coordinator(broker, context, broker.groups, request.group_ids)
    groups = [_describe_consumer(broker, context, id) for id in dict.fromkeys(request.group_ids)]
    for group in groups:
        if request.include_authorized_operations and not group.error_code:
            allowed = context.authorized_operations(ResourceType.GROUP, group.group_id)
            group.authorized_operations = allowed
    return ConsumerResponse(groups=groups)


def _describe_consumer(
    broker: Broker, context: RequestContext, id: str
) -> ConsumerResponse.DescribedGroup:
    try:
        entry = group_shard(broker, context, id).entries.get(id)
    except ApiError as error:
        return ConsumerResponse.DescribedGroup(error.code, None, id)
    if entry is None or not isinstance(group := entry.group, ConsumerGroup):
        message = "There is no such group of the consumer protocol."
        return ConsumerResponse.DescribedGroup(ErrorCode.GROUP_ID_NOT_FOUND, message, id)
    named = subscriptions(group.members.values(), broker.image, group.may_describe)
    if not all(context.may(ResourceType.TOPIC, name) for name in named):
        message = "The group reads a topic that this client may not describe."
        return ConsumerResponse.DescribedGroup(ErrorCode.TOPIC_AUTHORIZATION_FAILED, message, id)
    members = [
        ConsumerResponse.Member(
            *(each.id, each.instance_id, each.rack, each.epoch, each.client_id, each.client_host),
            each.topics,
            each.pattern,
            _assignment(broker, each.assigned),
            _assignment(broker, group.target.get(each.id, ())),
            member_type=int(each.protocols is None),
        )
        for each in group.members.values()
    ]
    assignor = preferred_assignor(group.members.values())
    return ConsumerResponse.DescribedGroup(
        0, None, id, group.state, group.epoch, group.assignment_epoch, assignor, members
    )


def _assignment(
    broker: Broker, partitions: Iterable[TopicIdPartition]
) -> ConsumerResponse.Assignment:
    topics, held = broker.image.topics, by_topic(partitions).items()
    return ConsumerResponse.Assignment(
        [ConsumerResponse.TopicPartitions(id, topics[id].name, p) for id, p in held if id in topics]
    )


@handles(wire.LIST_GROUPS, {ResourceType.GROUP: Operation.DESCRIBE})
async def list_groups(
    broker: Broker, context: RequestContext, request: wire.ListGroupsRequest
) -> wire.ListGroupsResponse:
    await confirm_coordinator(broker, context, broker.groups)
    try:
        shards = broker.groups.all_shards(context.as_of_ms)
    except ApiError as error:
        return wire.ListGroupsResponse(error_code=error.code)
    types = {each.strip().lower() for each in request.types_filter}
    states = {state.strip().lower() for state in request.states_filter}
    sees_all = context.may(ResourceType.CLUSTER, operation=Operation.DESCRIBE)
    listed = [
        wire.ListGroupsResponse.ListedGroup(group.id, group.protocol_type, group.state, group.type)
        for shard in shards
        for group in (entry.group for entry in shard.entries.values())
        if (not states or group.state.lower() in states)
        and (not types or group.type in types)
        and (sees_all or context.may(ResourceType.GROUP, group.id))
    ]
    return wire.ListGroupsResponse(groups=listed)


@handles(wire.DELETE_GROUPS, {ResourceType.GROUP: Operation.DELETE})
async def delete_groups(
    broker: Broker, context: RequestContext, request: wire.DeleteGroupsRequest
) -> wire.DeleteGroupsResponse:
    await confirm_coordinator(broker, context, broker.groups, request.groups_names)
    response = wire.DeleteGroupsResponse()
    for id in dict.fromkeys(request.groups_names):
        await yield_to_loop()
        outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
        try:
            group_shard(broker, context, id).delete_group(id, outcome.put_nowait)
        except ApiError as error:
            outcome.put_nowait(error.code)
        response.results.append(
            wire.DeleteGroupsResponse.DeletableGroupResult(id, await outcome.get())
        )
    return response
