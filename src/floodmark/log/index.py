"""The sparse offset and time indexes of one segment, in Kafka's layouts.

`.index` holds (last offset of a batch: int32, its position: int32), and `.timeindex` holds
(greatest timestamp so far: int64, last offset of the batch with it: int32). Both are big-endian,
with offsets relative to the segment. They are never fsynced: a checkpoint holds their checksum, and
files that fail it are rebuilt.
"""

import sys
from array import array
from bisect import bisect_left, bisect_right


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

    def offset_before_time(self, timestamp: int) -> int:
        """Return an offset below which every batch is earlier than the timestamp."""
        after = bisect_left(self._times, timestamp)
        return self._time_offsets[after - 1] if after else 0

    def time_before_offset(self, offset: int) -> tuple[int, int]:
        """Return a timestamp from below the offset, and the offset up to which none is greater."""
        after = bisect_left(self._time_offsets, offset)
        return (self._times[after - 1], self._time_offsets[after - 1]) if after else (-1, -1)

    def lengths(self) -> tuple[int, int]:
        return len(self._offsets), len(self._times)

    def encode(self, lengths: tuple[int, int]) -> tuple[bytes, bytes]:
        """Encode the first `lengths` entries. A worker may do this, as entries are only added."""
        offsets, times = lengths
        offset_columns = _to_words(self._offsets[:offsets]), _to_words(self._positions[:offsets])
        halves = _to_words(self._times[:times])
        time_columns = halves[0::2], halves[1::2], _to_words(self._time_offsets[:times])
        return _join_columns(*offset_columns), _join_columns(*time_columns)

    @classmethod
    def decode(cls, offset_file: bytes, time_file: bytes) -> "SegmentIndex":
        index, offset_words, time_words = cls(), array("i", offset_file), array("i", time_file)
        index._offsets = _from_big_endian("i", offset_words[0::2].tobytes())
        index._positions = _from_big_endian("i", offset_words[1::2].tobytes())
        index._times = _from_big_endian("q", _join_columns(time_words[0::3], time_words[1::3]))
        index._time_offsets = _from_big_endian("i", time_words[2::3].tobytes())
        index.last_position = index._positions[-1] if index._positions else 0
        return index


# An index can have millions of entries. So a file is handled as a table of four-byte words, whose
# columns are sliced out and put in without a loop in Python.


def _join_columns(*columns: "array[int]") -> bytes:
    table = columns[0] * len(columns)
    for number, column in enumerate(columns):
        table[number :: len(columns)] = column
    return table.tobytes()


def _to_words(numbers: "array[int]") -> "array[int]":
    """Return the words of the numbers' big-endian form. This spoils `numbers`."""
    if sys.byteorder == "little":
        numbers.byteswap()
    return array("i", numbers.tobytes())


def _from_big_endian(code: str, data: bytes) -> "array[int]":
    numbers = array(code, data)
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers
