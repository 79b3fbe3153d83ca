"""Telling whether one image of the metadata continues another, without the entries between them.

Positions alone cannot tell, because a store that was put back from an older copy can grow again,
with other entries at the same positions. So each image records the last entry of each recent
writer. A writer is one run of one process, and it never writes to two histories.
"""

import msgspec

MAX_WRITERS = 256


class Lineage(msgspec.Struct, frozen=True):
    restore_epoch_base: int = msgspec.field(name="era")
    sequence: int  # This is the epoch base plus the position, so it also rises across a restore.
    writers: dict[str, int]  # This maps each writer to its last entry's sequence, oldest first.

    def continues(self, earlier: "Lineage") -> bool:
        """True unless this history is known to lack an entry that `earlier` has."""
        if self.sequence < earlier.sequence:
            return False
        if not earlier.writers:
            return True  # Formats 1 and 2 name no writers.
        writer, sequence = next(reversed(earlier.writers.items()))
        if writer in self.writers:
            return self.writers[writer] >= sequence
        has_forgotten_it = len(self.writers) == MAX_WRITERS
        return has_forgotten_it and next(iter(self.writers.values())) > sequence

    def has_forked_from(self, other: "Lineage") -> bool:
        """True if each has entries that the other lacks, and no restore has chosen between them."""
        return self.restore_epoch_base == other.restore_epoch_base and not (
            self.continues(other) or other.continues(self)
        )

    def last_shared_with(self, other: "Lineage") -> int:
        """Return the sequence of the last entry that both histories are known to have."""
        shared = (min(last, other.writers.get(writer, 0)) for writer, last in self.writers.items())
        return max(shared, default=0)


class Restore(msgspec.Struct, frozen=True):
    """Where a restored image came from."""

    source: Lineage
    source_broker: int | None  # This broker's copy was used. None stands for a backup file.
    compared: tuple[int, ...]  # These brokers have no newer copy, or the operator left them out.
    is_open: bool = True  # No broker has registered yet, so a newer copy may still replace it.
