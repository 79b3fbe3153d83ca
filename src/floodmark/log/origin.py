"""`origin.json`: what a log must remember of records that it no longer has.

A log that has lost nothing to retention or compaction needs no such file.
"""

import errno
from pathlib import PurePath

import msgspec

from floodmark.host.files import read_file, replace_file
from floodmark.host.interface import Disk
from floodmark.log.producers import Producer

_NAME = "origin.json"


class Origin(msgspec.Struct, frozen=True):
    start_offset: int = 0  # The first that consumers may read.
    first_base: int = 0  # Of the first segment. Earlier files are leftovers.
    # As of that segment's start.
    epochs: tuple[tuple[int, int], ...] = ()
    producers: dict[int, Producer] = {}
    cleaned_through: int = 0  # Below it, each key has one record.
    displaced_through: int = 0  # Records below it may have displaced earlier ones.
    purged_through: int = 0  # Below it, tombstones may be missing.
    # (offset, wall time): the tombstones below the offset have been in cleaned data since then.
    tombstones_seen: tuple[tuple[int, int], ...] = ()
    starting_afresh: bool = False  # Every segment is a leftover.


def load_origin(disk: Disk, directory: PurePath) -> Origin:
    try:
        return msgspec.json.decode(read_file(disk, directory / _NAME) or b"{}", type=Origin)
    except msgspec.DecodeError as error:
        raise OSError(errno.EIO, f"damaged ({error})", str(directory / _NAME)) from None


def save_origin(disk: Disk, directory: PurePath, origin: Origin) -> None:
    replace_file(disk, directory / _NAME, msgspec.json.encode(origin))
