"""Metadata, which also creates topics on first use. v10 adds topic ids; v12 looks them up."""

from floodmark.broker.api.create_topics import require_creation
from floodmark.broker.auto_topics import CREATION_WAIT_MS
from floodmark.broker.broker import Broker
from floodmark.broker.nodes import Node, nodes_on
from floodmark.broker.partition_lookup import authorize_topic
from floodmark.broker.request import RequestContext, handles
from floodmark.events import AutoCreationFailed
from floodmark.metadata import topics
from floodmark.metadata.image import Image
from floodmark.metadata.model import NO_LEADER, PartitionState, Topic
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import METADATA, MetadataRequest, MetadataResponse
from floodmark.protocol.schema import ZERO_UUID

MAX_AUTO_CREATED = 100  # One request creates at most so many. Clients ask again for the rest.
_REQUEST_COST = 20
_LISTENER_ERROR_SINCE = 6
_SETTING_AT_FAULT = {
    ErrorCode.INVALID_REPLICATION_FACTOR: "default.replication.factor",
    ErrorCode.INVALID_PARTITIONS: "num.partitions",
}


@handles(METADATA, {ResourceType.TOPIC: Operation.DESCRIBE})
async def metadata(
    broker: Broker, context: RequestContext, request: MetadataRequest
) -> MetadataResponse:
    await broker.metadata.refresh()
    wanted: list[str | bytes]
    refusals: dict[str | bytes, ErrorCode] = {}
    if request.topics is None or (context.version == 0 and not request.topics):
        wanted = [
            name for name in broker.image.topics_by_name if context.may(ResourceType.TOPIC, name)
        ]
    else:
        asked = (t.topic_id if t.topic_id != ZERO_UUID else t.name or "" for t in request.topics)
        wanted = list(dict.fromkeys(asked))
        if request.allow_auto_topic_creation and broker.config.auto_create_topics:
            refusals = await _create_missing(broker, context, wanted)

    known = filter(None, (_find(broker.image, key) for key in wanted))
    await broker.host.pacer.pace(_REQUEST_COST + sum(len(each.partitions) for each in known))
    image, listener, me = broker.image, context.listener, broker.config.broker_id
    # The Java client discards a response without brokers.
    nodes = nodes_on(image, listener) or {me: nodes_on(image, listener, include_fenced=True)[me]}
    response = MetadataResponse(
        brokers=[MetadataResponse.MetadataResponseBroker(*node) for node in nodes.values()],
        cluster_id=image.cluster_id,
        controller_id=image.controller,
        topics=[_describe(broker, context, nodes, key, refusals.get(key)) for key in wanted],
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = cluster_operations(context)
    if request.include_topic_authorized_operations:
        for topic in response.topics:
            topic.topic_authorized_operations = context.authorized_operations(
                ResourceType.TOPIC, topic.name or ""
            )
    return response


def _find(image: Image, key: str | bytes) -> Topic | None:
    return image.topics.get(key) if isinstance(key, bytes) else image.topics_by_name.get(key)


def cluster_operations(context: RequestContext) -> int:
    may_know = context.may(ResourceType.CLUSTER, operation=Operation.DESCRIBE)
    return context.authorized_operations(ResourceType.CLUSTER) if may_know else 0


async def _create_missing(
    broker: Broker, context: RequestContext, wanted: list[str | bytes]
) -> dict[str | bytes, ErrorCode]:
    known = broker.image.topics_by_name
    missing = [name for name in wanted if isinstance(name, str) and name not in known]
    refusals: dict[str | bytes, ErrorCode] = dict.fromkeys(missing, ErrorCode.LEADER_NOT_AVAILABLE)
    deadline_ms = broker.metadata.deadline(CREATION_WAIT_MS)
    for name in filter(topics.is_legal_name, missing[:MAX_AUTO_CREATED]):
        try:
            context.require(ResourceType.TOPIC, name)
            require_creation(context, name)
            await broker.auto_topics.ensure(name, deadline_ms)
        except ApiError as error:
            if error.code == ErrorCode.REQUEST_TIMED_OUT:
                break
            refusals[name] = error.code
            if setting := _SETTING_AT_FAULT.get(error.code):
                # The response carries only a code, which most clients retry in silence.
                failure = AutoCreationFailed(setting, error.message or error.code.name)
                broker.auto_topics.log_failure(failure)
    return refusals


def _describe(
    broker: Broker,
    context: RequestContext,
    nodes: dict[int, Node],
    key: str | bytes,
    refusal: ErrorCode | None,
) -> MetadataResponse.MetadataResponseTopic:
    try:
        authorize_topic(broker, context, key)
        topic: Topic = topics.find_topic(broker.image, key)
    except ApiError as error:
        if isinstance(key, bytes):
            return MetadataResponse.MetadataResponseTopic(error.code, None, key)
        if error.code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
            refusal = error.code
        elif not topics.is_legal_name(key):
            refusal = ErrorCode.INVALID_TOPIC_EXCEPTION
        return MetadataResponse.MetadataResponseTopic(refusal or error.code, key)
    partitions = [_partition(context, nodes, *each) for each in enumerate(topic.partitions)]
    return MetadataResponse.MetadataResponseTopic(
        0, topic.name, topic.id, topic.name in topics.INTERNAL_TOPICS, partitions
    )


def _partition(
    context: RequestContext, nodes: dict[int, Node], index: int, state: PartitionState
) -> MetadataResponse.MetadataResponsePartition:
    error = ErrorCode.NONE
    if state.leader not in nodes:
        lacks_listener = state.leader != NO_LEADER and context.version >= _LISTENER_ERROR_SINCE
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
