"""Passing over stored batches by their headers alone. `_skip.c` does the same, much faster."""

import struct

from floodmark.protocol.batch import HEADER_BYTES

NO_LIMIT = 2**63 - 1

# These are the base offset, length, last offset delta, max timestamp and record count.
_FIELDS = struct.Struct(">qi11xi8xq14xi")
_LENGTH_END = 12


def skip_in_python(
    data: bytes, offset: int, room: int, below_offset: int, below_time: int, counts_empty: bool, /
) -> tuple[int, int, int, int]:
    """Pass over the batches whose headers are in `data`, the first of which begins at `offset`.

    This stops before a batch that reaches `below_offset` or `below_time`, that does not continue
    the offsets, or that ends beyond `room` bytes. It returns the bytes passed, the next offset, the
    greatest timestamp passed, and the last offset of the first batch with that timestamp. The last
    two start at -1, and take in batches without records only with `counts_empty`.
    """
    at, max_time, max_time_offset = 0, -1, -1
    while at + HEADER_BYTES <= len(data) and 0 <= offset < below_offset:
        base_offset, length, delta, time, count = _FIELDS.unpack_from(data, at)
        size = _LENGTH_END + length
        if base_offset != offset or not HEADER_BYTES <= size <= room - at:
            break
        if not 0 <= delta < below_offset - offset or time >= below_time:
            break
        if time > max_time and (counts_empty or count):
            max_time, max_time_offset = time, offset + delta
        at, offset = at + size, offset + delta + 1
    return at, offset, max_time, max_time_offset


try:
    from floodmark.log._skip import skip_batches as skip_batches
except ImportError:
    skip_batches = skip_in_python
