"""The bound on how many segment files a broker keeps open, over all its logs."""

from collections import OrderedDict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from floodmark.log.segment import Segment


class OpenSegments:
    """Closes the files of segments that have not been used lately. Use it only on the event loop.

    This is the CLOCK algorithm: a read or an append only sets a flag, so using a file stays cheap.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._segments: OrderedDict[Segment, None] = OrderedDict()

    def make_room(self) -> None:
        while len(self._segments) >= self._limit:
            oldest = next(iter(self._segments))
            if oldest.was_used:
                oldest.was_used = False
                self._segments.move_to_end(oldest)
            else:
                oldest.close_file()

    def add(self, segment: "Segment") -> None:
        self._segments[segment] = None

    def discard(self, segment: "Segment") -> None:
        self._segments.pop(segment, None)
