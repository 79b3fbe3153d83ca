"""DeleteGroups, which also deletes the groups' committed offsets."""

import asyncio

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import confirm_coordinator, group_shard
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DELETE_GROUPS, DeleteGroupsRequest, DeleteGroupsResponse


@handles(DELETE_GROUPS, {ResourceType.GROUP: Operation.DELETE})
async def delete_groups(
    broker: Broker, context: RequestContext, request: DeleteGroupsRequest
) -> DeleteGroupsResponse:
    await confirm_coordinator(broker, context, broker.groups, request.groups_names)
    results = [
        DeleteGroupsResponse.DeletableGroupResult(id, await _delete(broker, context, id))
        for id in dict.fromkeys(request.groups_names)
    ]
    return DeleteGroupsResponse(results=results)


async def _delete(broker: Broker, context: RequestContext, id: str) -> ErrorCode:
    await yield_to_loop()
    outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
    try:
        group_shard(broker, context, id).delete_group(id, outcome.put_nowait)
    except ApiError as error:
        return error.code
    return await outcome.get()
