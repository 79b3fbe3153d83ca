"""Refuses compressed data that the codecs' libraries can read, but Kafka's Java client cannot.

One such batch in a log would stop every Java consumer at its offset. Only produced batches are
checked, so that a batch which an earlier release stored can still be compacted and searched.
"""

import zlib

from floodmark.protocol.compression import (
    LZ4_UNCOMPRESSED_BLOCK,
    PIECE_BYTES,
    Allowance,
    Compression,
)
from floodmark.protocol.errors import ApiError, ErrorCode

# Java recurses once for each empty member, and thousands of them overflow its stack.
MAX_GZIP_MEMBERS = 100

_GZIP_MAGIC = b"\x1f\x8b\x08"
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS
_GZIP_INPUT_BYTES = 4096  # This decompresses to 4 MiB at most.

_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_LZ4_SHORTEST_HEADER = 7
_LZ4_INDEPENDENT_BLOCKS = 0x20
_LZ4_BLOCK_CHECKSUMS = 0x10
_LZ4_CONTENT_SIZE = 0x08
_LZ4_CONTENT_CHECKSUM = 0x04
_LZ4_DICTIONARY = 0x01
# A block is empty if it is compressed and has one byte, or is uncompressed and has none.
_LZ4_EMPTY_BLOCKS = (1, LZ4_UNCOMPRESSED_BLOCK)


def check_framing(codec: int, data: memoryview, allowance: Allowance) -> None:
    """Check data that has decompressed without an error. Java reads all snappy and zstd."""
    if codec == Compression.LZ4:
        problem = _lz4_problem(data, allowance)
    elif codec == Compression.GZIP:
        problem = _gzip_problem(data)
    else:
        return
    if problem:
        raise ApiError(
            ErrorCode.INVALID_RECORD,
            f"Kafka's Java client cannot read {Compression(codec).name.lower()} with {problem}.",
        )


def _gzip_problem(data: memoryview) -> str | None:
    magics, overlap = 0, len(_GZIP_MAGIC) - 1
    for start in range(0, len(data), PIECE_BYTES):
        magics += bytes(data[start : start + PIECE_BYTES + overlap]).count(_GZIP_MAGIC)
    if magics <= MAX_GZIP_MEMBERS:
        return None
    # The records themselves may hold the magic bytes, so only decompressing finds the members.
    position = 0
    for _ in range(MAX_GZIP_MEMBERS):
        member = zlib.decompressobj(_GZIP_WINDOW_BITS)
        while not member.eof and (piece := data[position : position + _GZIP_INPUT_BYTES]):
            try:
                member.decompress(piece)
            except zlib.error as error:
                return f"this fault: {error}"
            position += len(piece) - len(member.unused_data)
        if position == len(data):
            return None
    return f"very many members. Write one, or at most {MAX_GZIP_MEMBERS}"


def _lz4_problem(data: memoryview, allowance: Allowance) -> str | None:
    if data[: len(_LZ4_MAGIC)] != _LZ4_MAGIC:
        return "a skippable frame. Write one ordinary frame"
    flags = data[len(_LZ4_MAGIC)]
    if not flags & _LZ4_INDEPENDENT_BLOCKS:
        return "linked blocks. Compress with independent blocks"
    if flags & _LZ4_DICTIONARY:
        return "a dictionary id. Compress without a dictionary"
    position = _LZ4_SHORTEST_HEADER + (8 if flags & _LZ4_CONTENT_SIZE else 0)
    block_overhead = 8 if flags & _LZ4_BLOCK_CHECKSUMS else 4
    count = 0
    while size := int.from_bytes(data[position : position + 4], "little"):
        allowance.spend_on_block(count := count + 1)
        if size in _LZ4_EMPTY_BLOCKS:
            return "an empty block, which it takes for the end. Leave that block out"
        position += block_overhead + (size & ~LZ4_UNCOMPRESSED_BLOCK)
    end = position + (8 if flags & _LZ4_CONTENT_CHECKSUM else 4)
    return None if end == len(data) else "more than one frame. Write one"
