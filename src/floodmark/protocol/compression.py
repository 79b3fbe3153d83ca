"""The four codecs that may wrap the records of a batch."""

from collections.abc import Iterator
from enum import IntEnum

from floodmark.protocol.errors import ApiError, ErrorCode

# A megabyte of zstd can hold many gigabytes of zeros.
MAX_DECOMPRESSED_BYTES = 128 * 1024 * 1024
# Naming the bad records of a refused batch is a loop in Python, and each name enlarges the reply.
MAX_RECORDS_EXAMINED = 50_000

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


class Allowance:
    """The bytes that one request may still decompress, and the records that it may still name."""

    __slots__ = ("is_reduced", "records_to_examine", "remaining")

    def __init__(self, *, is_reduced: bool = False) -> None:
        self.is_reduced = is_reduced
        self.remaining = MAX_DECOMPRESSED_BYTES // (4 if is_reduced else 1)
        self.records_to_examine = MAX_RECORDS_EXAMINED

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
            # Java reads only frames of independent blocks.
            compressor = cramjam.lz4.Compressor(level=level, block_linked=False)
            compressor.compress(bytes(data))
            return memoryview(compressor.finish())
        case Compression.ZSTD:
            return memoryview(cramjam.zstd.compress(data, level=level))


def decompress(codec: int, data: memoryview, allowance: Allowance | None = None) -> memoryview:
    if not codec:
        return data
    allowance = allowance or Allowance()
    limit, allowance.remaining = allowance.remaining, 0  # A failure may have cost the whole limit.
    plain = _decompress(codec, data, limit, allowance)
    allowance.remaining = limit - len(plain)
    return plain


def _decompress(codec: int, data: memoryview, limit: int, allowance: Allowance) -> memoryview:
    import cramjam  # Only brokers that meet a compressed batch pay for loading it.

    try:
        match codec:
            case Compression.GZIP:
                return memoryview(cramjam.gzip.decompress(data, max_output_size=limit))
            case Compression.SNAPPY:
                plain = bytearray()
                for block in _snappy_blocks(data):
                    room = limit - len(plain)
                    plain += cramjam.snappy.decompress_raw(block, max_output_size=room)
                return memoryview(plain)
            case Compression.LZ4:
                return memoryview(cramjam.lz4.decompress(data, max_output_size=limit))
            case Compression.ZSTD:
                return memoryview(cramjam.zstd.decompress(data, max_output_size=limit))
    except cramjam.OutputLimitExceededError:
        raise allowance.refusal() from None
    except (cramjam.DecompressionError, ValueError) as error:
        raise ApiError(
            ErrorCode.INVALID_RECORD,
            f"The records are not valid {Compression(codec).name.lower()}: {error}",
        ) from None
    raise ApiError(ErrorCode.INVALID_RECORD, f"There is no compression codec {codec}.")


def _snappy_blocks(data: memoryview) -> Iterator[memoryview]:
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield data
        return
    position = _XERIAL_HEADER_BYTES
    while position < len(data):
        start = position + _XERIAL_SIZE_BYTES
        position = start + int.from_bytes(data[position:start])
        if position > len(data):
            raise ValueError("a block is cut short")
        yield data[start:position]
