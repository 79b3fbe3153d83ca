"""The bound on how many segment files a broker keeps open, over all its logs."""

from collections import OrderedDict
from typing import Protocol


class Evictable(Protocol):
    was_used: bool  # Since its file was opened, or last spared.

    def close_file(self) -> None: ...


class OpenSegments:
    """Closes the files of segments that have not been used lately. Use it only on the event loop.

    A read or an append only sets a flag, so a broker that stays within the bound pays nothing else.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._segments: OrderedDict[Evictable, None] = OrderedDict()

    def make_room(self) -> None:
        while len(self._segments) >= self._limit:
            oldest = next(iter(self._segments))
            if oldest.was_used:
                oldest.was_used = False
                self._segments.move_to_end(oldest)
            else:
                oldest.close_file()

    def add(self, segment: Evictable) -> None:
        self._segments[segment] = None

    def discard(self, segment: Evictable) -> None:
        self._segments.pop(segment, None)
