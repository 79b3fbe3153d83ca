"""The four codecs that may wrap the records of a batch.

Nothing here holds the GIL for long, so a worker thread can do it while the event loop runs.
"""

from collections.abc import Iterator
from enum import IntEnum
from math import inf

from floodmark.protocol.errors import ApiError, ErrorCode

# A megabyte of zstd can hold many gigabytes of zeros.
MAX_DECOMPRESSED_BYTES = 128 * 1024 * 1024
# Naming the bad records of a refused batch is a loop in Python, and each name enlarges the reply.
MAX_RECORDS_EXAMINED = 50_000
# Copying or searching bytes holds the GIL, so it is done in pieces of this size.
PIECE_BYTES = 1024 * 1024

# One read from a socket can bring hundreds of small requests. So on the event loop, a batch may
# decompress only to this size plus this multiple of its own.
_LOOP_DECOMPRESSED_BYTES = 64 * 1024
_LOOP_DECOMPRESSED_RATIO = 32
_MAX_LOOP_DECOMPRESSED_BYTES = 8 * 1024 * 1024
# A compressed byte can cost as much as this many plain ones, since every few may start a block.
_COMPRESSED_BYTE_COST = 32
# A block of lz4 or snappy needs no tables, so only our own loop over the blocks makes it costly.
_TABLELESS_BYTE_COST = 2
_BLOCK_COST = 1024

# This starts a frame of independent blocks of 64 KiB, without checksums. Java writes the same.
_LZ4_FRAME_HEADER = b"\x04\x22\x4d\x18\x60\x40\x82"
_LZ4_BLOCK_BYTES = 64 * 1024
LZ4_UNCOMPRESSED_BLOCK = 1 << 31

# Java and kafka-python frame snappy as the xerial library does: this magic and two version
# numbers, then blocks behind their sizes. librdkafka sends one bare block.
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_XERIAL_SIZE_BYTES = 4


class Compression(IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


class TooCostlyError(Exception):
    """The work would hold the event loop for too long, so it must start again in a worker."""


class Allowance:
    """The bytes that one request may still decompress, and the records that it may still name.

    It also adds up the cost of the work. The unit is what a plain byte costs to check and append.
    """

    __slots__ = ("cost", "is_reduced", "max_step_cost", "records_to_examine", "remaining")

    def __init__(self, *, is_reduced: bool = False, max_step_cost: float = inf) -> None:
        self.is_reduced = is_reduced
        self.remaining = MAX_DECOMPRESSED_BYTES // (4 if is_reduced else 1)
        self.records_to_examine = MAX_RECORDS_EXAMINED
        self.max_step_cost = max_step_cost  # This is finite only on the event loop.
        self.cost = 0

    def spend(self, cost: int) -> None:
        """Call this before a step of the work."""
        if cost > self.max_step_cost:
            raise TooCostlyError
        self.cost += cost

    def spend_on_block(self, count: int) -> None:
        """Call this before each block of a batch. All its blocks together are one step."""
        if count * _BLOCK_COST > self.max_step_cost:
            raise TooCostlyError
        self.cost += _BLOCK_COST

    def refusal(self) -> ApiError:
        if self.is_reduced:  # The broker is short of memory, so give an error that clients retry.
            return ApiError(ErrorCode.REQUEST_TIMED_OUT, "Too little memory to decompress it now.")
        return ApiError(
            ErrorCode.MESSAGE_TOO_LARGE,
            f"The request decompresses to more than {MAX_DECOMPRESSED_BYTES} bytes. Send less.",
        )


def compress(
    codec: int, data: bytes | bytearray | memoryview, level: int | None = None
) -> memoryview:
    import cramjam

    match Compression(codec):
        case Compression.NONE:
            return memoryview(data)
        case Compression.GZIP:
            return memoryview(cramjam.gzip.compress(data, level=None if level == -1 else level))
        case Compression.SNAPPY:
            return memoryview(cramjam.snappy.compress_raw(data))
        case Compression.LZ4:
            return _compress_lz4(memoryview(data), level)
        case Compression.ZSTD:
            return memoryview(cramjam.zstd.compress(data, level=level))


def _compress_lz4(data: memoryview, level: int | None) -> memoryview:
    """cramjam's own frames either link their blocks, which Java cannot read, or hold the GIL."""
    import cramjam

    frame = bytearray(_LZ4_FRAME_HEADER)
    for start in range(0, len(data), _LZ4_BLOCK_BYTES):
        plain = data[start : start + _LZ4_BLOCK_BYTES]
        block = cramjam.lz4.compress_block(
            plain,
            mode="default" if level == 1 else "high_compression",
            compression=level,
            store_size=False,
        )
        if len(block) < len(plain):
            frame += len(block).to_bytes(4, "little") + memoryview(block)
        else:
            frame += (len(plain) | LZ4_UNCOMPRESSED_BLOCK).to_bytes(4, "little") + plain
    frame += bytes(4)
    return memoryview(frame)


def append_in_pieces(target: bytearray, data: memoryview) -> None:
    for start in range(0, len(data), PIECE_BYTES):
        target += data[start : start + PIECE_BYTES]


def decompress(codec: int, data: memoryview, allowance: Allowance | None = None) -> memoryview:
    if not codec:
        return data
    allowance = allowance or Allowance()
    is_tableless = codec in (Compression.LZ4, Compression.SNAPPY)
    allowance.spend(len(data) * (_TABLELESS_BYTE_COST if is_tableless else _COMPRESSED_BYTE_COST))
    limit = remaining = allowance.remaining
    if allowance.max_step_cost < inf:
        in_proportion = _LOOP_DECOMPRESSED_BYTES + _LOOP_DECOMPRESSED_RATIO * len(data)
        limit = min(limit, in_proportion, _MAX_LOOP_DECOMPRESSED_BYTES)
    allowance.remaining = 0  # A failure may have cost the whole limit.
    plain = _decompress(codec, data, limit, allowance)
    if plain is None:
        raise TooCostlyError if limit < remaining else allowance.refusal()
    allowance.remaining = remaining - len(plain)
    allowance.cost += len(plain)
    return plain


def _decompress(
    codec: int, data: memoryview, limit: int, allowance: Allowance
) -> memoryview | None:
    """Return None if there are more than `limit` bytes."""
    import cramjam  # Only brokers that meet a compressed batch pay for loading it.

    try:
        match codec:
            case Compression.GZIP:
                return memoryview(cramjam.gzip.decompress(data, max_output_size=limit))
            case Compression.SNAPPY if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
                return memoryview(cramjam.snappy.decompress_raw(data, max_output_size=limit))
            case Compression.SNAPPY:
                plain = bytearray()
                for count, block in enumerate(_xerial_blocks(data), 1):
                    allowance.spend_on_block(count)
                    part = cramjam.snappy.decompress_raw(block, max_output_size=limit - len(plain))
                    append_in_pieces(plain, memoryview(part))
                return memoryview(plain)
            case Compression.LZ4:
                return memoryview(cramjam.lz4.decompress(data, max_output_size=limit))
            case Compression.ZSTD:
                return memoryview(cramjam.zstd.decompress(data, max_output_size=limit))
    except cramjam.OutputLimitExceededError:
        return None
    except (cramjam.DecompressionError, ValueError) as error:
        raise ApiError(
            ErrorCode.INVALID_RECORD,
            f"The records are not valid {Compression(codec).name.lower()}: {error}",
        ) from None
    raise ApiError(ErrorCode.INVALID_RECORD, f"There is no compression codec {codec}.")


def _xerial_blocks(data: memoryview) -> Iterator[memoryview]:
    position = _XERIAL_HEADER_BYTES
    while position < len(data):
        start = position + _XERIAL_SIZE_BYTES
        position = start + int.from_bytes(data[position:start])
        if position > len(data):
            raise ValueError("a block is cut short")
        yield data[start:position]
