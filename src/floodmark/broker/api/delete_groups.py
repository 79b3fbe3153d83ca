"""DeleteGroups, with their offsets."""

import asyncio

from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DELETE_GROUPS, DeleteGroupsRequest, DeleteGroupsResponse


@handles(DELETE_GROUPS, {Kind.GROUP: Operation.DELETE})
async def delete_groups(call: RequestContext, request: DeleteGroupsRequest) -> DeleteGroupsResponse:
    await call.confirm_coordinator(call.broker.groups, request.groups_names)
    results = [
        DeleteGroupsResponse.DeletableGroupResult(id, await _delete(call, id))
        for id in dict.fromkeys(request.groups_names)
    ]
    return DeleteGroupsResponse(results=results)


async def _delete(call: RequestContext, id: str) -> ErrorCode:
    await call.broker.let_others_run()
    outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
    try:
        call.shard(id).delete_group(id, outcome.put_nowait)
    except ApiError as error:
        return error.code
    return await outcome.get()
