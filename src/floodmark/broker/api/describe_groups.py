"""DescribeGroups. Before v6, a group that does not exist is called dead."""

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import confirm_coordinator, group_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.classic_group import ClassicGroup, GroupState
from floodmark.coordinator.slices import in_slices
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DESCRIBE_GROUPS
from floodmark.protocol.generated import DescribeGroupsRequest as Request
from floodmark.protocol.generated import DescribeGroupsResponse as Response

Described = Response.DescribedGroup

_NOT_FOUND_SINCE = 6


@handles(DESCRIBE_GROUPS, {ResourceType.GROUP: Operation.DESCRIBE})
async def describe_groups(broker: Broker, context: RequestContext, request: Request) -> Response:
    await confirm_coordinator(broker, context, broker.groups, request.groups)
    groups = []
    async for id in in_slices(dict.fromkeys(request.groups)):
        groups.append(group := _describe(broker, context, id))
        if request.include_authorized_operations and not group.error_code:
            group.authorized_operations = context.authorized_operations(
                ResourceType.GROUP, group.group_id
            )
    return Response(groups=groups)


def _describe(broker: Broker, context: RequestContext, id: str) -> Described:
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
        Response.DescribedGroupMember(
            *(member.id, member.instance_id, member.client_id, member.client_host),
            b"" if protocol is None else member.protocols[protocol],
            member.assignment,
        )
        for member in group.members.all()
    ]
    return Described(0, None, id, group.state, group.protocol_type, protocol or "", members)
