"""The sparse offset and time indexes of one segment, in Kafka's layouts.

`.index` holds (last offset of a batch: int32, its position: int32), and `.timeindex` holds
(greatest timestamp so far: int64, last offset of the batch with it: int32). Both are big-endian,
with offsets relative to the segment. They are never fsynced: a checkpoint holds their checksum, and
files that fail it are rebuilt.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right

_OFFSET_ENTRY = struct.Struct(">ii")
_TIME_ENTRY = struct.Struct(">qi")


class SegmentIndex:
    def __init__(self) -> None:
        self._offsets = array("i")
        self._positions = array("i")
        self._times = array("q")
        self._time_offsets = array("i")
        self.last_position = 0

    def add(self, offset: int, position: int, max_time: int, max_time_offset: int) -> None:
        self._offsets.append(offset)
        self._positions.append(position)
        self.last_position = position
        if max_time > (self._times[-1] if self._times else -1):
            self._times.append(max_time)
            self._time_offsets.append(max_time_offset)

    def position_before_offset(self, offset: int) -> int:
        """Return the position from which to scan for the batch that holds the offset."""
        after = bisect_right(self._offsets, offset)
        return self._positions[after - 1] if after else 0

    def offset_at(self, position: int) -> int:
        """Return the last offset of the batch at the position, which must have an entry."""
        return self._offsets[bisect_left(self._positions, position)]

    def position_before(self, position: int) -> int:
        after = bisect_right(self._positions, position)
        return self._positions[after - 1] if after else 0

    def position_before_time(self, timestamp: int) -> int:
        after = bisect_left(self._times, timestamp)
        return self.position_before_offset(self._time_offsets[after - 1]) if after else 0

    def time_before_offset(self, offset: int) -> tuple[int, int]:
        """Return a timestamp from below the offset, and where to scan from for greater ones."""
        after = bisect_left(self._time_offsets, offset)
        if not after:
            return -1, 0
        return self._times[after - 1], self.position_before_offset(self._time_offsets[after - 1])

    def lengths(self) -> tuple[int, int]:
        return len(self._offsets), len(self._times)

    def encode(self, lengths: tuple[int, int]) -> tuple[bytes, bytes]:
        """Encode the first `lengths` entries. A worker may do this, as entries are only added."""
        offsets, times = lengths
        return (
            b"".join(map(_OFFSET_ENTRY.pack, self._offsets[:offsets], self._positions[:offsets])),
            b"".join(map(_TIME_ENTRY.pack, self._times[:times], self._time_offsets[:times])),
        )

    @classmethod
    def decode(cls, offset_file: bytes, time_file: bytes) -> "SegmentIndex":
        index = cls()
        for offset, position in _OFFSET_ENTRY.iter_unpack(offset_file):
            index._offsets.append(offset)
            index._positions.append(position)
            index.last_position = position
        for timestamp, offset in _TIME_ENTRY.iter_unpack(time_file):
            index._times.append(timestamp)
            index._time_offsets.append(offset)
        return index
