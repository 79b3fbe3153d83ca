"""The first offset of each leader epoch in a log (KIP-101), derived from the batches alone.

One leader writes each epoch, so two logs that have the same epoch at an offset are equal up to that
offset. A follower finds where to truncate by comparing where an epoch ends in both logs.
"""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

NO_EPOCH = -1


class LeaderEpochCache:
    def __init__(self, starts: list[tuple[int, int]]) -> None:
        self.starts = starts  # Each is (epoch, first offset), and both values rise.
        self.last_epoch = starts[-1][0] if starts else NO_EPOCH

    def assign(self, epoch: int, offset: int) -> None:
        if epoch > self.last_epoch:
            self.starts.append((epoch, offset))
            self.last_epoch = epoch

    def end_offset_for(self, epoch: int, log_end: int) -> tuple[int, int]:
        """Return the log's greatest epoch that is not above `epoch`, and its end offset.

        The answer names its epoch because this log may lack the one asked for, and the follower may
        then have to truncate further (KIP-279). If the log has only later epochs, `epoch` ends
        where the first of them starts.
        """
        if epoch == self.last_epoch:
            return epoch, log_end
        after = bisect_right(self.starts, epoch, key=itemgetter(0))
        end = self.starts[after][1] if after < len(self.starts) else log_end
        return (self.starts[after - 1][0] if after else epoch), end

    def epoch_at(self, offset: int) -> int:
        if self.starts and offset >= self.starts[-1][1]:
            return self.starts[-1][0]
        after = bisect_right(self.starts, offset, key=itemgetter(1))
        return self.starts[after - 1][0] if after else NO_EPOCH

    def ranges(self, first: int, log_end: int) -> Iterator[tuple[int, int, int]]:
        """Yield (epoch, start offset, end offset) for the records from offset `first` on."""
        for epoch, start in self.starts:
            if (end := self.end_offset_for(epoch, log_end)[1]) > first:
                yield epoch, max(start, first), end

    def newest_end_offsets(self, count: int, log_end: int) -> tuple[tuple[int, int], ...]:
        return tuple(self.end_offset_for(epoch, log_end) for epoch, _ in self.starts[-count:])
