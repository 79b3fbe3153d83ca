"""Copies from one leader every partition that this broker follows there, over one connection.

A fetch session remembers what was asked, so a request names only the replicas that have changed.
"""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from floodmark.events import FetchFailed
from floodmark.host.tasks import Wakeup
from floodmark.log.log import Log
from floodmark.network.connection import Connection
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import FETCH, FetchRequest, FetchResponse
from floodmark.protocol.ids import TopicIdPartition
from floodmark.replication.context import Context
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.partition import Partition

FIRST_BACKOFF_MS = 10
MAX_BACKOFF_MS = 1000
# After new records, a fetch comes back soon with the high watermark that they caused.
BRIEF_WAIT_MS = 20
# Fetches stay brief for so long after a new partition, since more may follow. One that finds a long
# fetch out ends the session, and every partition must then be asked for again.
ARRIVALS_MS = 500
THROTTLED_WAIT_MS = 100


_LAST_SESSION_EPOCH = 2**31 - 1
_NOTHING_DELETED = FetchResponse.SnapshotId(end_offset=0)

# One side has not read the latest metadata yet.
_PASSING_ERRORS = (
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.STALE_BROKER_EPOCH,
)


@dataclass(slots=True)
class _Followed:
    replica: Partition
    epoch: int
    delay_ms: int = 0
    until_ms: int = 0


class _Asked(NamedTuple):
    replica: Partition
    log: Log
    epoch: int
    offset: int

    def still_holds(self) -> bool:
        replica = self.replica
        return (
            replica.source is not None
            and replica.log is self.log
            and replica.state.leader_epoch == self.epoch
            and self.log.end_offset == self.offset
        )


class Fetcher:
    def __init__(self, context: Context, leader: int) -> None:
        self._context = context
        self._leader = leader
        self._clock = context.host.clock
        self._followed: dict[TopicIdPartition, _Followed] = {}
        self._asked: dict[TopicIdPartition, _Asked] = {}  # As the leader's session has it.
        self._changed: dict[TopicIdPartition, None] = {}  # These may differ from that.
        self._session_id = self._session_epoch = 0
        self._connection: Connection | None = None
        self._wakeup = Wakeup(self._clock)
        self._expects_more = False
        self._arrivals_end_ms = 0
        self._wait_ms = 0  # Of the fetch that is out, if one is.
        self._trouble = ""

    def follow(self, replica: Partition) -> None:
        epoch = replica.state.leader_epoch
        self._changed[replica.key] = None
        known = self._followed.get(replica.key)
        if known and known.epoch == epoch and known.delay_ms:
            return
        self._followed[replica.key] = _Followed(replica, epoch)
        self._wakeup.ring()
        asked = self._asked.get(replica.key)
        if asked and asked.still_holds():
            return
        self._arrivals_end_ms = self._clock.monotonic_ms() + ARRIVALS_MS
        if self._connection and self._wait_ms > BRIEF_WAIT_MS:
            # The fetch that is out may wait long, and this partition's writes would wait with it.
            self._connection.close()

    def drop(self, replica: Partition) -> None:
        del self._followed[replica.key]
        self._changed[replica.key] = None

    async def run(self) -> None:
        delay_ms = 0
        try:
            while True:
                if not (self._followed or self._asked):
                    await self._wakeup.wait()
                    continue
                try:
                    response = await self._fetch()
                except OSError as error:
                    if not isinstance(error, ConnectionAbortedError):
                        delay_ms = _longer(delay_ms)
                        if delay_ms == MAX_BACKOFF_MS:
                            self._report(str(error))
                        await self._wakeup.wait(delay_ms)
                    continue
                delay_ms = 0
                if response is not None:
                    await self._take(response)
        finally:
            if self._connection:
                self._connection.close()

    async def _fetch(self) -> FetchResponse | None:
        config, metadata_log = self._context.config, self._context.metadata_log
        if self._connection is None or self._connection.is_closed:
            self._end_session()
            if not self._followed:
                return None
            self._connection = await InterBrokerClient(
                self._context.config, self._context.host, self._context.metadata_log, "fetcher"
            ).connect(metadata_log.image.brokers[self._leader], config.session_timeout_ms)
        request = self._next_request()
        if not (self._asked or request.forgotten_topics_data):
            await self._wakeup.wait(request.max_wait_ms)
            return None
        self._wait_ms = request.max_wait_ms
        timeout_ms = request.max_wait_ms + config.replica_lag_time_max_ms
        try:
            return await self._connection.request(FETCH, request, timeout_ms=timeout_ms)
        finally:
            self._wait_ms = 0

    def _end_session(self) -> None:
        self._session_id = self._session_epoch = 0
        self._asked, self._changed = {}, dict.fromkeys(self._followed)

    def _next_request(self) -> FetchRequest:
        config = self._context.config
        me = self._context.metadata_log.image.brokers[config.broker_id]
        request = FetchRequest(
            replica_state=FetchRequest.ReplicaState(me.id, me.epoch),
            max_wait_ms=config.replica_fetch_wait_max_ms,
            min_bytes=1,
            max_bytes=config.replica_fetch_response_max_bytes,
            session_id=self._session_id,
            session_epoch=self._session_epoch,
        )
        if self._expects_more or self._clock.monotonic_ms() < self._arrivals_end_ms:
            request.max_wait_ms = min(request.max_wait_ms, BRIEF_WAIT_MS)
        changed, self._changed, self._expects_more = self._changed, {}, False
        for key in changed:
            followed = self._followed.get(key)
            if not (followed and self._ask_for(followed, request)) and key in self._asked:
                del self._asked[key]
                forgotten = FetchRequest.ForgottenTopic(topic_id=key[0], partitions=[key[1]])
                request.forgotten_topics_data.append(forgotten)
        return request

    def _ask_for(self, followed: _Followed, request: FetchRequest) -> bool:
        """False if it must be left out for now."""
        replica, max_bytes = followed.replica, self._context.config.replica_fetch_max_bytes
        log, pause_ms = replica.log, 0
        if log is None or replica.owes_flush:
            return False
        if followed.delay_ms:
            pause_ms = followed.until_ms - self._clock.monotonic_ms()
        if throttle := replica.throttle:
            max_bytes = min(max_bytes, throttle.allowance())
            pause_ms = pause_ms if max_bytes else max(pause_ms, THROTTLED_WAIT_MS)
        if throttle or pause_ms > 0:
            self._changed[replica.key] = None
        if pause_ms > 0:
            request.max_wait_ms = min(request.max_wait_ms, pause_ms)
            return False
        (topic_id, index), epoch, topics = replica.key, replica.state.leader_epoch, request.topics
        self._asked[replica.key] = _Asked(replica, log, epoch, log.end_offset)
        if not topics or topics[-1].topic_id != topic_id:
            topics.append(FetchRequest.FetchTopic(topic_id=topic_id))
        topics[-1].partitions.append(
            FetchRequest.FetchPartition(
                partition=index,
                current_leader_epoch=epoch,
                fetch_offset=log.end_offset,
                last_fetched_epoch=log.epochs.last_epoch,
                log_start_offset=log.origin.start_offset,
                partition_max_bytes=max_bytes,
            )
        )
        return True

    async def _take(self, response: FetchResponse) -> None:
        copied = []
        for topic in response.responses:
            for data in topic.partitions:
                asked = self._asked.get(key := (topic.topic_id, data.partition_index))
                # The reply of a leader that we no longer follow could fork this log.
                if asked is not None and asked.still_holds():
                    self._take_partition(asked, data)
                    copied.append(asked.replica)
                if data.records or data.error_code:
                    self._changed[key] = None
        if response.session_id:
            self._session_id = response.session_id
            self._session_epoch = self._session_epoch % _LAST_SESSION_EPOCH + 1
        else:
            self._end_session()
        for replica in copied:
            while replica.owes_flush and replica.flushing:
                await asyncio.shield(replica.flushing)

    def _take_partition(self, asked: _Asked, data: FetchResponse.PartitionData) -> None:
        replica = asked.replica
        backoff = self._followed[replica.key]
        try:
            if data.error_code:
                raise ApiError(ErrorCode(data.error_code), ErrorCode(data.error_code).name)
            if (diverging := data.diverging_epoch) is not None:
                # Nothing else in this reply applies to a log that has not been cut yet.
                replica.cut_to_match(asked.log, diverging.epoch, diverging.end_offset)
                return
            lacks = data.snapshot_id or _NOTHING_DELETED
            first_base = data.log_start_offset if data.snapshot_id else 0
            if replica.must_rebuild(asked.log, first_base, lacks.epoch, lacks.end_offset):
                return
            if data.records and replica.decline_for_lack_of_space():
                # It goes on asking now and then, so that the leader's retention frees its disk too.
                replica.move_start(data.log_start_offset)
                self._back_off(backoff)
                return
            replica.copy(asked.log, memoryview(data.records or b""), data.high_watermark)
            replica.move_start(data.log_start_offset)
        except OSError as error:
            replica.storage_failed(error)
            return
        except ApiError as error:
            self._back_off(backoff)
            if error.code not in _PASSING_ERRORS:
                self._report(f"{replica.name}: {error.message}")
            return
        backoff.delay_ms = 0
        if data.records:
            if throttle := replica.throttle:
                throttle.spend(len(data.records))
            self._expects_more, self._trouble = True, ""

    def _back_off(self, followed: _Followed) -> None:
        followed.delay_ms = _longer(followed.delay_ms)
        followed.until_ms = self._clock.monotonic_ms() + followed.delay_ms

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._context.host.emit(FetchFailed(self._leader, trouble))
        self._trouble = trouble


def _longer(delay_ms: int) -> int:
    return min(max(delay_ms * 2, FIRST_BACKOFF_MS), MAX_BACKOFF_MS)
