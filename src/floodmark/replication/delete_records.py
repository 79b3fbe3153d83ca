"""DeleteRecords goes through the metadata log, so that it holds on every later leader.

The metadata keeps each partition's latest `Deletion`, and a leader applies it before it serves.
"""

from contextlib import suppress

from floodmark.log.log import Log
from floodmark.metadata.model import Deletion
from floodmark.protocol.batch import MAGIC, BatchHeader, gap_batch, read_header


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


def gap_batch_of(offsets: int) -> memoryview:
    """A batch without records that takes up so many offsets."""
    header = BatchHeader(0, 0, -1, MAGIC, 0, 0, offsets - 1, -1, -1, -1, -1, -1, 0)
    return memoryview(gap_batch(header))
