"""The transaction coordinator stores state changes, times transactions out and completes them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from floodmark.coordinator.runtime import CoordinatorRuntime, CoordinatorShard, Done
from floodmark.coordinator.transaction import records, rules
from floodmark.coordinator.transaction.marker_sender import deliver_markers
from floodmark.coordinator.transaction.records import Status, Transaction
from floodmark.events import TransactionTimedOut
from floodmark.host.interface import Timer
from floodmark.metadata.topics import TRANSACTIONS_TOPIC
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch, read_records
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.leader import Leader

# A request waits this long for the previous state change, which spares the client a retry.
BUSY_WAIT_MS = 250
RETRY_MS = 200
MAX_EXPIRY_INTERVAL_MS = 600_000

Rule = Callable[[Transaction | None], Transaction]
SendMarkers = Callable[[Leader, Transaction, int], Awaitable[bool]]


@dataclass(eq=False)
class TransactionShard(CoordinatorShard):
    _send_markers: SendMarkers
    _new_id: rules.NewId

    def __post_init__(self) -> None:
        self.by_id: dict[str, Transaction] = {}
        self._decided_at: dict[str, int] = {}  # Each id's Prepare record has this offset.
        self._uncommitted: dict[str, None] = {}
        self._timers: dict[str, Timer] = {}
        self._changed: dict[str, asyncio.Event] = {}
        super().__post_init__()

    def _unload(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self.by_id, self._decided_at, self._timers = {}, {}, {}

    def _replay(self, header: BatchHeader, batch: memoryview) -> None:
        for record in read_records(batch):
            id, state = records.decode(record.key or b"", record.value)
            self._decided_at.pop(id, None)
            if state is None:
                self.by_id.pop(id, None)
            else:
                self.by_id[id] = state
                if state.is_ending:
                    self._decided_at[id] = record.offset
                if self.is_loaded:
                    self._schedule(id, state)
            if changed := self._changed.pop(id, None):
                changed.set()

    def _on_loaded(self) -> None:
        for id, state in self.by_id.items():
            self._schedule(id, state)

    def _schedule(self, id: str, state: Transaction) -> None:
        """Start an open transaction's timeout, or send the markers of a decided transaction."""
        if state.status == Status.Ongoing and id not in self._timers:
            # The last coordinator's clock may have been ahead, which must not extend the timeout.
            left_ms = state.timeout_ms - max(self._clock.expiry_ms() - state.started_ms, 0)
            self._timers[id] = self._clock.call_later(max(left_ms, 0), partial(self._time_out, id))
        elif state.is_ending:
            if timer := self._timers.pop(id, None):
                timer.cancel()
            self._host.tasks.spawn(self._finish(id, state, self._decided_at[id]))

    def _time_out(self, id: str) -> None:
        self._timers[id] = self._clock.call_later(RETRY_MS, partial(self._time_out, id))
        if id not in self._uncommitted and not self._write_error():
            self._host.emit(TransactionTimedOut(id, self.by_id[id].timeout_ms))
            aborted = rules.prepare(self.by_id[id], commit=False, new_id=self._new_id)
            self._write(id, aborted, lambda error: None)

    async def _finish(self, id: str, state: Transaction, decided_at: int) -> None:
        if await self._send_markers(self.leader, state, decided_at):
            while not self.leader.resigned and self._write_error():
                await self._clock.sleep(RETRY_MS)
            self._write(id, rules.complete(state), lambda error: None)

    def _write(self, id: str, state: Transaction | None, done: Done) -> None:
        wall_ms = self._clock.wall_ms()
        value = records.encode_value(replace(state, updated_ms=wall_ms)) if state else None
        batch = build_batch([BatchRecord(0, wall_ms, records.encode_key(id), value)])
        if error := self._write_error():
            done(error)
            return
        self._uncommitted[id] = None
        self._append(batch, partial(self._uncommitted.pop, id), done)

    async def change(self, id: str, rule: Rule) -> Transaction:
        """Apply a rule, and return the new state once it is committed. Raises `ApiError`."""
        if self._is_busy(id):
            with suppress(TimeoutError):
                async with self._clock.timeout(BUSY_WAIT_MS):
                    while self._is_busy(id):
                        await self._changed.setdefault(id, asyncio.Event()).wait()
        if not self.is_current():
            raise ApiError(ErrorCode.NOT_COORDINATOR)
        if id in self._uncommitted:
            raise ApiError(ErrorCode.CONCURRENT_TRANSACTIONS)
        old = self.by_id.get(id)
        if (new := rule(old)) != old:
            if old is None:
                self._check_capacity(len(self.by_id), "transactional ids")
            outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
            self._write(id, new, outcome.put_nowait)
            if error := await outcome.get():
                raise ApiError(error)
        return new

    def _is_busy(self, id: str) -> bool:
        return id in self._uncommitted or id in self._decided_at

    def expire(self, id: str) -> None:
        state, limit_ms = self.by_id.get(id), self._config.transactional_id_expiration_ms
        is_idle = state and state.status != Status.Ongoing and not self._is_busy(id)
        if state and is_idle and self._clock.expiry_ms() - state.updated_ms > limit_ms:
            self._write(id, None, lambda error: None)


@dataclass(eq=False)
class TransactionCoordinator(CoordinatorRuntime[TransactionShard]):
    _topic = TRANSACTIONS_TOPIC
    _new_id: rules.NewId

    def __post_init__(self) -> None:
        peers = InterBrokerClient(self._config, self._host, self._metadata_log, "markers")
        self._send_markers = partial(deliver_markers, self._host.clock, self._metadata_log, peers)
        super().__post_init__()

    def _new(self, leader: Leader) -> TransactionShard:
        return TransactionShard(self._config, self._host, leader, self._send_markers, self._new_id)

    async def expire_ids(self) -> None:
        clock, config = self._host.clock, self._config
        while True:
            await clock.sleep(min(config.transactional_id_expiration_ms, MAX_EXPIRY_INTERVAL_MS))
            for shard in self.update().values():
                for id in list(shard.by_id) if shard.is_loaded else ():
                    shard.expire(id)
                    await clock.sleep(0)
