"""Holds transactions to the committed logs: one outcome each, and each piece of work done once.

A reported loss can take markers and decisions too, so it excuses what it touches.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from floodmark.groups.records import Commit, OffsetKey, decode
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol.generated import FetchResponse
from floodmark.protocol.markers import visible_batches
from floodmark.protocol.records import split_batches
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.copies import Batch, outcomes_in, records_of
from floodmark.sim.checks.guarantees import Guarantee
from floodmark.sim.checks.partition import PartitionTruth
from floodmark.sim.world.trace import Trace


@dataclass
class Attempt:
    """What the client knows of a transaction. Its records and its offset carry its number."""

    number: int
    asked_to_commit: bool = False
    is_confirmed: bool = False


class Transactions:
    def __init__(self, checker: Checker, trace: Trace) -> None:
        self._checker = checker
        self._trace = trace
        self._attempts: list[Attempt] = []

    @property
    def offsets_log(self) -> PartitionTruth:
        return self._checker.only_partition(OFFSETS_TOPIC)

    def begin(self) -> Attempt:
        self._attempts.append(Attempt(len(self._attempts)))
        return self._attempts[-1]

    # As they happen

    def fetched(self, truth: PartitionTruth, data: FetchResponse.PartitionData) -> None:
        """With `read_committed`."""
        if not data.records or truth.fork_epoch >= 0:
            return
        batches, outcomes = list(split_batches(bytes(data.records))), outcomes_in(truth.committed)
        aborted = [(a.producer_id, a.first_offset) for a in data.aborted_transactions or ()]
        shown = [header.next_offset for header, _ in visible_batches(batches, aborted)]
        for header, _ in batches:
            if header.is_transactional and header.record_count and not header.is_control:
                outcome, is_shown = outcomes.get(header.next_offset), header.next_offset in shown
                if outcome != is_shown:
                    truth.broke(
                        Guarantee.ATOMICITY,
                        f"a consumer {'read' if is_shown else 'skipped'} offset "
                        f"{header.base_offset}, which is {_NAMES[outcome]}",
                    )
                elif not is_shown:
                    self._trace.count("aborted record hidden")

    def told_stable(self, truth: PartitionTruth, offset: int) -> None:
        # As in Kafka it is never below the log's start, which can move between two appends.
        starts = [copy.log.start_offset for copy in truth.copies.values() if copy.log]
        start = max([truth.deleted_below, *starts])
        for end, outcome in outcomes_in(truth.committed).items():
            if outcome is None and start < end <= offset and truth.fork_epoch < 0:
                truth.broke(
                    Guarantee.ATOMICITY, f"{offset} was called stable, and {end - 1} is not"
                )

    # After the faults

    def _written(self) -> Iterator[tuple[PartitionTruth, Batch, bool | None]]:
        truths = [truth for _, truth in self._checker.live_partitions()]
        for truth in truths if all(each.fork_epoch < 0 for each in truths) else ():
            outcomes = outcomes_in(truth.committed)
            for batch in (each for each in truth.committed if each.header.next_offset in outcomes):
                yield truth, batch, outcomes[batch.header.next_offset]

    def hanging(self) -> str:
        undecided = ((truth, batch) for truth, batch, outcome in self._written() if outcome is None)
        return next((f"{truth.name} has {batch} undecided" for truth, batch in undecided), "")

    def check(self) -> None:
        outcomes: dict[int, bool | None] = {}
        offsets: dict[OffsetKey, tuple[int, int]] = {}  # With the transaction that committed it.
        for truth, batch, outcome in self._written():
            (record,) = records_of(batch.data)
            is_offset = truth is self.offsets_log
            key, commit = decode(record.key or b"", record.value) if is_offset else (None, None)
            number = int(commit.metadata if isinstance(commit, Commit) else record.value or b"")
            attempt = self._attempts[number]
            allowed = {attempt.asked_to_commit, attempt.asked_to_commit and attempt.is_confirmed}
            if outcomes.setdefault(number, outcome) != outcome or outcome not in allowed:
                truth.broke(Guarantee.ATOMICITY, f"{batch} is {_NAMES[outcome]}, of {attempt}")
            if outcome and isinstance(key, OffsetKey) and isinstance(commit, Commit):
                last, by = offsets.get(key, (0, -1))
                if commit.offset != last + (by != number):
                    truth.broke(
                        Guarantee.EXACTLY_ONCE,
                        f"transaction {number} moved partition {key.partition} to {commit.offset}, "
                        f"after transaction {by} had moved it to {last}",
                    )
                offsets[key] = commit.offset, number
        if any(outcomes.values()):
            self._trace.count("transactions found whole")


_NAMES = {True: "committed", False: "aborted", None: "undecided"}
