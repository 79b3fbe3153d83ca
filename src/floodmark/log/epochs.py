"""Where each leader epoch starts in a log. Derived from the batches alone."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

NO_EPOCH = -1


class LeaderEpochCache:
    def __init__(self, starts: list[tuple[int, int]]) -> None:
        self.starts = starts  # (epoch, first offset), both rising.
        self.last_epoch = starts[-1][0] if starts else NO_EPOCH

    def note(self, epoch: int, offset: int) -> None:
        if epoch > self.last_epoch:
            self.starts.append((epoch, offset))
            self.last_epoch = epoch

    def end_of(self, epoch: int, log_end: int) -> tuple[int, int]:
        """The greatest epoch here that is not above the given one, and the offset after it.

        If every epoch here is above it, the given epoch ends where the log starts.
        """
        after = bisect_right(self.starts, epoch, key=itemgetter(0))
        end = self.starts[after][1] if after < len(self.starts) else log_end
        return (self.starts[after - 1][0] if after else epoch), end

    def epoch_at(self, offset: int) -> int:
        after = bisect_right(self.starts, offset, key=itemgetter(1))
        return self.starts[after - 1][0] if after else NO_EPOCH

    def stretches(self, first: int, log_end: int) -> Iterator[tuple[int, int, int]]:
        """Each epoch from the first offset on, with where it starts and ends."""
        for epoch, start in self.starts:
            if (end := self.end_of(epoch, log_end)[1]) > first:
                yield epoch, max(start, first), end

    def newest_ends(self, count: int, log_end: int) -> tuple[tuple[int, int], ...]:
        return tuple(self.end_of(epoch, log_end) for epoch, _ in self.starts[-count:])
