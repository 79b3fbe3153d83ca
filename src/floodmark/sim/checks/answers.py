"""Holds what clients were told to the truth."""

from typing import NamedTuple

from floodmark.metadata.ledger import Key
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.records import split_batches
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.copies import Batch
from floodmark.sim.checks.guarantees import Guarantee, Report


class Floor(NamedTuple):
    """Where the acknowledged writes ended when another was first sent."""

    fork_epoch: int
    offset: int


class Answers:
    def __init__(self, checker: Checker, report: Report) -> None:
        self._partitions = checker.partitions
        self._report = report
        self._floors: dict[Key, Floor] = {}
        self._latest: dict[Key, dict[int, int]] = {}  # By leader epoch.
        self._producer_ids: dict[int, None] = {}

    def floor(self, key: Key) -> Floor:
        fork_epoch, floor = self._partitions[key].fork_epoch, self._floors.get(key)
        return floor if floor and floor.fork_epoch == fork_epoch else Floor(fork_epoch, 0)

    def _committed(self, key: Key, checksum: int, offset: int) -> list[Batch]:
        written = self._partitions[key].by_checksum.get(checksum, [])
        return [b for b in written if b.header.base_offset == offset and b.was_committed]

    def acknowledged(self, key: Key, header: BatchHeader, offset: int, at_sending: Floor) -> None:
        """For `acks=all`."""
        truth, batches = self._partitions[key], self._committed(key, header.crc, offset)
        if not batches:
            truth.broke(Guarantee.DURABILITY, f"offset {offset} was acknowledged, not committed")
        elif any(batch in truth.committed for batch in batches):
            if at_sending.fork_epoch == truth.fork_epoch and offset < at_sending.offset:
                truth.broke(
                    Guarantee.REAL_TIME_ORDER,
                    f"a write got offset {offset} after {at_sending.offset - 1} was acknowledged",
                )
            end = max(self.floor(key).offset, offset + header.record_count)
            self._floors[key] = Floor(truth.fork_epoch, end)

    def refused(self, key: Key, header: BatchHeader) -> None:
        """Every attempt was answered with an error that promises that nothing was appended."""
        truth = self._partitions[key]
        truth.refused[header.crc] = None
        if written := truth.by_checksum.get(header.crc):
            truth.broke(Guarantee.HONEST_REFUSAL, f"a refused write is at {written[0]}")

    def fetched(self, key: Key, broker: int, epoch: int, offset: int, records: bytes) -> int:
        """Returns the offset to go on from."""
        truth = self._partitions[key]
        if epoch >= 0 and truth.leaders.get(epoch) != broker:
            truth.broke(Guarantee.FENCING, f"broker {broker} served a fetch for epoch {epoch}")
        for header, data in split_batches(records):
            at = header.base_offset
            originals = truth.originals(header, data)
            if not (originals and originals[-1].was_committed):
                truth.broke(
                    Guarantee.COMMITTED_READS, f"a consumer read the uncommitted offset {at}"
                )
            if not at <= offset <= header.last_offset:
                truth.broke(Guarantee.DERIVED_STATE, f"a fetch of offset {offset} gave {at}")
            offset = header.next_offset
        return offset

    def told_latest(self, key: Key, asked_epoch: int, epoch: int, offset: int) -> None:
        """From one client that waits for each answer."""
        truth, told = self._partitions[key], self._latest.setdefault(key, {})
        if asked_epoch not in (-1, epoch):
            truth.broke(Guarantee.FENCING, f"epoch {epoch} answered a request for {asked_epoch}")
        for other_epoch, other in told.items():
            has_fallen = other > offset if other_epoch <= epoch else other < offset
            if has_fallen and min(epoch, other_epoch) >= truth.fork_epoch:
                truth.broke(
                    Guarantee.MONOTONIC_END,
                    f"the end was {other} in epoch {other_epoch} and {offset} in epoch {epoch}",
                )
        told[epoch] = offset

    def given_producer_id(self, producer_id: int) -> None:
        if producer_id in self._producer_ids:
            self._report(Guarantee.IDEMPOTENCE, f"producer id {producer_id} was issued twice")
        self._producer_ids[producer_id] = None
