"""ConsumerGroupDescribe. v1 says which protocol each member speaks."""

from collections.abc import Iterable

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import confirm_coordinator, group_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.consumer_member import by_topic
from floodmark.coordinator.group.targets import preferred_assignor, subscriptions
from floodmark.coordinator.slices import in_slices
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import CONSUMER_GROUP_DESCRIBE, ConsumerGroupDescribeRequest
from floodmark.protocol.generated import ConsumerGroupDescribeResponse as Response
from floodmark.protocol.ids import TopicIdPartition


@handles(
    CONSUMER_GROUP_DESCRIBE,
    {ResourceType.GROUP: Operation.DESCRIBE, ResourceType.TOPIC: Operation.DESCRIBE},
)
async def consumer_group_describe(
    broker: Broker, context: RequestContext, request: ConsumerGroupDescribeRequest
) -> Response:
    await confirm_coordinator(broker, context, broker.groups, request.group_ids)
    groups = []
    async for id in in_slices(dict.fromkeys(request.group_ids)):
        groups.append(group := _describe(broker, context, id))
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = context.authorized_operations(
                ResourceType.GROUP, group.group_id
            )
    return Response(groups=groups)


def _describe(broker: Broker, context: RequestContext, id: str) -> Response.DescribedGroup:
    try:
        entry = group_shard(broker, context, id).entries.get(id)
    except ApiError as error:
        return Response.DescribedGroup(error.code, None, id)
    if entry is None or not isinstance(group := entry.group, ConsumerGroup):
        message = "There is no such group of the consumer protocol."
        return Response.DescribedGroup(ErrorCode.GROUP_ID_NOT_FOUND, message, id)
    named = subscriptions(group.members.values(), broker.image, group.may_describe)
    if not all(context.may(ResourceType.TOPIC, name) for name in named):
        message = "The group reads a topic that this client may not describe."
        return Response.DescribedGroup(ErrorCode.TOPIC_AUTHORIZATION_FAILED, message, id)
    members = [
        Response.Member(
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
    return Response.DescribedGroup(
        0, None, id, group.state, group.epoch, group.assignment_epoch, assignor, members
    )


def _assignment(broker: Broker, partitions: Iterable[TopicIdPartition]) -> Response.Assignment:
    topics, held = broker.image.topics, by_topic(partitions).items()
    return Response.Assignment(
        [Response.TopicPartitions(id, topics[id].name, p) for id, p in held if id in topics]
    )
