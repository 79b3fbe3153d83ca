"""Fetch, for consumers and followers. v7 adds sessions, v12 divergence and v13 topic ids."""

from floodmark.broker.broker import Broker
from floodmark.broker.fetch_session import FetchSession, Slot
from floodmark.broker.nodes import current_leader
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Complete, DelayedResponse, Reply
from floodmark.log.empty_batches import EmptyBatches
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import FETCH, FetchRequest, FetchResponse
from floodmark.protocol.refusal import refusal
from floodmark.replication.reads import Fetch, Read

_UNKNOWN = (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID)
_MOVED = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)
_AS_FOLLOWER = {Kind.CLUSTER: Operation.CLUSTER_ACTION}
_IDS_SINCE = 13
_READ_COMMITTED = 1
_NEW_SESSION, _NO_SESSION = 0, -1  # The session epochs of a request that is complete in itself.


@handles(FETCH, {Kind.TOPIC: Operation.READ})
def fetch(broker: Broker, context: RequestContext, request: FetchRequest) -> Reply[FetchResponse]:
    asker = request.replica_state or FetchRequest.ReplicaState(request.replica_id)
    if asker.replica_id >= 0:
        context.needs = _AS_FOLLOWER
        context.awaits_new_logs = False  # Commits on its other partitions would wait too.
        if context.denial(Kind.CLUSTER):
            refused = refusal(FetchResponse, request, ErrorCode.TOPIC_AUTHORIZATION_FAILED)
            refused.error_code = 0
            return refused
    named = [Slot(_key(context, t), wanted) for t in request.topics for wanted in t.partitions]
    try:
        session = _session(broker, context, request, asker, named)
    except ApiError as error:
        return FetchResponse(error_code=error.code)
    return _Serving(broker, context, request, asker, session).start(
        list(session.awake) if session else named
    )


def _key(
    context: RequestContext, topic: FetchRequest.FetchTopic | FetchRequest.ForgottenTopic
) -> str | bytes:
    return topic.topic_id if context.version >= _IDS_SINCE else topic.topic


def _empty_batches(version: int) -> EmptyBatches:
    """Kafka gives every version both kinds, but two clients that never ask for v12 trip on them.

    kafka-go, which stops at v10, rewinds or panics on any empty batch. kafkajs, which stops at v11,
    does not get past a reply without records, which does no harm only at the end of the log.
    """
    if version <= 10:
        return EmptyBatches.NONE
    return EmptyBatches.AT_END if version == 11 else EmptyBatches.AT_END_AND_LAST_OF_PRODUCER


def _session(
    broker: Broker,
    context: RequestContext,
    request: FetchRequest,
    asker: FetchRequest.ReplicaState,
    named: list[Slot],
) -> FetchSession | None:
    """Brings it up to date. Doing so twice for one request changes nothing."""
    channel, session = context.channel, context.channel.fetch_session
    if request.session_epoch in (_NEW_SESSION, _NO_SESSION):
        if session and (request.session_epoch == _NEW_SESSION or request.session_id == session.id):
            session.close()
            channel.fetch_session = None
        if request.session_epoch == _NO_SESSION or not named:
            return None
        id = broker.host.random.randrange(1, 2**31)
        session = FetchSession(id, asker, broker.quotas)
        if not session.has_room(len(named)):
            return None
        channel.fetch_session = session
    elif not (session and (session.id, session.asker) == (request.session_id, asker)):
        raise ApiError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
    elif request.session_epoch != session.next_epoch:
        raise ApiError(ErrorCode.INVALID_FETCH_SESSION_EPOCH)
    elif not session.has_room(len(named)):
        raise ApiError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
    for slot in named:
        session.put(slot)
    for topic in request.forgotten_topics_data:
        for index in topic.partitions:
            session.forget(_key(context, topic), index)
    return session


class _Serving:
    """One request, from its look-ups to its reply."""

    def __init__(
        self,
        broker: Broker,
        context: RequestContext,
        request: FetchRequest,
        asker: FetchRequest.ReplicaState,
        session: FetchSession | None,
    ) -> None:
        self._broker = broker
        self._context = context
        self._request = request
        self._asker = asker
        self._is_follower = asker.replica_id >= 0
        self._read_committed = request.isolation_level == _READ_COMMITTED
        self._session = session
        self._reads: list[tuple[Slot, Read]] = []

    def start(self, slots: list[Slot]) -> Reply[FetchResponse]:
        broker, context = self._broker, self._context
        request, asker, session = self._request, self._asker, self._session
        pending = Fetch(
            min_bytes=request.min_bytes,
            max_bytes=self._max_bytes,
            read_committed=self._read_committed,
            empty_batches=_empty_batches(context.version),
        )
        for slot in slots:
            pending.add(self._read(slot))
        context.refreshed = True  # From here on it has effects, and must not be run again.
        if session:
            session.note_fetch(broker.clock.monotonic_ms())
            session.on_wake = lambda slot: pending.add(self._read(slot))
        if self._is_follower:
            info = broker.image.brokers.get(asker.replica_id)
            registered = info.epoch if info else 0
            pending.count_for(asker.replica_id, asker.replica_epoch, registered_epoch=registered)
        if pending.plan() or request.max_wait_ms <= 0 or not (session.slots if session else slots):
            return self._response()

        def wait(complete: Complete[FetchResponse]) -> None:
            pending.wait(broker.clock, request.max_wait_ms, lambda: complete(self._response()))

        return DelayedResponse(wait, pending.cancel)

    def _max_bytes(self) -> int:
        broker = self._broker
        limit = min(self._request.max_bytes, broker.config.fetch_max_bytes)
        return limit if self._is_follower else min(limit, broker.quotas.reply_allowance)

    def _read(self, slot: Slot) -> Read:
        wanted = slot.wanted
        start = wanted.log_start_offset if self._is_follower else None
        read = Read(
            None, wanted.fetch_offset, wanted.last_fetched_epoch, wanted.partition_max_bytes, start
        )
        leader = find_leader(
            self._broker, self._context, slot.topic, wanted.partition, wanted.current_leader_epoch
        )
        if isinstance(leader, ApiError):
            read.error = leader.code
        elif self._is_follower and wanted.current_leader_epoch < 0:
            read.error = ErrorCode.FENCED_LEADER_EPOCH  # Only consumers may skip the check.
        else:
            read.leader = leader
        self._reads.append((slot, read))
        return read

    def _response(self) -> FetchResponse:
        if session := self._session:
            session.on_wake = None
        response, last_topic = FetchResponse(session_id=session.id if session else 0), None
        for slot, read in self._reads:
            data = _partition(slot.wanted.partition, read)
            if session and not _is_news(session, slot, read, data):
                continue
            self._add_details(response, slot, read, data)
            if (topic := slot.topic) != last_topic:
                last_topic, shape = topic, FetchResponse.FetchableTopicResponse
                response.responses.append(
                    shape(topic) if isinstance(topic, str) else shape(topic_id=topic)
                )
            response.responses[-1].partitions.append(data)
        return response

    def _add_details(
        self, response: FetchResponse, slot: Slot, read: Read, data: FetchResponse.PartitionData
    ) -> None:
        broker, listener = self._broker, self._context.listener
        if self._read_committed:
            data.aborted_transactions = [
                FetchResponse.AbortedTransaction(each.producer_id, each.first_offset)
                for each in read.aborted_among(data.records or b"")
            ]
        elif data.error_code not in _UNKNOWN:
            data.aborted_transactions = None
        if data.error_code in _MOVED and (
            found := current_leader(broker.image, listener, slot.topic, data.partition_index)
        ):
            node, epoch = found
            data.current_leader = FetchResponse.LeaderIdAndEpoch(node.id, epoch)
            if (endpoint := FetchResponse.NodeEndpoint(*node)) not in response.node_endpoints:
                response.node_endpoints.append(endpoint)
        if (stats := broker.stats) and read.leader and not self._is_follower:
            stats.fetched(read.leader.key[0], len(data.records or b""))


def _is_news(
    session: FetchSession, slot: Slot, read: Read, data: FetchResponse.PartitionData
) -> bool:
    """If not, the partition may go to sleep."""
    before = slot.told
    slot.told = data.high_watermark, data.last_stable_offset, data.log_start_offset
    if data.records:
        session.move_to_back(slot)
    elif (
        read.leader
        and slot.told == before
        and not (read.error or read.diverging or data.snapshot_id)
    ):
        session.rest(slot, read.leader)
        return False
    return True


def _partition(index: int, read: Read) -> FetchResponse.PartitionData:
    records = read.records()
    if read.error or read.leader is None:
        return FetchResponse.PartitionData(index, read.error, high_watermark=-1)
    committed = read.leader.progress.high_watermark
    data = FetchResponse.PartitionData(
        index, 0, committed, read.leader.last_stable_offset, read.leader.log.start_offset
    )
    data.records = records
    if read.follower_start is not None and read.leader.log.lacks_oldest_segments:
        data.log_start_offset = 0  # A follower must not delete what this replica has merely lost.
    if read.diverging:
        data.diverging_epoch = FetchResponse.EpochEndOffset(*read.diverging)
    elif deleted := read.deleted_ahead:
        # Kafka uses this field only between controllers, also to say that records are gone.
        data.log_start_offset, epoch, purged = deleted
        data.snapshot_id = FetchResponse.SnapshotId(purged, epoch)
    return data
