"""ListGroups: those that this broker coordinates. v4 filters by state, v5 by type."""

from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError
from floodmark.protocol.generated import LIST_GROUPS, ListGroupsRequest, ListGroupsResponse


@handles(LIST_GROUPS, {Kind.GROUP: Operation.DESCRIBE})
async def list_groups(call: RequestContext, request: ListGroupsRequest) -> ListGroupsResponse:
    await call.confirm_coordinator(call.broker.groups)
    try:
        shards = call.broker.groups.all_shards(call.as_of_ms)
    except ApiError as error:
        return ListGroupsResponse(error_code=error.code)
    types = {each.strip().lower() for each in request.types_filter}
    states = {state.strip().lower() for state in request.states_filter}
    listed = (
        ListGroupsResponse.ListedGroup(group.id, group.protocol_type, group.state, group.type)
        for shard in shards
        for group in (entry.group for entry in shard.entries.values())
    )
    sees_all = call.may(Kind.CLUSTER, operation=Operation.DESCRIBE)
    return ListGroupsResponse(
        groups=[
            each
            for each in listed
            if (not states or each.group_state.lower() in states)
            and (not types or each.group_type in types)
            and (sees_all or call.may(Kind.GROUP, each.group_id))
        ]
    )
