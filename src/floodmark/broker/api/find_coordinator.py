"""FindCoordinator, which creates `__consumer_offsets` on first use. v4 asks for several keys."""

from floodmark.broker.call import Call, Node, handles
from floodmark.events import CoordinatorTrouble
from floodmark.groups.records import partition_for
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import (
    FIND_COORDINATOR,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)

CREATION_WAIT_MS = 2000
_GROUP = 0
_TRANSACTION = 1
_BATCHED_SINCE = 4
_NOBODY = Node(-1, "", -1, None)


@handles(FIND_COORDINATOR)
async def find_coordinator(call: Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse:
    refusal = await _prepare(call, request.key_type)
    found = []
    for key in request.coordinator_keys if call.version >= _BATCHED_SINCE else [request.key]:
        node = None if refusal else _coordinator(call, key)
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


async def _prepare(call: Call, key_type: int) -> ApiError | None:
    if key_type == _TRANSACTION:
        # The one code on which every client gives up instead of asking for ever.
        return ApiError(
            ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            "Floodmark has no transactions yet. Leave transactional.id unset.",
        )
    if key_type != _GROUP:
        return ApiError(ErrorCode.INVALID_REQUEST, f"There are no coordinators of type {key_type}.")
    broker = call.broker
    await broker.refresh()
    try:
        if OFFSETS_TOPIC not in broker.image.topics_by_name:
            await broker.ensure_topic(OFFSETS_TOPIC, broker.deadline(CREATION_WAIT_MS))
    except ApiError as error:
        reason = f"{OFFSETS_TOPIC} cannot be created (see offsets.topic.*). {error.message}"
        broker.note_once(CoordinatorTrouble(reason))
        return ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, reason)
    return None


def _coordinator(call: Call, group: str) -> Node | None:
    topic = call.broker.image.topics_by_name.get(OFFSETS_TOPIC)
    found = topic and call.redirect(topic.id, partition_for(group, len(topic.partitions)))
    return found[0] if found else None
