"""ListGroups: those that this broker coordinates. v4 filters by state, v5 by type."""

from floodmark.broker.call import Call, handles
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import LIST_GROUPS, ListGroupsRequest, ListGroupsResponse

_TYPE = "classic"


@handles(LIST_GROUPS)
def list_groups(call: Call, request: ListGroupsRequest) -> ListGroupsResponse:
    shards = call.broker.groups.update().values()
    if not all(shard.is_loaded for shard in shards):
        return ListGroupsResponse(error_code=ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
    if request.types_filter and _TYPE not in map(str.lower, request.types_filter):
        return ListGroupsResponse()
    states = {state.strip().lower() for state in request.states_filter}
    groups = (entry.group for shard in shards for entry in shard.entries.values())
    return ListGroupsResponse(
        groups=[
            ListGroupsResponse.ListedGroup(group.id, group.protocol_type, group.state, _TYPE)
            for group in groups
            if not states or group.state.lower() in states
        ]
    )
