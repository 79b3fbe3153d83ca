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
    response = DeleteGroupsResponse()
    for id in dict.fromkeys(request.groups_names):
        await yield_to_loop()
        outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
        try:
            group_shard(broker, context, id).delete_group(id, outcome.put_nowait)
        except ApiError as error:
            outcome.put_nowait(error.code)
        response.results.append(DeleteGroupsResponse.DeletableGroupResult(id, await outcome.get()))
    return response
