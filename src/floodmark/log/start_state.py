"""`origin.json`: what a log must remember about the records that it no longer has.

A log that has lost nothing to retention or compaction needs no such file. The last field is a
CRC-32 of the directory's name and the fields before it. Each checkpoint holds a copy.
"""

import os
import zlib
from pathlib import PurePath
from typing import Annotated

import msgspec

from floodmark.host.interface import Disk
from floodmark.log.producers import ProducerStateEntry
from floodmark.log.side_files import decode_json, read_side_file, replace_side_file

ORIGIN_FILE = "origin.json"
_CHECKSUM_FIELD = b',"crc":'

Offset = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class LogStartState(msgspec.Struct, frozen=True):
    start_offset: Offset = 0  # Consumers may read from this offset on.
    first_base: Offset = 0  # The first segment starts here. Earlier files are leftovers.
    # The leader epochs and the producers are as of the first segment's start.
    epochs: tuple[tuple[int, int], ...] = ()
    producers: dict[int, ProducerStateEntry] = {}
    # Below this offset, compaction has left one record for each key.
    first_dirty_offset: int = msgspec.field(default=0, name="cleaned_through")
    # Compaction may have removed records in favour of later ones below this offset.
    superseded_through: int = msgspec.field(default=0, name="displaced_through")
    purged_through: int = 0  # Below this offset, tombstones may have been removed.
    # Each (offset, wall time) says since when the tombstones below it have been in cleaned data.
    tombstones_seen: tuple[tuple[int, int], ...] = ()
    # A full truncation has begun, so every segment is a leftover.
    is_truncating_fully: bool = msgspec.field(default=False, name="starting_afresh")
    # The log started here until somebody removed its oldest segments. Other replicas may have them.
    missing_from: Offset | None = None
    # Empty batches fill these (first, end) offset ranges, whose segments somebody has removed.
    gaps: tuple[tuple[int, int], ...] = ()


def read_start_state(disk: Disk, directory: PurePath) -> LogStartState | None:
    """Return None if the file is missing or damaged."""
    data = read_side_file(disk, directory / ORIGIN_FILE)
    fields, has_checksum, _ = data.rpartition(_CHECKSUM_FIELD)
    # Earlier releases wrote no checksum, but they wrote every field.
    is_whole = data == _with_checksum(directory, fields) if has_checksum else b"first_base" in data
    return decode_json(data, LogStartState) if is_whole else None


def load_start_state(disk: Disk, directory: PurePath) -> LogStartState:
    return read_start_state(disk, directory) or LogStartState()


def save_start_state(disk: Disk, directory: PurePath, state: LogStartState) -> None:
    fields = msgspec.json.encode(state).removesuffix(b"}")
    replace_side_file(disk, directory / ORIGIN_FILE, _with_checksum(directory, fields))


def _with_checksum(directory: PurePath, fields: bytes) -> bytes:
    checksum = zlib.crc32(os.fsencode(directory.name) + fields)
    return b"%s%s%d}" % (fields, _CHECKSUM_FIELD, checksum)
