"""ListGroups, of the groups that this broker coordinates. v4 filters by state, v5 by type."""

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import confirm_coordinator
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.slices import in_slices
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import LIST_GROUPS, ListGroupsRequest, ListGroupsResponse


@handles(LIST_GROUPS, {ResourceType.GROUP: Operation.DESCRIBE})
async def list_groups(
    broker: Broker, context: RequestContext, request: ListGroupsRequest
) -> ListGroupsResponse:
    await confirm_coordinator(broker, context, broker.groups)
    try:
        shards = broker.groups.all_shards(context.as_of_ms)
    except ApiError as error:
        return ListGroupsResponse(error_code=error.code)
    types = {each.strip().lower() for each in request.types_filter}
    states = {state.strip().lower() for state in request.states_filter}
    sees_all = context.may(ResourceType.CLUSTER, operation=Operation.DESCRIBE)
    groups = (entry.group for shard in shards for entry in list(shard.entries.values()))
    listed = [
        ListGroupsResponse.ListedGroup(group.id, group.protocol_type, group.state, group.type)
        async for group in in_slices(groups)
        if (not states or group.state.lower() in states)
        and (not types or group.type in types)
        and (sees_all or context.may(ResourceType.GROUP, group.id))
    ]
    if any(shard.leader.resigned for shard in shards):  # It has dropped its groups meanwhile.
        return ListGroupsResponse(error_code=ErrorCode.COORDINATOR_NOT_AVAILABLE)
    return ListGroupsResponse(groups=listed)
