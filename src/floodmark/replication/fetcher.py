"""Copies from one leader every partition that this broker follows there, over one connection."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from floodmark.client.connection import Connection
from floodmark.events import FetchFailed
from floodmark.host.tasks import Wakeup
from floodmark.log.log import Log
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import FETCH, FetchRequest, FetchResponse
from floodmark.replication.context import Context
from floodmark.replication.replica import Replica

FIRST_BACKOFF_MS = 10
MAX_BACKOFF_MS = 1000
# After new records, a fetch comes back soon with the high watermark that they caused. After new
# partitions too, since more may follow.
BRIEF_WAIT_MS = 20
THROTTLED_WAIT_MS = 100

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
class _Backoff:
    epoch: int
    delay_ms: int = 0
    until_ms: int = 0


class _Asked(NamedTuple):
    replica: Replica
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
        self._replicas: dict[Replica, _Backoff] = {}  # In the order of their turn.
        self._in_flight: dict[tuple[bytes, int], _Asked] = {}
        self._connection: Connection | None = None
        self._wakeup = Wakeup(self._clock)
        self._expects_more = False
        self._wait_ms = 0  # Of the fetch that is out.
        self._trouble = ""

    def follow(self, replica: Replica) -> None:
        epoch = replica.state.leader_epoch
        backoff = self._replicas.get(replica)
        if backoff is not None and backoff.epoch == epoch and backoff.delay_ms:
            return
        self._replicas[replica] = _Backoff(epoch)
        self._wakeup.ring()
        asked = self._in_flight.get(replica.key)
        if asked and asked.still_holds():
            return
        self._expects_more = True
        if self._connection and self._in_flight and self._wait_ms > BRIEF_WAIT_MS:
            # The fetch that is out may wait long, and this partition's writes would wait with it.
            self._in_flight = {}
            self._connection.close()

    def drop(self, replica: Replica) -> None:
        del self._replicas[replica]

    async def run(self) -> None:
        delay_ms = 0
        try:
            while True:
                if not self._replicas:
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
        config, journal = self._context.config, self._context.journal
        self._in_flight = {}
        if self._connection is None or self._connection.is_closed:
            self._connection = await self._context.connect(
                journal.image.brokers[self._leader], "fetcher", config.session_timeout_ms
            )
        request = self._next_request()
        if not request.topics:
            await self._wakeup.wait(request.max_wait_ms)
            return None
        timeout_ms = request.max_wait_ms + config.replica_lag_time_max_ms
        return await self._connection.request(FETCH, request, timeout_ms=timeout_ms)

    def _next_request(self) -> FetchRequest:
        config, now_ms = self._context.config, self._clock.monotonic_ms()
        wait_ms = config.replica_fetch_wait_max_ms
        if self._expects_more:
            wait_ms = min(wait_ms, BRIEF_WAIT_MS)
        topics: list[FetchRequest.FetchTopic] = []
        for replica, backoff in self._replicas.items():
            log = replica.log
            if log is None or replica.owes_flush:
                continue
            if backoff.until_ms > now_ms:
                wait_ms = min(wait_ms, backoff.until_ms - now_ms)
                continue
            max_bytes = config.replica_fetch_max_bytes
            if throttle := replica.throttle:
                if not (allowance := throttle.allowance()):
                    wait_ms = min(wait_ms, THROTTLED_WAIT_MS)
                    continue
                max_bytes = min(max_bytes, allowance)
            topic_id, index = replica.key
            epoch = replica.state.leader_epoch
            self._in_flight[replica.key] = _Asked(replica, log, epoch, log.end_offset)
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
        self._wait_ms, self._expects_more = wait_ms, False
        me = self._context.journal.image.brokers[config.broker_id]
        return FetchRequest(
            replica_state=FetchRequest.ReplicaState(me.id, me.epoch),
            max_wait_ms=wait_ms,
            min_bytes=1,
            max_bytes=config.replica_fetch_response_max_bytes,
            topics=topics,
        )

    async def _take(self, response: FetchResponse) -> None:
        in_flight, self._in_flight = self._in_flight, {}
        for topic in response.responses:
            for data in topic.partitions:
                asked = in_flight.get((topic.topic_id, data.partition_index))
                # The reply of a leader that we no longer follow could fork this log.
                if asked is not None and asked.still_holds():
                    self._take_partition(asked, data)
        for asked in in_flight.values():
            while asked.replica.owes_flush and asked.replica.flushing:
                await asyncio.shield(asked.replica.flushing)

    def _take_partition(self, asked: _Asked, data: FetchResponse.PartitionData) -> None:
        replica = asked.replica
        backoff = self._replicas[replica]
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
            replica.copy(asked.log, memoryview(data.records or b""), data.high_watermark)
            replica.move_start(data.log_start_offset)
        except OSError as error:
            replica.storage_failed(error)
            return
        except ApiError as error:
            backoff.delay_ms = _longer(backoff.delay_ms)
            backoff.until_ms = self._clock.monotonic_ms() + backoff.delay_ms
            if error.code not in _PASSING_ERRORS:
                self._report(f"{replica.name}: {error.message}")
            return
        backoff.delay_ms = 0
        if data.records:
            if throttle := replica.throttle:
                throttle.spend(len(data.records))
            self._expects_more, self._trouble = True, ""
            # To the back of the queue, or busy partitions could fill every reply.
            self._replicas[replica] = self._replicas.pop(replica)

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._context.emit(FetchFailed(self._leader, trouble))
        self._trouble = trouble


def _longer(delay_ms: int) -> int:
    return min(max(delay_ms * 2, FIRST_BACKOFF_MS), MAX_BACKOFF_MS)
