"""The one loop over a produced batch's records: in C if that was built, otherwise in Python.

A record is, with every number a zigzag varint and -1 as the length of a null:

    length, one byte of attributes, timestamp delta (64 bits), offset delta,
    key length, key, value length, value, header count,
    and for each header: key length (never null), key, value length, value

`_scan.c` and `scan_in_python` must give the same answer for any bytes.
"""

from enum import IntEnum

from floodmark.protocol.varint import read_signed

NO_TIMESTAMP = -1
ANY_TIME = -(2**63)  # No timestamp is earlier.


class ScanError(IntEnum):
    NONE = 0
    MALFORMED = 1
    WRONG_OFFSET = 2
    MISSING_KEY = 3
    TOO_FEW = 4
    TOO_MANY = 5


def wrap_int64(value: int) -> int:
    """Overflow as Java does, so that every timestamp fits back into a header."""
    return (value + 2**63) % 2**64 - 2**63


def scan_in_python(
    data: memoryview,
    count: int,
    base_timestamp: int,
    require_keys: bool,
    earliest: int = ANY_TIME,
    /,
) -> tuple[int, int, int, int]:
    """Return the first error, the count of records before it, and two of their timestamps.

    These are the max timestamp, and the first that lies before `earliest`. Either may be -1.
    """
    position = 0
    max_timestamp = early = NO_TIMESTAMP
    for index in range(count):
        if position == len(data):
            return ScanError.TOO_FEW, index, max_timestamp, early
        try:
            length, position = read_signed(data, position)
            end = position + length
            timestamp_delta, position = read_signed(data, position + 1, 64)
            offset_delta, position = read_signed(data, position)
            key_length, position = read_signed(data, position)
            value_length, position = read_signed(data, position + max(key_length, 0))
            header_count, position = read_signed(data, position + max(value_length, 0))
            if header_count:
                position = _skip_headers(data, position, header_count)
        except (IndexError, ValueError):
            return ScanError.MALFORMED, index, max_timestamp, early
        if position != end or end > len(data) or key_length < -1 or value_length < -1:
            return ScanError.MALFORMED, index, max_timestamp, early
        if offset_delta != index:
            return ScanError.WRONG_OFFSET, index, max_timestamp, early
        if require_keys and key_length < 0:
            return ScanError.MISSING_KEY, index, max_timestamp, early
        timestamp = wrap_int64(base_timestamp + timestamp_delta)
        max_timestamp = max(max_timestamp, timestamp)
        if timestamp < earliest and early == NO_TIMESTAMP:
            early = timestamp
    error = ScanError.NONE if position == len(data) else ScanError.TOO_MANY
    return error, max(count, 0), max_timestamp, early


def _skip_headers(data: memoryview, position: int, count: int) -> int:
    if count < 0:
        raise ValueError("negative header count")
    for _ in range(count):
        key_length, position = read_signed(data, position)
        if key_length < 0:
            raise ValueError("null header key")
        value_length, position = read_signed(data, position + key_length)
        if value_length < -1:
            raise ValueError("negative length")
        position += max(value_length, 0)
    return position


try:
    from floodmark.protocol._scan import scan as scan
except ImportError:
    scan = scan_in_python

NATIVE = scan is not scan_in_python
