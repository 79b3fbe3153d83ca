"""ListGroups: those that this broker coordinates. v4 filters by state, v5 by type."""

from floodmark.broker.call import Call, handles
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import LIST_GROUPS, ListGroupsRequest, ListGroupsResponse


@handles(LIST_GROUPS)
def list_groups(call: Call, request: ListGroupsRequest) -> ListGroupsResponse:
    shards = call.broker.groups.update().values()
    if not all(shard.is_loaded for shard in shards):
        return ListGroupsResponse(error_code=ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
    types = {each.strip().lower() for each in request.types_filter}
    states = {state.strip().lower() for state in request.states_filter}
    listed = (
        ListGroupsResponse.ListedGroup(group.id, group.protocol_type, group.state, group.type)
        for shard in shards
        for group in (entry.group for entry in shard.entries.values())
    )
    return ListGroupsResponse(
        groups=[
            each
            for each in listed
            if (not states or each.group_state.lower() in states)
            and (not types or each.group_type in types)
        ]
    )
