"""Which transactions in a log are open, and which were aborted. Derived from the batches alone."""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from floodmark.protocol.batch import BatchHeader

_BY_MARKER = attrgetter("marker_offset")


class Ended(msgspec.Struct, frozen=True, array_like=True, gc=False):
    producer_id: int
    first_offset: int
    marker_offset: int
    open_from: int  # No transaction that ends later begins below it.


class Transactions(msgspec.Struct):
    open: dict[int, int] = {}  # First offsets by producer id, lowest first.
    unsettled: list[Ended] = []  # Those whose markers are not yet known to be committed.
    aborted: list[Ended] = []

    def copy(self) -> "Transactions":
        return Transactions(dict(self.open), list(self.unsettled), list(self.aborted))

    def note_data(self, header: BatchHeader) -> None:
        self.open.setdefault(header.producer_id, header.base_offset)

    def note_marker(self, header: BatchHeader, *, commit: bool) -> None:
        first = self.open.pop(header.producer_id, None)
        if first is not None:
            open_from = next(iter(self.open.values()), header.next_offset)
            self.unsettled.append(
                ended := Ended(header.producer_id, first, header.base_offset, open_from)
            )
            if not commit:
                self.aborted.append(ended)

    def stable_below(self, high_watermark: int) -> int:
        """Where the first transaction begins whose outcome could still be either."""
        stable = min(high_watermark, next(iter(self.open.values()), high_watermark))
        if self.unsettled:
            # A marker above the high watermark can be cut, and the other outcome take its place.
            del self.unsettled[: bisect_left(self.unsettled, high_watermark, key=_BY_MARKER)]
            stable = min([stable, *(each.first_offset for each in self.unsettled)])
        return stable

    def aborted_within(self, first_offset: int, end_offset: int) -> Iterator[Ended]:
        start = bisect_left(self.aborted, first_offset, key=_BY_MARKER)
        for each in map(self.aborted.__getitem__, range(start, len(self.aborted))):
            if each.first_offset < end_offset:
                yield each
            if each.open_from >= end_offset:
                return

    def is_aborted(self, header: BatchHeader) -> bool:
        if not header.is_transactional or header.is_control:
            return False
        within = self.aborted_within(header.base_offset, header.next_offset)
        return any(each.producer_id == header.producer_id for each in within)

    def forget_below(self, offset: int) -> None:
        del self.aborted[: bisect_left(self.aborted, offset, key=_BY_MARKER)]

    def forget_markers(self, offsets: frozenset[int]) -> None:
        """A reader that is told of an abort but never meets its marker would skip too much."""
        if offsets:
            self.aborted = [each for each in self.aborted if each.marker_offset not in offsets]
