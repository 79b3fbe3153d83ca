"""Metadata, which also creates topics on first use. v10 adds topic ids; v12 looks them up."""

from floodmark.broker.api.create_topics import require_creation
from floodmark.broker.request import Node, RequestContext, handles
from floodmark.events import AutoCreationFailed
from floodmark.metadata import topics
from floodmark.metadata.model import NO_LEADER, PartitionState, Topic
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import METADATA, MetadataRequest, MetadataResponse
from floodmark.protocol.schema import ZERO_UUID

AUTO_CREATE_WAIT_MS = 2000
MAX_AUTO_CREATED = 100  # For one request. Clients ask again for the rest.
_LISTENER_ERROR_SINCE = 6
_SETTINGS_BEHIND = {
    ErrorCode.INVALID_REPLICATION_FACTOR: "default.replication.factor",
    ErrorCode.INVALID_PARTITIONS: "num.partitions",
}


@handles(METADATA, {Kind.TOPIC: Operation.DESCRIBE})
async def metadata(call: RequestContext, request: MetadataRequest) -> MetadataResponse:
    broker = call.broker
    await broker.refresh()
    wanted: list[str | bytes]
    refusals: dict[str | bytes, ErrorCode] = {}
    if request.topics is None or (call.version == 0 and not request.topics):
        wanted = [name for name in broker.image.topics_by_name if call.may(Kind.TOPIC, name)]
    else:
        asked = (t.topic_id if t.topic_id != ZERO_UUID else t.name or "" for t in request.topics)
        wanted = list(dict.fromkeys(asked))
        if request.allow_auto_topic_creation and broker.config.auto_create_topics:
            refusals = await _create_missing(call, wanted)

    me = broker.config.broker_id
    # Java discards a reply without brokers.
    nodes = call.nodes() or {me: call.nodes(fenced_too=True)[me]}
    response = MetadataResponse(
        brokers=[MetadataResponse.MetadataResponseBroker(*node) for node in nodes.values()],
        cluster_id=broker.image.cluster_id,
        controller_id=broker.image.controller,
        topics=[_describe(call, nodes, key, refusals.get(key)) for key in wanted],
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = cluster_operations(call)
    if request.include_topic_authorized_operations:
        for topic in response.topics:
            topic.topic_authorized_operations = call.operations(Kind.TOPIC, topic.name or "")
    return response


def cluster_operations(call: RequestContext) -> int:
    may_know = call.may(Kind.CLUSTER, operation=Operation.DESCRIBE)
    return call.operations(Kind.CLUSTER) if may_know else 0


async def _create_missing(
    call: RequestContext, wanted: list[str | bytes]
) -> dict[str | bytes, ErrorCode]:
    broker = call.broker
    known = broker.image.topics_by_name
    missing = [name for name in wanted if isinstance(name, str) and name not in known]
    refusals: dict[str | bytes, ErrorCode] = dict.fromkeys(missing, ErrorCode.LEADER_NOT_AVAILABLE)
    deadline_ms = broker.deadline(AUTO_CREATE_WAIT_MS)
    for name in filter(topics.is_legal_name, missing[:MAX_AUTO_CREATED]):
        try:
            call.require_topic(name)
            require_creation(call, name)
            await broker.ensure_topic(name, deadline_ms)
        except ApiError as error:
            if error.code == ErrorCode.REQUEST_TIMED_OUT:
                break
            refusals[name] = error.code
            if settings := _SETTINGS_BEHIND.get(error.code):
                # The reply carries only a code, which most clients retry in silence.
                broker.note_once(AutoCreationFailed(settings, error.message or error.code.name))
    return refusals


def _describe(
    call: RequestContext, nodes: dict[int, Node], key: str | bytes, refusal: ErrorCode | None
) -> MetadataResponse.MetadataResponseTopic:
    try:
        call.require_topic(key)
        topic: Topic = topics.find_topic(call.broker.image, key)
    except ApiError as error:
        if isinstance(key, bytes):
            return MetadataResponse.MetadataResponseTopic(error.code, None, key)
        if error.code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
            refusal = error.code
        elif not topics.is_legal_name(key):
            refusal = ErrorCode.INVALID_TOPIC_EXCEPTION
        return MetadataResponse.MetadataResponseTopic(refusal or error.code, key)
    partitions = [_partition(call, nodes, *each) for each in enumerate(topic.partitions)]
    return MetadataResponse.MetadataResponseTopic(
        0, topic.name, topic.id, topic.name in topics.INTERNAL_TOPICS, partitions
    )


def _partition(
    call: RequestContext, nodes: dict[int, Node], index: int, state: PartitionState
) -> MetadataResponse.MetadataResponsePartition:
    error = ErrorCode.NONE
    if state.leader not in nodes:
        lacks_listener = state.leader != NO_LEADER and call.version >= _LISTENER_ERROR_SINCE
        error = ErrorCode.LISTENER_NOT_FOUND if lacks_listener else ErrorCode.LEADER_NOT_AVAILABLE
    return MetadataResponse.MetadataResponsePartition(
        error,
        index,
        NO_LEADER if error else state.leader,
        state.leader_epoch,
        list(state.replicas),
        list(state.isr),
        [
            replica
            for replica in state.replicas
            if replica not in nodes or replica in state.offline_replicas
        ],
    )
