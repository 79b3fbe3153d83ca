"""`origin.json`: what a log must remember of records that it no longer has.

A log that has lost nothing to retention or compaction needs no such file. The last field is a
CRC-32 of the folder's name and the fields before it. Each checkpoint holds a copy.
"""

import os
import zlib
from pathlib import PurePath
from typing import Annotated

import msgspec

from floodmark.host.interface import Disk
from floodmark.log.producers import Producer
from floodmark.log.side_files import decode_json, read_side_file, replace_side_file

ORIGIN_FILE = "origin.json"
_CHECKSUM_FIELD = b',"crc":'

Offset = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class LogStartState(msgspec.Struct, frozen=True):
    start_offset: Offset = 0  # The first that consumers may read.
    first_base: Offset = 0  # Of the first segment. Earlier files are leftovers.
    # As of that segment's start.
    epochs: tuple[tuple[int, int], ...] = ()
    producers: dict[int, Producer] = {}
    cleaned_through: int = 0  # Below it, each key has one record.
    displaced_through: int = 0  # Records below it may have displaced earlier ones.
    purged_through: int = 0  # Below it, tombstones may be missing.
    # (offset, wall time): the tombstones below the offset have been in cleaned data since then.
    tombstones_seen: tuple[tuple[int, int], ...] = ()
    starting_afresh: bool = False  # Every segment is a leftover.
    # The start offset before somebody removed the oldest segments. Other replicas may have them.
    missing_from: Offset | None = None
    # The (first, end) offsets of later segments that were removed. Empty batches stand for them.
    gaps: tuple[tuple[int, int], ...] = ()


def read_origin(disk: Disk, directory: PurePath) -> LogStartState | None:
    """None if the file is missing or damaged."""
    data = read_side_file(disk, directory / ORIGIN_FILE)
    fields, has_checksum, _ = data.rpartition(_CHECKSUM_FIELD)
    # Earlier releases wrote no checksum, but they wrote every field.
    is_whole = data == _with_checksum(directory, fields) if has_checksum else b"first_base" in data
    return decode_json(data, LogStartState) if is_whole else None


def load_origin(disk: Disk, directory: PurePath) -> LogStartState:
    return read_origin(disk, directory) or LogStartState()


def save_origin(disk: Disk, directory: PurePath, origin: LogStartState) -> None:
    fields = msgspec.json.encode(origin).removesuffix(b"}")
    replace_side_file(disk, directory / ORIGIN_FILE, _with_checksum(directory, fields))


def _with_checksum(directory: PurePath, fields: bytes) -> bytes:
    checksum = zlib.crc32(os.fsencode(directory.name) + fields)
    return b"%s%s%d}" % (fields, _CHECKSUM_FIELD, checksum)
