"""The high watermark: the offset below which records are committed, and consumers may read.

Only the leader decides it. Followers learn it from fetch responses, a little later. So a replica
may hold committed records above its own high watermark, and must never truncate to it.
"""

from floodmark.log.epochs import LeaderEpochCache
from floodmark.metadata.model import Deletion, HighWatermarkCheckpoint
from floodmark.replication.rules.isr import IsrTracker
from floodmark.replication.rules.min_isr import is_under_min_isr


def on_leader(current: int, *, leader_end: int, tracker: IsrTracker, min_isr: int) -> int:
    """A record is committed once the whole ISR has it, if the ISR is large enough.

    The result never falls, since consumers may already have read up to `current`.
    """
    # Standing still here is what keeps the eligible leader replicas complete (KIP-966).
    if is_under_min_isr(tracker.isr, min_isr):
        return current
    replicated = leader_end
    for follower in tracker.maximal_isr():
        replicated = min(replicated, follower.end_offset)
    return max(current, replicated)


def on_follower(current: int, *, leader_high_watermark: int, log_end: int) -> int:
    """A follower that is still catching up does not hold all that the leader has committed."""
    return max(current, min(leader_high_watermark, log_end))


def is_up_to_date(high_watermark: int, *, epoch_start: int) -> bool:
    """False while a new leader's high watermark may trail what the old leader told clients.

    The leader withholds the latest offset until then, so that it never seems to go back (KIP-207).
    """
    return high_watermark >= epoch_start


def after_restart(
    remembered: HighWatermarkCheckpoint, epochs: LeaderEpochCache, *, log_start: int, log_end: int
) -> int:
    """The log may have been truncated and refilled since, so the epoch must still be there."""
    epoch, epoch_end = epochs.end_offset_for(remembered.epoch, log_end)
    return min(remembered.high_watermark, epoch_end) if epoch == remembered.epoch else log_start


def implied_by_deletion(deletion: Deletion, epochs: LeaderEpochCache, *, log_end: int) -> int:
    """Only committed records are deleted, so a log that has the last one is committed that far."""
    offset = deletion.offset
    has_last = log_end >= offset and epochs.epoch_at(offset - 1) == deletion.last_epoch
    return offset if has_last else 0
