"""Where a follower's log has diverged from its leader's, and what the follower drops.

Only one leader writes in a leader epoch. So two logs that have the same epoch at an offset are the
same up to there, and truncation goes by epochs, never by the high watermark (KIP-101, KIP-279).

1. Each fetch names the follower's end offset, and the epoch of its last batch (KIP-595).
2. The leader answers with records, or with the point of divergence: `diverging_epoch`.
3. The follower truncates, and fetches again: `truncate_to_leader`. This may take several rounds.

`epochs.end_offset_for(e)` gives a log's last epoch that is not above `e`, and where that one ends.
A follower that cannot continue from any offset drops its whole log instead: `FullTruncation`.
"""

from enum import Enum, auto
from typing import NamedTuple

from floodmark.log.epochs import LeaderEpochCache
from floodmark.metadata.model import Deletion, LossMark


class EpochEnd(NamedTuple):
    epoch: int
    end_offset: int


# The leader's side


def diverging_epoch(
    epochs: LeaderEpochCache, log_end: int, *, last_fetched_epoch: int, fetch_offset: int
) -> EpochEnd | None:
    """The leader's last epoch that the follower may share, or None if the follower matches."""
    if last_fetched_epoch < 0:  # The follower's log is empty.
        return None
    epoch, end = epochs.end_offset_for(last_fetched_epoch, log_end)
    # Either the leader never had the follower's last epoch, or it has fewer records of it.
    return EpochEnd(epoch, end) if epoch < last_fetched_epoch or end < fetch_offset else None


def end_of_epoch(
    epochs: LeaderEpochCache, log_end: int, *, requested: int, leader_epoch: int
) -> EpochEnd:
    """Answer OffsetForLeaderEpoch, by which a consumer finds that it has read lost records."""
    if requested == leader_epoch:
        return EpochEnd(requested, log_end)
    is_known = 0 <= requested < leader_epoch
    return EpochEnd(*epochs.end_offset_for(requested, log_end)) if is_known else EpochEnd(-1, -1)


# The follower's side


class TailStatus(Enum):
    """What is known of the truncated records. They are saved either way, for the loss ledger."""

    NEVER_COMMITTED = auto()
    MAY_BE_COMMITTED = auto()  # An unclean recovery has happened since they were written.
    COMMITTED = auto()  # No election explains why the leader lacks them.


class Truncation(NamedTuple):
    offset: int  # The records from here on go.
    status: TailStatus
    empties_log: bool = False  # The records before the offset go too, but are not saved.


def truncate_to_leader(
    epochs: LeaderEpochCache,
    log_end: int,
    diverging: EpochEnd,
    *,
    high_watermark: int,
    loss_marks: tuple[LossMark, ...],
) -> Truncation:
    """Keep only as much of the leader's epoch as both logs have."""
    # If this log lacks that epoch, what remains may still diverge, and the next fetch will say so.
    _, own_end = epochs.end_offset_for(diverging.epoch, log_end)
    offset = min(own_end, diverging.end_offset)
    assert offset < log_end
    if has_lossy_election_after(epochs.epoch_at(offset), loss_marks):
        return Truncation(offset, TailStatus.MAY_BE_COMMITTED)
    is_committed = offset < high_watermark
    return Truncation(offset, TailStatus.COMMITTED if is_committed else TailStatus.NEVER_COMMITTED)


def has_lossy_election_after(epoch: int, loss_marks: tuple[LossMark, ...]) -> bool:
    """Every later election counts, since a clean one may have followed the one that lost them."""
    return any(mark.leader_epoch > epoch for mark in loss_marks)


def allow_for_cleanup(
    truncation: Truncation, *, cleaned_below: int, first_lost_offset: int | None
) -> Truncation:
    """Empty the log if retention or compaction has acted on records that are now truncated.

    Compaction may have removed an old value for the sake of a newer one that is now taken back.
    Only copying the log again restores it. Records that an election lost are saved first.
    """
    if truncation.offset >= cleaned_below:
        return truncation
    if first_lost_offset is not None and first_lost_offset < truncation.offset:
        truncation = Truncation(first_lost_offset, TailStatus.MAY_BE_COMMITTED)
    return truncation._replace(empties_log=True)


class LogStart(NamedTuple):
    """Where a log's first segment begins, and what the log can no longer tell."""

    base_offset: int = 0
    previous_epoch: int = -1  # This is the leader epoch of the record before that offset.
    purged_through: int = 0  # Compaction may have removed tombstones below this offset.

    @property
    def epochs(self) -> tuple[tuple[int, int], ...]:
        """An empty log that begins here has this epoch history, so that its fetches can match."""
        return ((self.previous_epoch, self.base_offset - 1),) if self.previous_epoch >= 0 else ()


class FullTruncation(NamedTuple):
    start: LogStart  # The log begins again here, empty.
    reason: str


def truncate_fully_to_follow(
    log_end: int, leader: LogStart, *, purge_offset_at_copy: int
) -> FullTruncation | None:
    """`purge_offset_at_copy` is the leader's `purged_through` when this log began to copy it."""
    if log_end < leader.base_offset:
        return FullTruncation(leader, "the leader has deleted the records that come next")
    if has_missed_tombstones(max(log_end, purge_offset_at_copy), leader):
        reason = "the leader has removed tombstones that this replica never got"
        return FullTruncation(leader, reason)
    return None


def truncate_fully_after(truncation: Truncation, leader: LogStart) -> FullTruncation | None:
    """Skip to the leader's start in the same step as a truncation of committed records below it.

    A leader that has lost the epochs of its deleted records asks even a replica in the ISR or the
    ELR for that. Elected between two steps, that replica would give those offsets out again.
    """
    if truncation.status is not TailStatus.COMMITTED:
        return None
    return truncate_fully_to_follow(truncation.offset, leader, purge_offset_at_copy=0)


def has_missed_tombstones(complete_through: int, leader: LogStart) -> bool:
    """Such a follower would keep for ever the values that those tombstones deleted."""
    return complete_through < leader.purged_through


def truncate_fully_to_lead(log_end: int, deletion: Deletion | None) -> FullTruncation | None:
    """An unclean election can choose a log that ends below what DeleteRecords has removed.

    That log skips ahead, so that the deleted offsets are not given to new records.
    """
    if deletion is None or log_end >= deletion.batch_offset:
        return None
    start = LogStart(deletion.batch_offset, deletion.epoch_before_batch)
    return FullTruncation(start, "all that it holds has been deleted")
