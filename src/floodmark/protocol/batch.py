"""A v2 record batch as a whole: its header, its checksum, and what a producer may send.

     0  base offset        int64      27  base timestamp   int64
     8  length of the rest int32      35  max timestamp    int64
    12  leader epoch       int32      43  producer id      int64
    16  magic              int8       51  producer epoch   int16
    17  CRC-32C            uint32     53  base sequence    int32
    21  attributes         int16      57  record count     int32
    23  last offset delta  int32      61  records, compressed together or not at all

The checksum covers everything from the attributes on, so a leader can set the base offset and the
leader epoch without computing it again (KIP-98).

Each function whose name ends in `_in_python` has a twin in `_scan.c`, which must give the same
answer for any bytes. Callers use the name without that ending, which is the C twin if it was built.
"""

import struct

from fastcrc import crc32
from msgspec import Struct
from msgspec.structs import astuple

from floodmark.protocol.compression import (
    Allowance,
    Compression,
    append_in_pieces,
    compress,
    decompress,
)
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.java_compatibility import check_framing
from floodmark.protocol.scan import ANY_TIME, NO_TIMESTAMP, ScanError, scan

Bytes = bytes | bytearray | memoryview

HEADER_BYTES = 61
MAGIC = 2

_HEADER = struct.Struct(">qiibIhiqqqhii")
_UNCOVERED = struct.Struct(">qiibI")  # These are the header's two parts, as the checksum sees it.
_COVERED = struct.Struct(">hiqqqhii")
_START = struct.Struct(">qii")
_LENGTH = struct.Struct(">i")
_CRC = struct.Struct(">I")
_LENGTH_AT = 8
_LENGTH_END = 12
_MAGIC_AT = 16
_CRC_AT = 17
_CRC_END = 21

_COMPRESSION_BITS = 0x07
_LOG_APPEND_TIME_BIT = 0x08
TRANSACTIONAL_BIT = 0x10
CONTROL_BIT = 0x20

_SCAN_ERRORS = {
    ScanError.MALFORMED: "Record {index} of the batch is malformed.",
    ScanError.WRONG_OFFSET: "Record {index} of the batch must have the offset delta {index}.",
    ScanError.TOO_FEW: "The batch claims {count} records but holds {index}.",
    ScanError.TOO_MANY: "The batch goes on after the {count} records that it claims.",
}


class BatchHeader(Struct, gc=False):
    base_offset: int
    size: int  # This counts the whole batch, unlike the length on the wire.
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def last_offset(self) -> int:
        return self.base_offset + self.last_offset_delta

    @property
    def next_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1

    @property
    def compression(self) -> int:
        return self.attributes & _COMPRESSION_BITS

    @property
    def has_log_append_time(self) -> bool:
        """True if the batch's max timestamp replaces the timestamp of every record."""
        return bool(self.attributes & _LOG_APPEND_TIME_BIT)

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & TRANSACTIONAL_BIT)

    @property
    def is_control(self) -> bool:
        return bool(self.attributes & CONTROL_BIT)


class MissingKeyError(ApiError):
    """The batch is well formed, so its records can be read to find the others without a key."""

    def __init__(self, header: BatchHeader, index: int) -> None:
        super().__init__(
            ErrorCode.INVALID_RECORD,
            f"Record {index} of the batch has no key, which a compacted topic requires.",
        )
        self.header = header


def read_header_in_python(data: Bytes, position: int = 0, /) -> BatchHeader:
    """Read a header without checking it. The caller makes sure that `HEADER_BYTES` are there."""
    if not 0 <= position <= len(data) - HEADER_BYTES:
        raise ValueError(f"There is no whole batch header at byte {position}.")
    header = BatchHeader(*_HEADER.unpack_from(data, position))
    header.size += _LENGTH_END
    return header


def is_intact(batch: Bytes, header: BatchHeader) -> bool:
    return header.magic == MAGIC and header.size == len(batch) and header.crc == _checksum(batch)


def intact_headers_in_python(batches: Bytes, /) -> list[BatchHeader]:
    """Return the headers up to the first batch that is cut short, not v2 or fails its checksum."""
    rest, headers = memoryview(batches), []
    while len(rest) >= HEADER_BYTES:
        header = read_header_in_python(rest)
        if header.size < HEADER_BYTES or not is_intact(rest[: header.size], header):
            break
        headers.append(header)
        rest = rest[header.size :]
    return headers


def has_empty_batch(batches: Bytes) -> bool:
    """True if any of these whole, valid batches has no records. For speed, it reads only sizes."""
    position = 0
    while position < len(batches):
        size = _LENGTH_END + _LENGTH.unpack_from(batches, position + _LENGTH_AT)[0]
        if size <= HEADER_BYTES:
            return True
        position += size
    return False


def assign_offset(
    batch: bytearray | memoryview, header: BatchHeader, base_offset: int, leader_epoch: int
) -> None:
    """Write the base offset and the leader epoch into the batch and its header."""
    _START.pack_into(batch, 0, base_offset, header.size - _LENGTH_END, leader_epoch)
    header.base_offset = base_offset
    header.leader_epoch = leader_epoch


def write_header(batch: bytearray | memoryview, header: BatchHeader) -> None:
    """Write the header into the batch, and a new checksum into both."""
    base_offset, size, *rest = astuple(header)
    _HEADER.pack_into(batch, 0, base_offset, size - _LENGTH_END, *rest)
    header.crc = _checksum(batch)
    _CRC.pack_into(batch, _CRC_AT, header.crc)


def set_append_time(batch: memoryview, header: BatchHeader, time_ms: int) -> None:
    header.attributes |= _LOG_APPEND_TIME_BIT
    header.max_timestamp = time_ms
    write_header(batch, header)


def set_create_time(batch: memoryview, header: BatchHeader) -> None:
    header.attributes &= ~_LOG_APPEND_TIME_BIT
    write_header(batch, header)


def with_records(
    header: BatchHeader, records: Bytes, codec: int, level: int | None = None
) -> bytearray:
    """Build a batch from encoded, uncompressed records, and change `header` to match the batch."""
    batch = bytearray(HEADER_BYTES)
    append_in_pieces(batch, compress(codec, records, level) if codec else memoryview(records))
    header.size, header.attributes = len(batch), header.attributes & ~_COMPRESSION_BITS | codec
    write_header(batch, header)
    return batch


def gap_batch(span: BatchHeader) -> bytearray:
    """Build a batch with no records and no producer, and the offsets, epoch and time of `span`."""
    covered = _COVERED.pack(0, span.last_offset_delta, -1, span.max_timestamp, -1, -1, -1, 0)
    length, crc = HEADER_BYTES - _LENGTH_END, crc32.iscsi(covered)
    return bytearray(
        _UNCOVERED.pack(span.base_offset, length, span.leader_epoch, span.magic, crc) + covered
    )


def accept_header_in_python(batch: memoryview, max_bytes: int, /) -> BatchHeader | None:
    """Return the header if a producer may send it, and the checksum holds. No record is read."""
    try:
        return _checked_header(batch, max_bytes, allow_zstd=True)
    except ApiError:
        return None


def accept_batch_in_python(
    batch: memoryview, max_bytes: int, require_keys: bool, earliest: int, latest: int, /
) -> BatchHeader | None:
    """Return the header of a valid, uncompressed batch that may be appended as it is.

    None is no refusal: `validate_produced` then decompresses, corrects or refuses the batch.
    """
    header = accept_header_in_python(batch, max_bytes)
    if header is None or header.compression or header.has_log_append_time:
        return None
    error, _, max_timestamp, early = scan(
        batch[HEADER_BYTES:], header.record_count, header.base_timestamp, require_keys, earliest
    )
    is_timely = early == NO_TIMESTAMP and header.max_timestamp == max_timestamp <= latest
    return header if is_timely and not error else None


def validate_produced(
    batch: memoryview,
    *,
    max_bytes: int,
    require_keys: bool,
    allow_zstd: bool,
    earliest: int = ANY_TIME,
    allowance: Allowance | None = None,
) -> tuple[BatchHeader, memoryview, int]:
    """Check the records field of a Produce request, in Kafka's order and with its error codes.

    Return the header, the uncompressed records, and the first timestamp before `earliest` or -1.
    If the header's max timestamp is wrong, the batch is corrected in place.
    """
    header = accept_header(batch, max_bytes) if allow_zstd else None
    header = header or _checked_header(batch, max_bytes, allow_zstd=allow_zstd)
    records = batch[HEADER_BYTES:]
    if codec := header.compression:
        allowance = allowance or Allowance()
        records = decompress(codec, records, allowance)
        check_framing(codec, batch[HEADER_BYTES:], allowance)
    count, base_timestamp = header.record_count, header.base_timestamp
    error, index, max_timestamp, early = scan(
        records, count, base_timestamp, require_keys, earliest
    )
    if error == ScanError.MISSING_KEY:
        without_key = index
        error, index, _, _ = scan(records, count, base_timestamp, False)
        if not error:
            raise MissingKeyError(header, without_key)
    if error:
        raise _invalid(_SCAN_ERRORS[ScanError(error)].format(index=index, count=count))
    # Sarama has sent -1 as the max timestamp, on which retention and lookups by time rely.
    if header.max_timestamp != max_timestamp:
        header.max_timestamp = max_timestamp
        write_header(batch, header)
    return header, records, early


def _checked_header(batch: memoryview, max_bytes: int, *, allow_zstd: bool) -> BatchHeader:
    header = _sole_header(batch)
    if header.compression == Compression.ZSTD and not allow_zstd:
        raise ApiError(
            ErrorCode.UNSUPPORTED_COMPRESSION_TYPE, "zstd needs Produce version 7 or later."
        )
    if header.base_offset != 0:
        raise _invalid(f"A produced batch must have the base offset 0, not {header.base_offset}.")
    if header.size > max_bytes:
        raise ApiError(
            ErrorCode.MESSAGE_TOO_LARGE,
            f"The batch has {header.size} bytes, but max.message.bytes is {max_bytes}.",
        )
    if header.crc != _checksum(batch):
        raise ApiError(ErrorCode.CORRUPT_MESSAGE, "The batch does not match its checksum.")
    _check_header_fields(header)
    return header


def _sole_header(batch: memoryview) -> BatchHeader:
    """Return the header, or raise unless these bytes are exactly one v2 batch."""
    if len(batch) >= HEADER_BYTES:
        header = read_header(batch)
        if header.magic == MAGIC and header.size == len(batch):
            return header
    if len(batch) <= _MAGIC_AT:
        raise _invalid(f"{len(batch)} bytes are too few for a record batch.")
    size = _LENGTH_END + int.from_bytes(batch[_LENGTH_AT:_LENGTH_END], signed=True)
    magic = batch[_MAGIC_AT]
    if magic < MAGIC:
        raise _invalid(f"Message format v{magic} is not supported. Use a client for Kafka 0.11+.")
    if magic > MAGIC:
        raise ApiError(ErrorCode.CORRUPT_MESSAGE, f"There is no message format v{magic}.")
    if size < HEADER_BYTES:
        raise ApiError(ErrorCode.CORRUPT_MESSAGE, f"No batch is as small as {size} bytes.")
    raise _invalid(
        f"A partition's records must be exactly one batch, but the first has {size} bytes "
        f"and {len(batch)} were sent."
    )


def _check_header_fields(header: BatchHeader) -> None:
    if header.record_count <= 0:
        raise _invalid(f"A batch needs a record, but this one claims {header.record_count}.")
    if header.last_offset_delta != header.record_count - 1:
        raise _invalid(
            f"The batch claims {header.record_count} records "
            f"but {header.last_offset_delta + 1} offsets."
        )
    if header.is_control:
        raise _invalid("Only a broker may write a control batch.")
    if header.is_transactional and header.producer_id < 0:
        raise _invalid("A transactional batch needs a producer id.")
    if header.producer_id >= 0 and header.base_sequence < 0:
        raise _invalid(f"The batch has the producer id {header.producer_id} but no sequence.")


def _checksum(batch: Bytes) -> int:
    return crc32.iscsi(memoryview(batch)[_CRC_END:])


def _invalid(message: str) -> ApiError:
    return ApiError(ErrorCode.INVALID_RECORD, message)


try:
    from floodmark.protocol._scan import accept_batch as accept_batch
    from floodmark.protocol._scan import accept_header as accept_header
    from floodmark.protocol._scan import bind
    from floodmark.protocol._scan import intact_headers as intact_headers
    from floodmark.protocol._scan import read_header as read_header
except ImportError:
    accept_batch, accept_header = accept_batch_in_python, accept_header_in_python
    intact_headers, read_header = intact_headers_in_python, read_header_in_python
else:
    bind(BatchHeader, crc32.iscsi)
