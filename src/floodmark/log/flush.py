"""Making a log durable while it goes on growing."""

import errno
from copy import copy

from msgspec.structs import replace

from floodmark.host.files import is_disk_full
from floodmark.log.checkpoint import Checkpoint, save_checkpoint
from floodmark.log.damage import BatchPosition, verify_next_chunk
from floodmark.log.log import Log
from floodmark.log.segment import Segment


class Flush:
    """One fsync of a log, which covers only what the log held when this object was made.

    Make it on the event loop, `run` it in a worker, then `finish` it on the loop. A log may have
    only one at a time.
    """

    def __init__(self, log: Log, *, checkpoint: bool) -> None:
        self._log = log
        self._durable_offset, self._end_offset = log.durable_offset, log.end_offset
        unsynced = log.segments[max(log.segment_number(log.durable_offset - 1), 0) :]
        self._sizes = [(segment, segment.summary.size) for segment in unsynced]
        self._paths = [segment.path for segment in unsynced]
        if len(unsynced) > 1:
            self._paths.append(log.directory)  # A new segment's name must survive too.
        self._checkpoint = self._capture() if checkpoint else None

    def _capture(self) -> Checkpoint:
        log = self._log
        log.batches_since_checkpoint, log.checkpoint_is_stale = 0, False
        summaries = [copy(segment.summary) for segment in log.segments]
        self._indexes = [
            (segment, summary, segment.index, segment.index.lengths())
            for segment, summary in zip(log.segments, summaries, strict=True)
            if segment.checkpointed_size != summary.size
        ]
        producers = {
            producer_id: replace(producer, batches=list(producer.batches))
            for producer_id, producer in log.producers.by_id.items()
        }
        return Checkpoint(
            log.end_offset,
            summaries,
            list(log.epochs.starts),
            producers,
            log.transactions.copy(),
            log.start_state,
        )

    def run(self) -> None:
        for path in self._paths:
            self._log.disk.sync(path)
        for segment, size in self._sizes:
            self._read_back(segment, min(size, segment.size_when_closed))
        if self._checkpoint is None:
            return
        try:
            for segment, summary, index, lengths in self._indexes:
                summary.saved_index = segment.save_index(index, lengths)
            save_checkpoint(self._log.disk, self._log.directory, self._checkpoint)
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._checkpoint = None  # The records are durable. A checkpoint only saves time.

    def _read_back(self, segment: Segment, size: int) -> None:
        """Check the writes that were not yet fsynced when the segment's file was closed.

        The kernel remembers that a write-back failed only while it caches the file, and it may drop
        a file that nobody has open. Then fsync succeeds, but reads come from the disk, and show it.
        """
        log = self._log
        checked = BatchPosition(segment.synced_size, max(self._durable_offset, segment.base_offset))
        while checked.position < size:
            before = checked
            checked = verify_next_chunk(log.disk, segment.path, checked, size, log.epochs)
            if checked == before:
                message = f"the write at byte {checked.position} did not reach the disk"
                raise OSError(errno.EIO, message, str(segment.path))

    def finish(self) -> None:
        for segment, size in self._sizes:
            segment.synced_size = size
        self._log.durable_offset = self._end_offset
        if self._checkpoint is not None:
            for segment, summary, _, _ in self._indexes:
                segment.summary.saved_index = summary.saved_index
                segment.checkpointed_size = summary.size
