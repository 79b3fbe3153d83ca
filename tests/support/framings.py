"""These batches are compressed in every way that a codec's format allows, and in invalid ways."""

import gzip
import random
import struct
import zlib

import cramjam
import lz4.block
import lz4.frame
import zstandard

from floodmark.protocol.batch import HEADER_BYTES, read_header, write_header
from floodmark.protocol.compression import Compression
from floodmark.protocol.records import BatchRecord, build_batch

# The values fill more than one lz4 block of 64 KiB, and later blocks repeat earlier content.
VALUES = [random.Random(0).randbytes(500)] * 140
_BATCH = build_batch([BatchRecord(timestamp=1000, value=value) for value in VALUES])
PLAIN = bytes(_BATCH[HEADER_BYTES:])
HEAD, TAIL = PLAIN[:40_000], PLAIN[40_000:]
SKIPPABLE_FRAME = struct.pack("<II", 0x184D2A50, 3) + b"abc"  # Both lz4 and zstd have this frame.


def framed(codec, payload):
    """Return the batch of `VALUES`, with `payload` in place of its compressed records."""
    batch = _BATCH[:HEADER_BYTES] + payload
    header = read_header(batch)
    header.size, header.attributes = len(batch), codec
    write_header(batch, header)
    return batch


def _gzip(data):
    return gzip.compress(data, mtime=0)


def _gzip_with(flags, fields):
    whole = _gzip(PLAIN)
    header = whole[:3] + bytes([flags]) + whole[4:10] + fields
    checksum = struct.pack("<H", zlib.crc32(header) & 0xFFFF) if flags & 2 else b""
    return header + checksum + whole[10:]


def _snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


def _xerial(*blocks, versions=(1, 1)):
    sized = b"".join(len(block).to_bytes(4) + block for block in blocks)
    return b"\x82SNAPPY\x00" + struct.pack(">ii", *versions) + sized


def _lz4(data, **options):
    return lz4.frame.compress(data, **{"block_linked": False, "store_size": False} | options)


def _lz4_of(*blocks):
    """Return a frame of 64 KiB blocks. Each block is given as its size field and its bytes."""
    sized = b"".join(struct.pack("<I", size) + block for size, block in blocks)
    return _lz4(b"")[:7] + sized + bytes(4)


def _lz4_block(data, **options):
    block = lz4.block.compress(data, store_size=False, **options)
    return len(block), block


def _lz4_stored(data):
    return len(data) | 1 << 31, data


def _lz4_with_dictionary_id():
    """No library here writes a dictionary id, so the descriptor's checksum is found by trying."""
    whole = _lz4(PLAIN)
    for checksum in range(256):
        frame = whole[:4] + bytes([whole[4] | 1, whole[5], 7, 0, 0, 0, checksum]) + whole[7:]
        try:
            lz4.frame.get_frame_info(frame)
        except RuntimeError:
            continue
        return frame
    raise AssertionError("No checksum fits the descriptor.")


def _zstd(data, **options):
    return zstandard.ZstdCompressor(**options).compress(data)


def _zstd_stream(window_log):
    parameters = zstandard.ZstdCompressionParameters(window_log=17)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    frame = stream.compress(PLAIN) + stream.flush()
    return frame[:5] + bytes([window_log - 10 << 3]) + frame[6:]


_PAYLOADS = {
    Compression.GZIP: {
        "usual": _gzip(PLAIN),
        "every optional field": _gzip_with(0x1F, b"\x02\x00xxname\x00comment\x00"),
        "reserved flag": _gzip_with(0x80, b""),
        "two members": _gzip(HEAD) + _gzip(TAIL),
        "empty member first": _gzip(b"") + _gzip(PLAIN),
        "empty member last": _gzip(PLAIN) + _gzip(b""),
        "40000 empty members first": _gzip(b"") * 40_000 + _gzip(PLAIN),
        "zlib wrapper": zlib.compress(PLAIN),
        "no trailer": _gzip(PLAIN)[:-8],
        "wrong checksum": _gzip(PLAIN)[:-8] + bytes(4) + _gzip(PLAIN)[-4:],
        "bytes after the end": _gzip(PLAIN) + bytes(30),
    },
    Compression.SNAPPY: {
        "usual": _xerial(_snappy(HEAD), _snappy(TAIL)),
        "bare block": _snappy(PLAIN),
        "version 0": _xerial(_snappy(PLAIN), versions=(0, 0)),
        "negative version": _xerial(_snappy(PLAIN), versions=(-1, 1)),
        "later version": _xerial(_snappy(PLAIN), versions=(9, 9)),
        "little-endian versions": _xerial(_snappy(PLAIN), versions=(1 << 24, 1 << 24)),
        "block of no bytes": _xerial(_snappy(HEAD), b"", _snappy(TAIL)),
        "block of no content": _xerial(_snappy(HEAD), _snappy(b""), _snappy(TAIL)),
        "two streams": _xerial(_snappy(HEAD)) + _xerial(_snappy(TAIL)),
        "official framing": bytes(cramjam.snappy.compress(PLAIN)),
        "overlong length": bytes([*_snappy(PLAIN)[:2], _snappy(PLAIN)[2] | 0x80, 0x80, 0x80, 0])
        + _snappy(PLAIN)[3:],
        "bytes after the end": _xerial(_snappy(PLAIN)) + bytes(2),
    },
    Compression.LZ4: {
        "usual": _lz4(PLAIN),
        "every optional field": _lz4(
            PLAIN, store_size=True, block_checksum=True, content_checksum=True
        ),
        "large blocks": _lz4(PLAIN, block_size=lz4.frame.BLOCKSIZE_MAX4MB),
        "stored blocks": _lz4_of(_lz4_stored(HEAD), _lz4_stored(TAIL)),
        "linked blocks": _lz4(PLAIN, block_linked=True),
        "linked blocks that claim not to be": _lz4_of(
            _lz4_block(HEAD), _lz4_block(TAIL, dict=HEAD)
        ),
        "dictionary id": _lz4_with_dictionary_id(),
        "two frames": _lz4(HEAD) + _lz4(TAIL),
        "empty frame first": _lz4(b"") + _lz4(PLAIN),
        "empty frame last": _lz4(PLAIN) + _lz4(b""),
        "skippable frame first": SKIPPABLE_FRAME + _lz4(PLAIN),
        "empty stored block": _lz4_of(_lz4_block(HEAD), _lz4_stored(b""), _lz4_block(TAIL)),
        "block of no content": _lz4_of(_lz4_block(HEAD), _lz4_block(b""), _lz4_block(TAIL)),
        "block too large": _lz4_of(_lz4_block(PLAIN)),
        "legacy frame": struct.pack("<II", 0x184C2102, _lz4_block(PLAIN)[0]) + _lz4_block(PLAIN)[1],
        "no end mark": _lz4(PLAIN)[:-4],
        "no content checksum": _lz4(PLAIN, content_checksum=True)[:-4],
        "bytes after the end": _lz4(PLAIN) + bytes(30),
    },
    Compression.ZSTD: {
        "usual": _zstd(PLAIN),
        "checksum": _zstd(PLAIN, write_checksum=True),
        "window of 128 MiB": _zstd_stream(27),
        "window of 256 MiB": _zstd_stream(28),
        "two frames": _zstd(HEAD) + _zstd(TAIL),
        "empty frame first": _zstd(b"") + _zstd(PLAIN),
        "empty frame between": _zstd(HEAD) + _zstd(b"") + _zstd(TAIL),
        "skippable frame first": SKIPPABLE_FRAME + _zstd(PLAIN),
        "skippable frame last": _zstd(PLAIN) + SKIPPABLE_FRAME,
        "no checksum": _zstd(PLAIN, write_checksum=True)[:-4],
        "bytes after the end": _zstd(PLAIN) + bytes(30),
        "part of a frame after the end": _zstd(PLAIN) + _zstd(PLAIN)[:3],
    },
}
FRAMINGS = {
    f"{codec.name.lower()}: {name}": framed(codec, payload)
    for codec, payloads in _PAYLOADS.items()
    for name, payload in payloads.items()
}


def mutated(rng):
    """Return one of the batches with a few bytes changed, mostly in the framing at its ends."""
    batch = rng.choice([each for each in FRAMINGS.values() if len(each) < 20_000])
    payload = batch[HEADER_BYTES:]
    for _ in range(rng.choice([1, 1, 2])):
        at = rng.choice([rng.randrange(-24, 24), rng.randrange(len(payload))])
        match rng.randrange(4):
            case 0:
                del payload[at]
            case 1:
                payload.insert(at, rng.choice([0, 0x80, 0xFF]))
            case _:
                payload[at] ^= 1 << rng.randrange(8)
    return framed(read_header(batch).compression, payload)
