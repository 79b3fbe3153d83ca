"""Which transactions in a log are open, and which were aborted, derived from the batches alone.

A `read_committed` consumer reads up to the last stable offset, and is told which transactions in
that range were aborted, so that it can skip their records (KIP-98).
"""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter

import msgspec

from floodmark.protocol.batch import BatchHeader

_BY_MARKER = attrgetter("marker_offset")


class CompletedTxn(msgspec.Struct, frozen=True, array_like=True, gc=False):
    producer_id: int
    first_offset: int
    marker_offset: int
    last_stable_offset: int  # No transaction that ends later begins below this offset.


class TransactionIndex(msgspec.Struct):
    open: dict[int, int] = {}  # This maps producer ids to first offsets, lowest offset first.
    # These have ended, but their markers are not yet known to be below the high watermark.
    unreplicated: list[CompletedTxn] = msgspec.field(default_factory=list, name="unsettled")
    aborted: list[CompletedTxn] = []

    def copy(self) -> "TransactionIndex":
        return TransactionIndex(dict(self.open), list(self.unreplicated), list(self.aborted))

    def begin_transaction(self, header: BatchHeader) -> None:
        self.open.setdefault(header.producer_id, header.base_offset)

    def end_transaction(self, header: BatchHeader, *, commit: bool) -> None:
        first = self.open.pop(header.producer_id, None)
        if first is not None:
            last_stable_offset = next(iter(self.open.values()), header.next_offset)
            ended = CompletedTxn(header.producer_id, first, header.base_offset, last_stable_offset)
            self.unreplicated.append(ended)
            if not commit:
                self.aborted.append(ended)

    def first_unstable_offset(self, high_watermark: int) -> int:
        """Return where the first undecided transaction begins, at most the high watermark."""
        stable = min(high_watermark, next(iter(self.open.values()), high_watermark))
        if self.unreplicated:
            # A marker above the high watermark can be truncated, and replaced by the other outcome.
            del self.unreplicated[: bisect_left(self.unreplicated, high_watermark, key=_BY_MARKER)]
            stable = min([stable, *(each.first_offset for each in self.unreplicated)])
        return stable

    def aborted_within(self, first_offset: int, end_offset: int) -> Iterator[CompletedTxn]:
        start = bisect_left(self.aborted, first_offset, key=_BY_MARKER)
        for each in map(self.aborted.__getitem__, range(start, len(self.aborted))):
            if each.first_offset < end_offset:
                yield each
            if each.last_stable_offset >= end_offset:
                return

    def is_aborted(self, header: BatchHeader) -> bool:
        if not header.is_transactional or header.is_control:
            return False
        within = self.aborted_within(header.base_offset, header.next_offset)
        return any(each.producer_id == header.producer_id for each in within)

    def forget_below(self, offset: int) -> None:
        del self.aborted[: bisect_left(self.aborted, offset, key=_BY_MARKER)]

    def forget_markers(self, offsets: frozenset[int]) -> None:
        """Forget removed markers, since a consumer skips an aborted producer until its marker."""
        if offsets:
            self.aborted = [each for each in self.aborted if each.marker_offset not in offsets]
