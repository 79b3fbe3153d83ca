"""The transaction coordinator stores state changes, times transactions out and completes them."""

from __future__ import annotations  # Nested functions would evaluate theirs for every request.

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat

from msgspec.structs import replace

from floodmark.coordinator.runtime import CoordinatorRuntime, CoordinatorShard, Done
from floodmark.coordinator.slices import in_slices
from floodmark.coordinator.transaction import records, rules
from floodmark.coordinator.transaction.marker_sender import MarkerSender
from floodmark.coordinator.transaction.records import Status, Transaction
from floodmark.events import TransactionTimedOut
from floodmark.host.interface import Timer
from floodmark.metadata.topics import TRANSACTIONS_TOPIC
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.extensions import VerifyTxnPartitionsRequest, VerifyTxnPartitionsResponse
from floodmark.protocol.records import read_records
from floodmark.replication.leader import Leader

# A request waits this long for the previous transaction's markers, which spares the client a retry.
BUSY_WAIT_MS = 250
RETRY_MS = 200
MAX_EXPIRY_INTERVAL_MS = 600_000

Rule = Callable[[Transaction | None], Transaction]
Changed = Callable[[Transaction | ErrorCode], None]


@dataclass(slots=True, eq=False)
class _WaitingChange:
    rule: Rule
    done: Changed


@dataclass(eq=False)
class TransactionShard(CoordinatorShard):
    _markers: MarkerSender
    _new_id: rules.NewId

    def __post_init__(self) -> None:
        self.by_id: dict[str, Transaction] = {}  # These states are committed.
        self._decided_at: dict[str, int] = {}  # Each id's Prepare record has this offset.
        self._uncommitted: dict[str, Transaction | None] = {}  # Each id's latest write is here.
        self._timers: dict[str, Timer] = {}
        self._waiting: dict[str, dict[_WaitingChange, Timer]] = {}
        super().__post_init__()

    def _unload(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self.by_id, self._decided_at, self._timers = {}, {}, {}
        for id in list(self._waiting):
            self._retry_waiting(id)

    def _replay(self, header: BatchHeader, batch: memoryview) -> Iterator[None]:
        for record in read_records(batch):
            self._apply(*records.decode(record.key or b"", record.value), record.offset)
            yield

    def _apply(self, id: str, state: Transaction | None, offset: int) -> None:
        self._decided_at.pop(id, None)
        if state is None:
            self.by_id.pop(id, None)
        else:
            self.by_id[id] = state
            if state.is_ending:
                self._decided_at[id] = offset

    def _apply_own(self, id: str, state: Transaction | None, offset: int) -> None:
        if id in self._uncommitted and self._uncommitted[id] is state:
            del self._uncommitted[id]
        self._apply(id, state, offset)
        if state:
            self._schedule(id, state)
        self._retry_waiting(id)

    def _on_loaded(self) -> Iterator[None]:
        for id, state in self.by_id.copy().items():
            if self.by_id.get(id) is state:  # A later state was scheduled when it was committed.
                self._schedule(id, state)
            yield from repeat(None, 1 + len(state.partitions))

    def _schedule(self, id: str, state: Transaction) -> None:
        """Start an open transaction's timeout, or send the markers of a decided transaction."""
        if state.status == Status.Ongoing and id not in self._timers:
            # The last coordinator's clock may have been ahead, which must not extend the timeout.
            left_ms = state.timeout_ms - max(self._clock.expiry_ms() - state.started_ms, 0)
            self._timers[id] = self._clock.call_later(max(left_ms, 0), partial(self._time_out, id))
        elif state.is_ending:
            if timer := self._timers.pop(id, None):
                timer.cancel()
            complete = partial(self._complete, id, state)
            self._markers.deliver(self.leader, state, self._decided_at[id], complete)

    def _time_out(self, id: str) -> None:
        self._timers[id] = self._clock.call_later(RETRY_MS, partial(self._time_out, id))
        if id not in self._uncommitted and not self._write_error():
            self._host.emit(TransactionTimedOut(id, self.by_id[id].timeout_ms))
            aborted = rules.prepare(self.by_id[id], commit=False, new_id=self._new_id)
            self._write(id, aborted, lambda error: None)

    def _complete(self, id: str, state: Transaction) -> None:
        if not self._write_error():
            self._write(id, rules.complete(state), lambda error: None)
            self._retry_waiting(id)  # The next transaction can begin in the same batch.
        elif not self.leader.resigned:
            self._clock.call_later(RETRY_MS, partial(self._complete, id, state))

    def _write(self, id: str, state: Transaction | None, done: Done) -> None:
        """Check `_write_error` first."""
        state = self._uncommitted[id] = state and replace(state, updated_ms=self._clock.wall_ms())
        record = records.encode_key(id), records.encode_value(state) if state else None
        self._append([record], partial(self._apply_own, id, state), done)

    def change(self, id: str, rule: Rule, done: Changed) -> None:
        """Apply a rule. `done` gets the new state once it is committed, or an error."""
        if not self._try_change(id, rule, done, may_wait=True):
            change = _WaitingChange(rule, done)
            timer = self._clock.call_later(BUSY_WAIT_MS, partial(self._stop_waiting, id, change))
            self._waiting.setdefault(id, {})[change] = timer

    def _try_change(self, id: str, rule: Rule, done: Changed, *, may_wait: bool) -> bool:
        """Return False, having done nothing, if the change must wait for the id's next state.

        A change may build on an uncommitted state, since it commits only if that state does. A
        refusal, or an answer that writes nothing, must rest on a committed state.
        """
        if not self.is_current():
            done(ErrorCode.NOT_COORDINATOR)
            return True
        is_committed = id not in self._uncommitted
        old = self.by_id.get(id) if is_committed else self._uncommitted[id]
        if may_wait and old and old.is_ending:
            return False
        try:
            new = rule(old)
            if old is None:
                self._check_capacity(len(self.by_id), "transactional ids")
        except ApiError as refusal:
            outcome: Transaction | ErrorCode = refusal.code
        else:
            if new != old:
                if error := self._write_error():
                    done(error)
                else:
                    self._write(id, new, lambda error: done(error or new))
                return True
            outcome = new
        if may_wait and not is_committed:
            return False
        done(outcome if is_committed else ErrorCode.CONCURRENT_TRANSACTIONS)
        return True

    def _retry_waiting(self, id: str) -> None:
        if id in self._waiting:
            for change, timer in self._waiting.pop(id).items():
                if self._try_change(id, change.rule, change.done, may_wait=True):
                    timer.cancel()
                else:
                    self._waiting.setdefault(id, {})[change] = timer

    def _stop_waiting(self, id: str, change: _WaitingChange) -> None:
        del self._waiting[id][change]
        if not self._waiting[id]:
            del self._waiting[id]
        self._try_change(id, change.rule, change.done, may_wait=False)

    def verify(
        self,
        request: VerifyTxnPartitionsRequest,
        done: Callable[[VerifyTxnPartitionsResponse], None],
    ) -> None:
        """Say for each partition whether it is in the transaction, after adding it if asked to."""
        producer = rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
        partitions = [(each.topic, each.partition) for each in request.partitions]

        def rule(old: Transaction | None) -> Transaction:
            if not request.add:
                return rules.current(old, producer)
            return rules.add_partitions(old, producer, partitions, wall_ms=self._clock.wall_ms())

        def answer(state: Transaction | ErrorCode) -> None:
            if isinstance(state, ErrorCode):
                done(VerifyTxnPartitionsResponse([state] * len(partitions)))
                return
            added = frozenset(state.partitions)
            codes = [0 if each in added else ErrorCode.TRANSACTION_ABORTABLE for each in partitions]
            done(VerifyTxnPartitionsResponse(codes, self.leader.epoch))

        self.change(request.transactional_id, rule, answer)

    def expire(self, id: str) -> None:
        state, limit_ms = self.by_id.get(id), self._config.transactional_id_expiration_ms
        is_idle = state and state.status != Status.Ongoing and not state.is_ending
        has_expired = state and is_idle and self._clock.expiry_ms() - state.updated_ms > limit_ms
        if has_expired and id not in self._uncommitted and not self._write_error():
            self._write(id, None, lambda error: None)


@dataclass(eq=False)
class TransactionCoordinator(CoordinatorRuntime[TransactionShard]):
    _topic = TRANSACTIONS_TOPIC
    _new_id: rules.NewId

    def __post_init__(self) -> None:
        self._markers = MarkerSender(self._config, self._host, self._metadata_log, self._replicas)
        super().__post_init__()

    def _new(self, leader: Leader) -> TransactionShard:
        return TransactionShard(
            self._config, self._host, leader, self._jobs, self._markers, self._new_id
        )

    async def expire_ids(self) -> None:
        clock, config = self._host.clock, self._config
        while True:
            await clock.sleep(min(config.transactional_id_expiration_ms, MAX_EXPIRY_INTERVAL_MS))
            for shard in self.update().values():
                async for id in in_slices(list(shard.by_id) if shard.is_loaded else ()):
                    shard.expire(id)
                await clock.sleep(0)
