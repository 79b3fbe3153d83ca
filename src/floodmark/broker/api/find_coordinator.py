"""FindCoordinator, which creates an internal topic on first use. v4 asks for several keys."""

from floodmark.broker.broker import Broker
from floodmark.broker.nodes import Node, current_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.runtime import partition_for
from floodmark.metadata.topics import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import FIND_COORDINATOR
from floodmark.protocol.generated import FindCoordinatorRequest as Request
from floodmark.protocol.generated import FindCoordinatorResponse as Response

_TOPIC_OF = {0: OFFSETS_TOPIC, 1: TRANSACTIONS_TOPIC}  # The keys are the values of `key_type`.
_BATCHED_SINCE = 4
_NO_NODE = Node(-1, "", -1, None)


@handles(
    FIND_COORDINATOR,
    {ResourceType.GROUP: Operation.DESCRIBE, ResourceType.TRANSACTIONAL_ID: Operation.DESCRIBE},
)
async def find_coordinator(broker: Broker, context: RequestContext, request: Request) -> Response:
    keys = request.coordinator_keys if context.version >= _BATCHED_SINCE else [request.key]
    kind = ResourceType.TRANSACTIONAL_ID if request.key_type else ResourceType.GROUP
    denials = [context.denial(kind, key) for key in keys]
    topic_error = None if all(denials) else await _ensure_topic(broker, request.key_type)
    found = []
    for key, denial in zip(keys, denials, strict=True):
        refusal = denial or topic_error
        node = None if refusal else _coordinator(broker, context, _TOPIC_OF[request.key_type], key)
        error = refusal or ApiError(ErrorCode.NONE if node else ErrorCode.COORDINATOR_NOT_AVAILABLE)
        id, host, port, _ = node or _NO_NODE
        found.append(Response.Coordinator(key, id, host, port, error.code, error.message))
    if context.version >= _BATCHED_SINCE:
        return Response(coordinators=found)
    (only,) = found
    return Response(0, only.error_code, only.error_message, only.node_id, only.host, only.port)


async def _ensure_topic(broker: Broker, key_type: int) -> ApiError | None:
    if key_type not in _TOPIC_OF:
        return ApiError(ErrorCode.INVALID_REQUEST, f"There are no coordinators of type {key_type}.")
    await broker.metadata.refresh()
    try:
        await broker.auto_topics.internal_topic(_TOPIC_OF[key_type])
    except ApiError as error:
        return error
    return None


def _coordinator(broker: Broker, context: RequestContext, name: str, key: str) -> Node | None:
    topic = broker.image.topics_by_name.get(name)
    found = topic and current_leader(
        broker.image, context.listener, topic.id, partition_for(key, len(topic.partitions))
    )
    return found[0] if found else None
