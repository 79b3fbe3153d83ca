"""Elections can lose committed batches. This module finds what each lost batch affects.

A batch stays listed even if a later election brings it back, as brokers acted without it meanwhile.
"""

from collections.abc import Iterator

from floodmark.protocol.records import BatchRecord
from floodmark.sim.checks.copies import Batch, records_of


class LostBatches(dict[Batch, int]):
    """This maps each lost batch of a partition to the last time at which it was lost."""

    def records(self) -> Iterator[tuple[Batch, BatchRecord]]:
        for batch in self:
            if not batch.header.is_control:
                yield from ((batch, record) for record in records_of(batch.data))

    def overlap(self, first_offset: int, end_offset: int) -> bool:
        return any(
            batch.header.base_offset < end_offset and first_offset < batch.header.next_offset
            for batch in self
        )

    def after(self, batch: Batch) -> Iterator[Batch]:
        """Yield the batches that were lost after the given batch was written."""
        return (lost for lost, time in self.items() if time >= batch.written_at)

    def took_marker(self, first: Batch, marker: Batch | None) -> bool:
        """True if a marker was lost between a producer's first open batch and the next marker."""
        return any(
            lost.header.is_control
            and lost.header.producer_id == first.header.producer_id
            and lost.header.producer_epoch >= first.header.producer_epoch
            and (marker is None or lost.written_at <= marker.written_at)
            for lost in self.after(first)
        )

    def displaced_key(self, batch: Batch, key: bytes | None) -> bool:
        """True if compaction may have removed this key's record for a later one that was lost."""
        lost_keys = map(keys_decided_by, self.after(batch))
        return batch.was_compacted and any(key in keys for keys in lost_keys)

    def displaced_producer(self, batch: Batch) -> bool:
        """True if compaction may have removed this batch for its producer's lost later ones."""
        producers = (lost.header.producer_id for lost in self.after(batch))
        return batch.was_compacted and batch.header.producer_id in producers


def keys_decided_by(batch: Batch) -> set[bytes | None]:
    """Return the keys of a batch's records or, for a marker, of the transaction that it ends."""
    if not batch.header.is_control:
        return {record.key for record in records_of(batch.data)}
    keys: set[bytes | None] = set()
    earlier = batch.previous
    while earlier:
        if earlier.header.producer_id == batch.header.producer_id:
            if earlier.header.is_control:
                break
            keys |= keys_decided_by(earlier)
        earlier = earlier.previous
    return keys
