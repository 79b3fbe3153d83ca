"""Check in the committed logs that each transaction is atomic, and no work is done twice.

A reported loss excuses only the transactions whose records, markers or state it took.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from floodmark.coordinator.group.records import Commit, decode
from floodmark.coordinator.transaction import records as state_records
from floodmark.metadata.topics import TRANSACTIONS_TOPIC
from floodmark.protocol.generated import FetchResponse
from floodmark.protocol.ids import TopicIdPartition
from floodmark.protocol.markers import visible_batches
from floodmark.protocol.records import split_batches
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.copies import Batch, Ending, endings_in, records_of
from floodmark.sim.checks.owners import lost_assignment
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.checks.verdicts import Excuse, Guarantee

_NAMES = {True: "committed", False: "aborted", None: "undecided"}


@dataclass
class Attempt:
    """This is the client's view of a transaction, whose records and commit carry its `number`."""

    number: int
    producer_id: int
    producer_epoch: int
    # This group member ran the transaction, to advance this partition to this offset.
    member_id: str
    partition: int
    offset: int
    # Each acknowledged write adds its partition.
    acknowledged: list[TopicIdPartition] = field(default_factory=list)
    asked_to_commit: bool = False
    is_confirmed: bool = False


class _TxnWrite(NamedTuple):
    model: PartitionModel
    batch: Batch
    ending: Ending


class TransactionChecker:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._attempts: list[Attempt] = []

    def begin(
        self, id_and_epoch: tuple[int, int], member_id: str, partition: int, offset: int
    ) -> Attempt:
        attempt = Attempt(len(self._attempts), *id_and_epoch, member_id, partition, offset)
        self._attempts.append(attempt)
        return attempt

    # Checks during the run

    def fetched(self, model: PartitionModel, data: FetchResponse.PartitionData) -> None:
        """Check that a `read_committed` fetch shows committed transactions, and no others."""
        if not data.records:
            return
        batches, endings = list(split_batches(bytes(data.records))), endings_in(model.committed)
        aborted = [(a.producer_id, a.first_offset) for a in data.aborted_transactions or ()]
        shown = [header.next_offset for header, _ in visible_batches(batches, aborted)]
        for header, content in batches:
            if header.is_transactional and header.record_count and not header.is_control:
                batch = next(iter(model.originals(header, content)), None)
                ending = endings.get(batch) if batch else None
                outcome, is_shown = ending.outcome if ending else None, header.next_offset in shown
                model.checking(Guarantee.ATOMICITY)
                if outcome != is_shown:
                    model.broke(
                        Guarantee.ATOMICITY,
                        f"a consumer {'read' if is_shown else 'skipped'} offset "
                        f"{header.base_offset}, which is {_NAMES[outcome]}",
                        _lost_in_partition(model, batch, ending) if batch else None,
                    )
                elif not is_shown:
                    self._checker.trace.count("aborted record hidden")

    def told_stable(self, model: PartitionModel, offset: int) -> None:
        model.checking(Guarantee.ATOMICITY)
        # As in Kafka, the last stable offset is never below the log's current start.
        starts = [copy.log.start_offset for copy in model.copies.values() if copy.log]
        for batch, ending in endings_in(model.committed).items():
            header = batch.header
            if ending.marker is None and header.next_offset <= offset:
                excuse = _lost_in_partition(model, batch, ending)
                if header.next_offset <= max([model.deleted_below, *starts]):
                    excuse = Excuse.DELETED_RECORD
                elif model.losses.overlap(header.base_offset, header.next_offset):
                    excuse = Excuse.LOST_RECORD  # The answer was about the log before the loss.
                detail = f"{offset} was called stable, and {batch} is not"
                model.broke(Guarantee.ATOMICITY, detail, excuse)

    # Checks after the faults

    def _writes(self) -> Iterator[_TxnWrite]:
        for _, model in self._checker.live_partitions():
            for batch, ending in endings_in(model.committed).items():
                yield _TxnWrite(model, batch, ending)

    def _attempt_of(self, model: PartitionModel, batch: Batch) -> Attempt:
        (record,) = records_of(batch.data)
        if model is not self._checker.offsets_log:
            return self._attempts[int(record.value or b"")]
        _, commit = decode(record.key or b"", record.value)
        assert isinstance(commit, Commit)
        return self._attempts[int(commit.metadata)]

    def have_ended(self, *, or_are_excused: bool) -> bool:
        return all(
            write.ending.marker or (or_are_excused and self._wrong_outcome_excuse(write))
            for write in self._writes()
        )

    def check(self) -> None:
        writes: dict[int, list[_TxnWrite]] = {attempt.number: [] for attempt in self._attempts}
        for write in self._writes():
            writes[self._attempt_of(write.model, write.batch).number].append(write)
        for attempt in self._attempts:
            self._check_outcome(attempt, writes[attempt.number])
            self._check_nothing_is_missing(attempt, writes[attempt.number])
        self._check_work_is_done_once(writes)

    def _check_outcome(self, attempt: Attempt, writes: list[_TxnWrite]) -> None:
        allowed = {attempt.asked_to_commit, attempt.asked_to_commit and attempt.is_confirmed}
        # The writes that no loss has touched set the outcome that the others are compared with.
        untouched = [write for write in writes if not self._wrong_outcome_excuse(write)]
        decided = (write.ending.outcome for write in (*untouched, *writes) if write.ending.marker)
        agreed = next(decided, None)
        for write in writes:
            model, batch, ending = write
            model.checking(Guarantee.ATOMICITY)
            if ending.outcome not in allowed or ending.outcome != agreed:
                detail = f"{batch} is {_NAMES[ending.outcome]}, of {attempt}"
                model.broke(Guarantee.ATOMICITY, detail, self._wrong_outcome_excuse(write))

    def _check_nothing_is_missing(self, attempt: Attempt, writes: list[_TxnWrite]) -> None:
        is_committed = any(write.ending.outcome for write in writes)
        if not (attempt.asked_to_commit and (is_committed or attempt.is_confirmed)):
            return
        written = [self._checker.partitions[key] for key in attempt.acknowledged]
        wanted, is_whole = [*written, self._checker.offsets_log], True
        for model in dict.fromkeys(wanted):
            model.checking(Guarantee.ATOMICITY)
            if sum(write.model is model for write in writes) < wanted.count(model):
                is_whole = False
                detail = f"a write is missing, of the committed {attempt}"
                excuse = self._lost_write(attempt, model) or self._lost_state(attempt, None)
                model.broke(Guarantee.ATOMICITY, detail, excuse)
        if is_whole:
            self._checker.trace.count("transactions found whole")

    def _check_work_is_done_once(self, writes: dict[int, list[_TxnWrite]]) -> None:
        log, last_of = self._checker.offsets_log, dict[int, Attempt]()

        def excuse_of(attempt: Attempt) -> Excuse | None:
            commits = (write for write in writes[attempt.number] if write.model is log)
            excuses = filter(None, map(self._wrong_outcome_excuse, commits))
            return self._lost_write(attempt, log) or next(excuses, None)

        def was_displaced(attempt: Attempt) -> bool:
            commits = (write.batch for write in writes[attempt.number] if write.model is log)
            return any(
                log.losses.displaced_key(batch, record.key)
                for batch in commits
                for record in records_of(batch.data)
            )

        for batch, ending in endings_in(log.committed).items():
            attempt = self._attempt_of(log, batch)
            last = last_of.get(attempt.partition)
            if not ending.outcome or attempt is last:
                continue
            last_of[attempt.partition] = attempt
            log.checking(Guarantee.EXACTLY_ONCE)
            if attempt.offset == (last.offset if last else 0) + 1:
                continue
            # A loss may have changed the outcome of either attempt, or of one that they built on.
            pair = [attempt, last] if last else [attempt]
            built_on = [
                each
                for each in self._attempts[: attempt.number]
                if (each.partition, each.offset) == (attempt.partition, attempt.offset - 1)
            ]
            excuse = next(filter(None, map(excuse_of, [*pair, *built_on])), None)
            if any(lost_assignment(log, each.member_id, each.partition) for each in pair):
                excuse = excuse or Excuse.LOST_ASSIGNMENT
            if last and attempt.offset <= last.offset and was_displaced(last):
                excuse = excuse or Excuse.COMPACTED_FOR_LOST_RECORD
            log.broke(Guarantee.EXACTLY_ONCE, f"{attempt} committed after {last}", excuse)

    # Excuses for losses

    def _wrong_outcome_excuse(self, write: _TxnWrite) -> Excuse | None:
        model, batch, ending = write
        excuse = _lost_in_partition(model, batch, ending)
        return excuse or self._lost_state(self._attempt_of(model, batch), ending.marker)

    def _lost_write(self, attempt: Attempt, model: PartitionModel) -> Excuse | None:
        lost = (batch for batch, _ in model.losses.records() if batch.header.is_transactional)
        is_lost = any(self._attempt_of(model, batch) is attempt for batch in lost)
        return Excuse.LOST_RECORD if is_lost else None

    def _lost_state(self, attempt: Attempt, marker: Batch | None) -> Excuse | None:
        """After a loss, the coordinator may have forgotten a partition, a decision or an epoch."""
        for batch, record in self._checker.only_partition(TRANSACTIONS_TOPIC).losses.records():
            _, state = state_records.decode(record.key or b"", record.value)
            # The record that ends a transaction can carry the next producer epoch (KIP-890).
            if (
                state
                and state.producer_id == attempt.producer_id
                and attempt.producer_epoch in (state.epoch, state.epoch - state.is_ending)
                and (marker is None or batch.written_at <= marker.written_at)
            ):
                return Excuse.LOST_TRANSACTION_STATE
        return None


def _lost_in_partition(model: PartitionModel, batch: Batch, ending: Ending | None) -> Excuse | None:
    if ending and model.losses.took_marker(ending.first, ending.marker):
        return Excuse.LOST_MARKER
    return Excuse.LOST_RECORD if batch in model.losses else None
