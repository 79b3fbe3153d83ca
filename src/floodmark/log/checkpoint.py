"""`<offset>.checkpoint`: all the state that is derived from a log up to that offset.

A checkpoint is written only after its records are fsynced, so recovery checks just the batches
after the newest one. It does the work of Kafka's recovery point and producer snapshot. The file is
a CRC-32 (4 bytes, big-endian), then MessagePack. Losing it costs only time.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

import msgspec

from floodmark.host.interface import Disk
from floodmark.log.producers import ProducerStateEntry
from floodmark.log.segment import SegmentSummary, segment_path
from floodmark.log.side_files import read_side_file, replace_side_file
from floodmark.log.start_state import LogStartState
from floodmark.log.transactions import TransactionIndex

SUFFIX = ".checkpoint"
KEPT = 3  # After a truncation below the newest checkpoint, recovery uses an older one.


class Checkpoint(msgspec.Struct):
    end_offset: int
    segments: list[SegmentSummary]
    epochs: list[tuple[int, int]]
    producers: dict[int, ProducerStateEntry]
    transactions: TransactionIndex = msgspec.field(default_factory=TransactionIndex)
    # This copy serves if `origin.json` is lost.
    start_state: LogStartState | None = msgspec.field(default=None, name="origin")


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
    """Remove all checkpoints durably. Call this before rewriting a segment that they describe."""
    for offset in numbered_files(disk, directory, SUFFIX):
        disk.remove(segment_path(directory, offset, SUFFIX))
    disk.sync(directory)


def read_checkpoints(disk: Disk, directory: PurePath) -> Iterator[Checkpoint]:
    """Yield the checkpoints that are undamaged, newest first."""
    for offset in reversed(numbered_files(disk, directory, SUFFIX)):
        data = read_side_file(disk, segment_path(directory, offset, SUFFIX))
        if zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
            with suppress(msgspec.DecodeError):
                checkpoint = msgspec.msgpack.decode(data[4:], type=Checkpoint)
                if checkpoint.end_offset == offset:
                    yield checkpoint
