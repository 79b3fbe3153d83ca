"""How an acknowledged DeleteRecords holds on a leader that never heard of it as a follower.

The metadata log keeps each partition's latest `Deletion`. A leader hides the records below it
before it serves any. If a lossy election chose a log that ends below it, that log skips ahead, so
that the deleted offsets are not given to new records.
"""

from contextlib import suppress

from floodmark.log.epochs import LeaderEpochCache
from floodmark.log.log import Log
from floodmark.log.start_state import LogStartState
from floodmark.metadata.model import Deletion
from floodmark.protocol.batch import MAGIC, BatchHeader, gap_batch, read_header
from floodmark.protocol.errors import ApiError
from floodmark.replication.leader import Leader


def describe_deletion(log: Log, offset: int) -> Deletion:
    """The offset must be committed. What retention has already removed is included."""
    batch_offset = offset = max(offset, log.start_offset)
    # Deleting is how an operator gets past a damaged batch, so damage must not stand in its way.
    with suppress(OSError):
        found = log.locate(offset, below=log.end_offset, max_bytes=0, at_least_one=True)
        if batch := log.read(found, offset):
            batch_offset = read_header(batch).base_offset
    epoch_at = log.epochs.epoch_at
    return Deletion(offset, epoch_at(offset - 1), batch_offset, epoch_at(batch_offset - 1))


def origin_past(log: Log, deletion: Deletion | None) -> LogStartState | None:
    """Where this log must start afresh in order to lead, if it holds only deleted records."""
    if deletion is None or log.end_offset >= deletion.batch_offset:
        return None
    base, epoch = deletion.batch_offset, deletion.epoch_before_batch
    return LogStartState(base, base, ((epoch, base - 1),) if epoch >= 0 else ())


def epochs_as_leader(log: Log, deletion: Deletion | None) -> tuple[LeaderEpochCache, int]:
    """The epochs and the end that the log would lead with, which is what an election compares.

    Otherwise the ledger would call deleted records lost, and offer to bring them back.
    """
    if origin := origin_past(log, deletion):
        return LeaderEpochCache(list(origin.epochs)), origin.first_base
    return log.epochs, log.end_offset


def known_committed(log: Log, deletion: Deletion) -> int:
    """Only committed records are deleted, so a log that has the last one is committed that far."""
    offset = deletion.offset
    has_last = log.end_offset >= offset and log.epochs.epoch_at(offset - 1) == deletion.last_epoch
    return offset if has_last else 0


def skip_deleted_offsets(leader: Leader, deletion: Deletion) -> None:
    """A deletion can end inside a batch that this log lacks. An empty batch takes those offsets."""
    if (count := deletion.offset - leader.log.end_offset) > 0:
        batch = memoryview(
            gap_batch(BatchHeader(0, 0, -1, MAGIC, 0, 0, count - 1, -1, -1, -1, -1, -1, 0))
        )
        with suppress(ApiError):  # The disk has failed, and the leader has resigned.
            leader.append_own(batch, read_header(batch))
