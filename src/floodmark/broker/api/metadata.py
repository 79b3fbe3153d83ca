"""Metadata, which also creates topics on first use. v10 adds topic ids; v12 looks them up."""

from floodmark.broker.api.create_topics import require_creation
from floodmark.broker.auto_topics import CREATION_WAIT_MS
from floodmark.broker.broker import Broker
from floodmark.broker.nodes import Node, nodes_on
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import EncodedResponse
from floodmark.events import AutoCreationFailed
from floodmark.host.pacer import COST_PER_TURN
from floodmark.metadata import topics
from floodmark.metadata.image import Image
from floodmark.metadata.model import NO_LEADER, PartitionState, Topic
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.array_encoder import ArrayEncoder
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import METADATA, MetadataRequest, MetadataResponse
from floodmark.protocol.schema import ZERO_UUID

Described = MetadataResponse.MetadataResponseTopic
Refusals = dict[str | bytes, ErrorCode]

MAX_AUTO_CREATED = 100  # One request creates at most so many. Clients ask again for the rest.
MAX_UNSHARED_COST = 200  # A response with more topics and partitions than this uses the cache.
_REQUEST_COST = 20
_OPERATIONS_NOT_ASKED = Described().topic_authorized_operations
_LISTENER_ERROR_SINCE = 6
_SETTING_AT_FAULT = {
    ErrorCode.INVALID_REPLICATION_FACTOR: "default.replication.factor",
    ErrorCode.INVALID_PARTITIONS: "num.partitions",
}


@handles(METADATA, {ResourceType.TOPIC: Operation.DESCRIBE})
async def metadata(
    broker: Broker, context: RequestContext, request: MetadataRequest
) -> MetadataResponse | EncodedResponse:
    await broker.metadata.refresh()
    wanted: list[str | bytes] | None = None  # None asks for every topic.
    refusals: Refusals = {}
    if request.topics is not None and (context.version > 0 or request.topics):
        asked = (t.topic_id if t.topic_id != ZERO_UUID else t.name or "" for t in request.topics)
        wanted = list(dict.fromkeys(asked))
        if request.allow_auto_topic_creation and broker.config.auto_create_topics:
            refusals = await _create_missing(broker, context, wanted)

    cache, pacer, sequence = broker.metadata.cache, broker.host.pacer, broker.image.sequence
    if (cost := _cost(broker.image, wanted)) <= MAX_UNSHARED_COST:
        await pacer.pace(_REQUEST_COST + cost)
        return _Answer(broker, context, request, broker.image, wanted, refusals).whole()
    async with cache.lock:
        await pacer.pace(COST_PER_TURN)  # Even a cached response takes long to send.
        image = cache.image_as_of(sequence, broker.image)
        return await _Answer(broker, context, request, image, wanted, refusals).encoded()


def _cost(image: Image, wanted: list[str | bytes] | None) -> int:
    if wanted is None:
        return len(image.topics) + image.partition_count
    known = filter(None, (_find(image, key) for key in wanted[:MAX_UNSHARED_COST]))
    return len(wanted) + sum(len(topic.partitions) for topic in known)


def _find(image: Image, key: str | bytes) -> Topic | None:
    return image.topics.get(key) if isinstance(key, bytes) else image.topics_by_name.get(key)


def cluster_operations(context: RequestContext) -> int:
    may_know = context.may(ResourceType.CLUSTER, operation=Operation.DESCRIBE)
    return context.authorized_operations(ResourceType.CLUSTER) if may_know else 0


async def _create_missing(
    broker: Broker, context: RequestContext, wanted: list[str | bytes]
) -> Refusals:
    known = broker.image.topics_by_name
    missing = [name for name in wanted if isinstance(name, str) and name not in known]
    refusals: Refusals = dict.fromkeys(missing, ErrorCode.LEADER_NOT_AVAILABLE)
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


class _Answer:
    """What one image tells one client."""

    def __init__(
        self,
        broker: Broker,
        context: RequestContext,
        request: MetadataRequest,
        image: Image,
        wanted: list[str | bytes] | None,
        refusals: Refusals,
    ) -> None:
        self._broker, self._context, self._request = broker, context, request
        self._image, self._refusals = image, refusals
        self._wants_all = wanted is None
        self._wanted = list(image.topics_by_name) if wanted is None else wanted
        self._checks_acls = broker.config.security.checks_acls
        listener, me = context.listener, broker.config.broker_id
        # The Java client discards a response without brokers.
        self._nodes = nodes_on(image, listener) or {
            me: nodes_on(image, listener, include_fenced=True)[me]
        }
        self._response = MetadataResponse(
            brokers=[MetadataResponse.MetadataResponseBroker(*n) for n in self._nodes.values()],
            cluster_id=image.cluster_id,
            controller_id=image.controller,
        )
        if request.include_cluster_authorized_operations:
            self._response.cluster_authorized_operations = cluster_operations(context)

    def whole(self) -> MetadataResponse:
        for found in filter(None, map(self._look_up, self._wanted)):
            if isinstance(found, Topic):
                states, found = enumerate(found.partitions), self._without_partitions(found)
                found.partitions += (_partition(self._context, self._nodes, *s) for s in states)
            self._response.topics.append(found)
        return self._response

    async def encoded(self) -> EncodedResponse:
        context, cache = self._context, self._broker.metadata.cache
        pacer, pieces = self._broker.host.pacer, []
        encoder = ArrayEncoder(
            METADATA,
            context.version,
            context.correlation_id,
            self._response,
            field="topics",
            example=Described(),
        )
        cost_each = 10 if self._request.include_topic_authorized_operations else 1
        async for keys in pacer.slices(self._wanted, cost_each=cost_each):
            for found in filter(None, map(self._look_up, keys)):
                if not isinstance(found, Topic):
                    pieces.append(encoder.encode([found]))
                    continue
                operations = self._operations(found.name)
                key = context.listener, context.version, found.id, operations
                if (piece := cache.get(key)) is None:
                    described = self._without_partitions(found)
                    async for states in pacer.slices(enumerate(found.partitions)):
                        described.partitions += (
                            _partition(context, self._nodes, *s) for s in states
                        )
                    cache.put(key, piece := encoder.encode([described]))
                pieces.append(piece)
        return EncodedResponse([encoder.frame(len(pieces), pieces)])

    def _look_up(self, key: str | bytes) -> Topic | Described | None:
        """Return the topic, or the error for it, or None if the client is not to hear of it."""
        context, topic = self._context, _find(self._image, key)
        if self._wants_all:
            is_hidden = (
                topic and self._checks_acls and not context.may(ResourceType.TOPIC, topic.name)
            )
            return None if is_hidden else topic
        # Whether a name exists is a secret too. Whether an id exists is not.
        name = key if isinstance(key, str) else topic.name if topic else None
        denial = self._checks_acls and name is not None and context.denial(ResourceType.TOPIC, name)
        if topic and not denial:
            return topic
        if denial:
            code = denial.code
        elif isinstance(key, bytes):
            code = ErrorCode.UNKNOWN_TOPIC_ID
        elif topics.is_legal_name(key):
            code = self._refusals.get(key, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        else:
            code = ErrorCode.INVALID_TOPIC_EXCEPTION
        failed = Described(code, None, key) if isinstance(key, bytes) else Described(code, key)
        failed.topic_authorized_operations = self._operations(failed.name or "")
        return failed

    def _operations(self, name: str) -> int:
        if not self._request.include_topic_authorized_operations:
            return _OPERATIONS_NOT_ASKED
        return self._context.authorized_operations(ResourceType.TOPIC, name)

    def _without_partitions(self, topic: Topic) -> Described:
        is_internal = topic.name in topics.INTERNAL_TOPICS
        return Described(0, topic.name, topic.id, is_internal, [], self._operations(topic.name))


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
