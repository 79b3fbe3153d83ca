"""A broker's own copy of the metadata, in each of its data directories.

    last-known/metadata.snapshot    one line: the broker's id, and the image
    last-known/metadata.entries     a line for each later entry, with its sequence

A broker that fell behind loads a snapshot from the store in place of entries. That snapshot is
appended to the entries too, with the number 0, until the snapshot file has been rewritten.

A line is `<CRC-32> <number> <JSON>`. Reading stops at the first entry that is missing or damaged,
so the copy may be older than what the broker knew, but it is never wrong.
"""

import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import PurePath
from typing import NamedTuple

from floodmark.errors import FloodmarkError, describe_os_error
from floodmark.host.files import read_file, write_file
from floodmark.host.interface import Disk
from floodmark.log.directory import LAST_KNOWN
from floodmark.log.side_files import ensure_side_directory, ensure_side_file, replace_side_file
from floodmark.metadata.image import Image
from floodmark.metadata.records import MetadataEntry, decode_stored

LOADED_SNAPSHOT = 0  # No entry has this sequence.


class ImageCopy(NamedTuple):
    broker: int | None  # None stands for a backup file.
    image: Image
    log_dir: PurePath | None = None


class ImageCopyFiles:
    def __init__(self, disk: Disk, log_dir: PurePath) -> None:
        self._disk = disk
        self._log_dir = log_dir
        self._snapshot = log_dir / LAST_KNOWN / "metadata.snapshot"
        self._entries = log_dir / LAST_KNOWN / "metadata.entries"

    def read(self) -> ImageCopy | None:
        for broker, snapshot in self._lines(self._snapshot).items():
            image, entries = Image.from_snapshot(snapshot), self._lines(self._entries)
            if loaded := entries.get(LOADED_SNAPSHOT):
                image = max(image, Image.from_snapshot(loaded), key=lambda each: each.sequence)
            while data := entries.get(image.sequence + 1):
                image.apply(decode_stored(data, MetadataEntry), {})
            return ImageCopy(broker, image, self._log_dir) if image.position else None
        return None

    def _lines(self, path: PurePath) -> dict[int, bytes]:
        lines = {}
        with suppress(IsADirectoryError, NotADirectoryError):
            for line in (read_file(self._disk, path) or b"").split(b"\n"):
                checksum, _, rest = line.partition(b" ")
                if rest and checksum == _checksum(rest):
                    number, _, data = rest.partition(b" ")
                    lines[int(number)] = data
        return lines

    def write_snapshot(self, broker: int, snapshot: bytes) -> None:
        """Replace the snapshot file durably."""
        ensure_side_directory(self._disk, self._snapshot.parent)
        ensure_side_file(self._disk, self._entries)
        replace_side_file(self._disk, self._snapshot, line_of(broker, snapshot))

    def replace_entries(self, lines: bytes) -> None:
        write_file(self._disk, self._entries, lines)

    def append_entry(self, line: bytes) -> None:
        with closing(self._disk.open(self._entries, create=True)) as file:
            file.write(file.size(), line)

    def sync_entries(self) -> None:
        with suppress(FileNotFoundError):  # If it was removed by hand, the next entry recreates it.
            self._disk.sync(self._entries)


def find_copies(
    disk: Disk, log_dirs: Iterable[PurePath], known: Sequence[ImageCopy]
) -> list[ImageCopy]:
    """Find the copies in `log_dirs`, and those of the cluster's other brokers on this machine."""
    found: dict[PurePath, ImageCopy | None] = {}
    for path in log_dirs:
        try:
            found[path] = ImageCopyFiles(disk, path).read()
        except OSError as error:
            raise FloodmarkError(
                f"Cannot read the copy of the metadata in {path}: {describe_os_error(error)}. Run "
                "this as the user that the broker runs as."
            ) from None
    own = {path: copy for path, copy in found.items() if copy}
    # A directory that was moved or copied names paths where another run of the cluster may live.
    has_moved = not all(_is_where_it_ran(path, copy) for path, copy in own.items())
    unsearched = [] if has_moved else [*known, *own.values()]
    while unsearched:
        image = unsearched.pop().image
        named = (name for broker in image.brokers.values() for name in broker.log_dirs)
        for path in (PurePath(os.fsdecode(name)) for name in named):
            if path in found:
                continue
            found[path] = None
            with suppress(OSError):  # That broker then compares its copy when it starts.
                copy = ImageCopyFiles(disk, path).read()
                if copy and copy.image.cluster_id == image.cluster_id:
                    found[path] = copy
                    unsearched.append(copy)
    return list(filter(None, found.values()))


def _is_where_it_ran(path: PurePath, copy: ImageCopy) -> bool:
    broker = None if copy.broker is None else copy.image.brokers.get(copy.broker)
    return broker is None or os.fsencode(path) in broker.log_dirs


def line_of(number: int, data: bytes) -> bytes:
    rest = b"%d %s" % (number, data)
    return b"%s %s\n" % (_checksum(rest), rest)


def _checksum(data: bytes) -> bytes:
    return b"%08x" % zlib.crc32(data)
