"""Making a log durable while it goes on growing."""

from copy import copy

from msgspec.structs import replace

from floodmark.log.checkpoint import Checkpoint, save_checkpoint
from floodmark.log.log import Log


class Flush:
    """Made on the loop, `run` in a worker, then `finish`ed on the loop; one at a time for a log.

    It vouches only for what the log held when it was made.
    """

    def __init__(self, log: Log, *, checkpoint: bool) -> None:
        self._log = log
        self._end_offset = log.end_offset
        unsynced = log.segments[max(log.segment_number(log.durable_offset - 1), 0) :]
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
            log.origin,
        )

    def run(self) -> None:
        for path in self._paths:
            self._log.disk.sync(path)
        if self._checkpoint is not None:
            for segment, summary, index, lengths in self._indexes:
                summary.saved_index = segment.save_index(index, lengths)
            save_checkpoint(self._log.disk, self._log.directory, self._checkpoint)

    def finish(self) -> None:
        self._log.durable_offset = self._end_offset
        if self._checkpoint is not None:
            for segment, summary, _, _ in self._indexes:
                segment.summary.saved_index = summary.saved_index
                segment.checkpointed_size = summary.size
