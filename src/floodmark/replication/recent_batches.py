"""The batches that a leader has just appended, so that readers who keep up need no disk read.

Every follower and consumer at the same offset is sent the same bytes. A large batch is not kept,
because finding it in the log costs little beside sending it.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from floodmark.host.interface import Bytes

MAX_BATCH_BYTES = 64 * 1024
MAX_PARTITION_BYTES = 256 * 1024
MAX_BROKER_BYTES = 4 * 1024 * 1024
_OVERHEAD_BYTES = 100  # Python's objects take about this much for each batch.


@dataclass(slots=True)
class CacheBudget:
    """All the leaders of a broker share one budget."""

    free_bytes: int = MAX_BROKER_BYTES


class RecentBatches:
    """The kept batches are always the last ones of the log, with none missing in between."""

    __slots__ = ("_batches", "_budget", "_bytes", "_offsets")

    def __init__(self, budget: CacheBudget, log_end: int) -> None:
        self._budget = budget
        self._batches: list[bytes] = []
        self._offsets = [log_end]  # This has each batch's base offset, and then the log's end.
        self._bytes = 0

    def add(self, batch: Bytes, log_end: int) -> None:
        cost = len(batch) + _OVERHEAD_BYTES
        if cost > MAX_BATCH_BYTES or cost > self._budget.free_bytes:
            self.clear()
            self._offsets[0] = log_end
            return
        self._batches.append(bytes(batch))
        self._offsets.append(log_end)
        self._bytes += cost
        self._budget.free_bytes -= cost
        while self._bytes > MAX_PARTITION_BYTES:
            self._drop_oldest(len(self._batches) // 2)

    def find(self, offset: int, below: int) -> list[bytes]:
        """Return the whole batches between the offsets, if a kept batch begins at `offset`."""
        offsets = self._offsets
        first = bisect_left(offsets, offset)
        if first == len(offsets) or offsets[first] != offset:
            return []
        return self._batches[first : bisect_right(offsets, below, first + 1) - 1]

    def drop_below(self, offset: int) -> None:
        if self._batches:
            self._drop_oldest(bisect_left(self._offsets, offset, hi=len(self._batches)))

    def clear(self) -> None:
        self._drop_oldest(len(self._batches))

    def _drop_oldest(self, count: int) -> None:
        freed = sum(map(len, self._batches[:count])) + count * _OVERHEAD_BYTES
        del self._batches[:count], self._offsets[:count]
        self._bytes -= freed
        self._budget.free_bytes += freed
