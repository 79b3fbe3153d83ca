"""`<offset>.checkpoint`: everything derived from a log up to that offset.

It is written only after those records are fsynced, so opening a log checks just the batches after
its newest checkpoint. The file is a CRC-32 (4 bytes, big-endian), then MessagePack. Losing one
costs only time.
"""

import re
import zlib
from pathlib import PurePath

import msgspec

from floodmark.host.interface import Disk
from floodmark.log.producers import Producer
from floodmark.log.segment import SegmentSummary, segment_path
from floodmark.log.side_files import read_side_file, replace_side_file
from floodmark.log.start_state import LogStartState
from floodmark.log.transactions import Transactions

SUFFIX = ".checkpoint"
KEPT = 3  # A cut below the newest falls back on an older one.


class Checkpoint(msgspec.Struct):
    end_offset: int
    segments: list[SegmentSummary]
    epochs: list[tuple[int, int]]
    producers: dict[int, Producer]
    transactions: Transactions = msgspec.field(default_factory=Transactions)
    origin: LogStartState | None = None  # A copy, in case `origin.json` is lost.


def numbered_files(disk: Disk, directory: PurePath, suffix: str) -> list[int]:
    stems = (name.removesuffix(suffix) for name in disk.list(directory) if name.endswith(suffix))
    return [int(stem) for stem in stems if re.fullmatch("0[0-9]{19}", stem)]


def save_checkpoint(disk: Disk, directory: PurePath, checkpoint: Checkpoint) -> None:
    body = msgspec.msgpack.encode(checkpoint)
    path = segment_path(directory, checkpoint.end_offset, SUFFIX)
    replace_side_file(disk, path, zlib.crc32(body).to_bytes(4) + body)
    for offset in numbered_files(disk, directory, SUFFIX)[:-KEPT]:
        disk.remove(segment_path(directory, offset, SUFFIX))


def remove_checkpoints(disk: Disk, directory: PurePath) -> None:
    """Durably, before a segment that they describe is rewritten."""
    for offset in numbered_files(disk, directory, SUFFIX):
        disk.remove(segment_path(directory, offset, SUFFIX))
    disk.sync(directory)


def load_checkpoint(disk: Disk, directory: PurePath, offset: int) -> Checkpoint | None:
    data = read_side_file(disk, segment_path(directory, offset, SUFFIX))
    if len(data) <= 4 or zlib.crc32(data[4:]).to_bytes(4) != data[:4]:
        return None
    try:
        return msgspec.msgpack.decode(data[4:], type=Checkpoint)
    except msgspec.DecodeError:
        return None
