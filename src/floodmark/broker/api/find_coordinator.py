"""FindCoordinator, which creates an internal topic on first use. v4 asks for several keys."""

from floodmark.broker.request import Node, RequestContext, handles
from floodmark.coordinator.runtime import partition_for
from floodmark.metadata.topics import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import (
    FIND_COORDINATOR,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)

_TOPIC_OF = {0: OFFSETS_TOPIC, 1: TRANSACTIONS_TOPIC}  # By the type of key.
_BATCHED_SINCE = 4
_NOBODY = Node(-1, "", -1, None)


@handles(
    FIND_COORDINATOR, {Kind.GROUP: Operation.DESCRIBE, Kind.TRANSACTIONAL_ID: Operation.DESCRIBE}
)
async def find_coordinator(
    call: RequestContext, request: FindCoordinatorRequest
) -> FindCoordinatorResponse:
    keys = request.coordinator_keys if call.version >= _BATCHED_SINCE else [request.key]
    kind = Kind.TRANSACTIONAL_ID if request.key_type else Kind.GROUP
    denials = [call.denial(kind, key) for key in keys]
    trouble = None if all(denials) else await _prepare(call, request.key_type)
    found = []
    for key, denial in zip(keys, denials, strict=True):
        refusal = denial or trouble
        node = None if refusal else _coordinator(call, _TOPIC_OF[request.key_type], key)
        error = refusal or ApiError(ErrorCode.NONE if node else ErrorCode.COORDINATOR_NOT_AVAILABLE)
        id, host, port, _ = node or _NOBODY
        found.append(
            FindCoordinatorResponse.Coordinator(key, id, host, port, error.code, error.message)
        )
    if call.version >= _BATCHED_SINCE:
        return FindCoordinatorResponse(coordinators=found)
    (only,) = found
    return FindCoordinatorResponse(
        0, only.error_code, only.error_message, only.node_id, only.host, only.port
    )


async def _prepare(call: RequestContext, key_type: int) -> ApiError | None:
    if key_type not in _TOPIC_OF:
        return ApiError(ErrorCode.INVALID_REQUEST, f"There are no coordinators of type {key_type}.")
    await call.broker.refresh()
    try:
        await call.broker.internal_topic(_TOPIC_OF[key_type])
    except ApiError as error:
        return error
    return None


def _coordinator(call: RequestContext, name: str, key: str) -> Node | None:
    topic = call.broker.image.topics_by_name.get(name)
    found = topic and call.redirect(topic.id, partition_for(key, len(topic.partitions)))
    return found[0] if found else None
