"""One Fetch request, from its look-ups through its wait to its response."""

from itertools import islice

from floodmark.broker.broker import Broker
from floodmark.broker.fetch_session import CachedPartition, FetchSession
from floodmark.broker.nodes import current_leader
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext
from floodmark.broker.response import Complete, DelayedResponse, Reply
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import FetchRequest, FetchResponse
from floodmark.replication import reads
from floodmark.replication.leader import Leader
from floodmark.replication.rules.truncation import diverging_epoch

_UNKNOWN = (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID)
_MOVED = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)


class DelayedFetch:
    def __init__(
        self,
        broker: Broker,
        context: RequestContext,
        request: FetchRequest,
        session: FetchSession,
        params: reads.FetchParams,
    ) -> None:
        self._broker = broker
        self._context = context
        self._request = request
        self._session = session
        self._params = params
        self._looked_up = 0  # So many of the session's active partitions have been looked up.

    def reply(self) -> Reply[FetchResponse]:
        session = self._session
        self._look_up_active()
        self._context.refreshed = True  # From here on it has effects, and must not be run again.
        session.record_fetch(self._broker.clock.monotonic_ms())
        if session.is_follower:
            for partition in session.active:
                self._record_follower_fetch(partition)
        if self._locate_records() or self._request.max_wait_ms <= 0 or not session.partitions:
            return self._response()
        return DelayedResponse(self._start_waiting, self._stop_waiting)

    # Looking up

    def _look_up_active(self) -> None:
        """A partition that is woken during the wait joins the end of the active ones."""
        for partition in islice(self._session.active, self._looked_up, None):
            self._look_up(partition)
            self._looked_up += 1

    def _look_up(self, partition: CachedPartition) -> None:
        wanted = partition.request
        epoch, offset = wanted.current_leader_epoch, wanted.fetch_offset
        leader = find_leader(self._broker, self._context, partition.topic, wanted.partition, epoch)
        partition.leader, partition.diverging, partition.is_throttled = None, None, False
        if isinstance(leader, ApiError):
            partition.error = leader.code
            return
        if self._params.is_follower and epoch < 0:
            partition.error = ErrorCode.FENCED_LEADER_EPOCH  # Only consumers may skip the check.
            return
        partition.leader, partition.error, log = leader, ErrorCode.NONE, leader.log
        last_epoch = wanted.last_fetched_epoch
        partition.diverging = diverging_epoch(
            log.epochs, log.end_offset, last_fetched_epoch=last_epoch, fetch_offset=offset
        )
        if partition.diverging is None and not 0 <= offset <= log.end_offset:
            # A successor may have that offset, and then the consumer must not reset its own.
            moved, out_of_range = ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.OFFSET_OUT_OF_RANGE
            partition.error = moved if leader.may_be_deposed else out_of_range

    def _record_follower_fetch(self, partition: CachedPartition) -> None:
        """Take the fetch offset as proof of what the follower holds."""
        leader, wanted, sender = partition.leader, partition.request, self._session.sender
        if leader is None or partition.error:
            return
        follower, broker_epoch = sender.replica_id, sender.replica_epoch
        if follower not in leader.tracker.followers:
            partition.error = ErrorCode.UNKNOWN_LEADER_EPOCH
        elif broker_epoch < self._broker.image.brokers[follower].epoch:
            partition.error = ErrorCode.STALE_BROKER_EPOCH
        elif partition.diverging is None:  # The end of a diverged log says nothing of the leader's.
            start = wanted.log_start_offset
            leader.record_follower_fetch(follower, broker_epoch, wanted.fetch_offset, start)
            partition.is_throttled = self._broker.replicas.leader_throttle.applies(
                leader.log.config.throttled_leaders, wanted.partition, follower, leader.state.isr
            )

    # Choosing the records

    def _locate_records(self) -> bool:
        """Choose what each partition gives. True if there is no reason to wait for more."""
        broker, params, total, is_ready = self._broker, self._params, 0, False
        limit = min(self._request.max_bytes, broker.config.fetch_max_bytes)
        if not params.is_follower:
            limit = min(limit, broker.quotas.reply_allowance)
        for partition in self._session.active:
            leader, offset, partition.located = (
                partition.leader,
                partition.request.fetch_offset,
                None,
            )
            if leader and leader.resigned:
                partition.error = ErrorCode.NOT_LEADER_OR_FOLLOWER
            if leader is None or partition.error or partition.diverging:
                is_ready = True
                continue
            if offset < reads.readable_start(leader.log, params):
                if not params.is_follower:  # A follower is told where the log starts instead.
                    partition.error = ErrorCode.OFFSET_OUT_OF_RANGE
                is_ready = True
                continue
            max_bytes = min(partition.request.partition_max_bytes, limit - total)
            if partition.is_throttled:
                if not (allowance := broker.replicas.leader_throttle.allowance()):
                    continue
                max_bytes = min(max_bytes, allowance)
            try:
                partition.located = found = reads.locate(
                    leader.log, leader.high_watermark, offset, params, max_bytes, total == 0
                )
            except OSError as error:
                partition.error, is_ready = leader.handle_disk_error(error).code, True
                continue
            # An empty batch ends no wait: a client that ignores it would ask again at once.
            if not found.is_only_gap:
                total += found.slice.size
                is_ready = is_ready or found.slice.more
        return is_ready or total >= min(self._request.min_bytes, limit)

    # Waiting

    def _start_waiting(self, complete: Complete[FetchResponse]) -> None:
        self._complete, self._session.waiting_fetch = complete, self
        self._timer = self._broker.clock.call_later(self._request.max_wait_ms, self._expire)
        for partition in self._session.active:
            partition.watch(partition.leader)

    def try_complete(self, *, is_expired: bool = False) -> None:
        """The `ReplicaManager` calls this at the end of a turn in which a partition had news."""
        if self._session.waiting_fetch is self:
            self._look_up_active()
            if self._locate_records() or is_expired:
                response = self._response()
                self._stop_waiting()
                self._complete(response)

    def _expire(self) -> None:
        self.try_complete(is_expired=True)

    def _stop_waiting(self) -> None:
        self._timer.cancel()
        self._session.waiting_fetch = None
        if not self._session.id:
            self._session.close()

    # The response

    def _response(self) -> FetchResponse:
        session, last_topic = self._session, None
        response, shape = FetchResponse(session_id=session.id), FetchResponse.FetchableTopicResponse
        for partition in list(session.active):
            data = self._partition_data(partition)
            if not session.id or self._is_news(partition, data):
                self._add_details(response, partition, data)
                if (topic := partition.topic) != last_topic:
                    last_topic = topic
                    named = shape(topic) if isinstance(topic, str) else shape(topic_id=topic)
                    response.responses.append(named)
                response.responses[-1].partitions.append(data)
            partition.leader = partition.located = None  # An idle entry must not keep a log alive.
        return response

    def _read(self, partition: CachedPartition, leader: Leader) -> bytes:
        if partition.located is None:
            return b""
        if partition.is_throttled:
            self._broker.replicas.leader_throttle.spend(partition.located.slice.size)
        if leader.resigned:  # Reading another partition has just failed their disk.
            partition.error = ErrorCode.NOT_LEADER_OR_FOLLOWER
            return b""
        try:
            return reads.read(leader.log, partition.located)
        except OSError as error:
            partition.error = leader.handle_disk_error(error).code
            return b""

    def _partition_data(self, partition: CachedPartition) -> FetchResponse.PartitionData:
        leader, wanted = partition.leader, partition.request
        records = self._read(partition, leader) if leader else b""
        if partition.error or leader is None:
            return FetchResponse.PartitionData(wanted.partition, partition.error, high_watermark=-1)
        log, is_follower = leader.log, self._params.is_follower
        data = FetchResponse.PartitionData(
            wanted.partition, 0, leader.high_watermark, leader.last_stable_offset, log.start_offset
        )
        data.records = records
        if is_follower and log.lacks_oldest_segments:
            data.log_start_offset = 0  # A follower must not delete what the leader has merely lost.
        if partition.diverging:
            data.diverging_epoch = FetchResponse.EpochEndOffset(*partition.diverging)
        elif is_follower and (start := reads.start_for_follower(log, wanted.fetch_offset)):
            # Kafka uses this field only between controllers, also to say that records are gone.
            data.snapshot_id = FetchResponse.SnapshotId(start.purged_through, start.previous_epoch)
            data.log_start_offset = start.base_offset
        return data

    def _is_news(self, partition: CachedPartition, data: FetchResponse.PartitionData) -> bool:
        """A session's response leaves out a partition that has nothing new to say."""
        before, leader = partition.last_sent, partition.leader
        partition.last_sent = data.high_watermark, data.last_stable_offset, data.log_start_offset
        if data.records:
            self._session.move_to_back(partition)
            return True
        has_notice = partition.error or partition.diverging or data.snapshot_id
        if leader is None or has_notice or partition.last_sent != before:
            return True
        self._session.mark_idle(partition, leader)
        return False

    def _add_details(
        self, response: FetchResponse, partition: CachedPartition, data: FetchResponse.PartitionData
    ) -> None:
        broker, leader, records = self._broker, partition.leader, data.records or b""
        if self._params.read_committed:
            offset = partition.request.fetch_offset
            data.aborted_transactions = [
                FetchResponse.AbortedTransaction(each.producer_id, each.first_offset)
                for each in (
                    reads.aborted_transactions(leader.log, offset, records) if leader else ()
                )
            ]
        elif data.error_code not in _UNKNOWN:
            data.aborted_transactions = None
        listener, index = self._context.listener, data.partition_index
        if data.error_code in _MOVED and (
            found := current_leader(broker.image, listener, partition.topic, index)
        ):
            node, epoch = found
            data.current_leader = FetchResponse.LeaderIdAndEpoch(node.id, epoch)
            if (endpoint := FetchResponse.NodeEndpoint(*node)) not in response.node_endpoints:
                response.node_endpoints.append(endpoint)
        if broker.stats and leader and not self._params.is_follower:
            broker.stats.fetched(leader.key[0], len(records))
