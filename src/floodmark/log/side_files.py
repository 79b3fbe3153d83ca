"""Reading and writing the small files that lie beside the segments. This blocks, so use a worker.

All of them can be rebuilt, so a file that cannot be read counts as missing. Whatever has taken its
name, such as a directory, is renamed when the file is next written.
"""

import errno
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import PurePath
from typing import TypeVar

import msgspec

from floodmark.host.files import file_size, read_file, replace_file, write_file
from floodmark.host.interface import Disk

T = TypeVar("T")

# These errors say that one name is not the file that it should be. The disk itself works.
WRONG_FILE_ERRORS = frozenset(
    {
        errno.EACCES,
        errno.EISDIR,
        errno.ELOOP,
        errno.ENOENT,
        errno.ENOTDIR,
        errno.ENOTEMPTY,
        errno.ENXIO,
        errno.EPERM,
        errno.ESPIPE,
    }
)


def read_side_file(disk: Disk, path: PurePath) -> bytes:
    """Return the file's content, or no bytes if it is missing or is not a readable file."""
    try:
        return read_file(disk, path) or b""
    except OSError as error:
        if error.errno not in WRONG_FILE_ERRORS:
            raise
        return b""


def side_file_size(disk: Disk, path: PurePath) -> int:
    try:
        return file_size(disk, path)
    except OSError as error:
        if error.errno not in WRONG_FILE_ERRORS:
            raise
        return 0


def decode_json(data: bytes, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def write_side_file(disk: Disk, path: PurePath, data: bytes) -> None:
    """Write without an fsync, so a crash may leave any content."""
    _write_past_obstacles(write_file, disk, path, data)


def replace_side_file(disk: Disk, path: PurePath, data: bytes) -> None:
    """Replace the file durably. A crash meanwhile leaves either the old content or the new."""
    _write_past_obstacles(replace_file, disk, path, data)


def ensure_side_file(disk: Disk, path: PurePath) -> None:
    """Create a file that is changed in place, unless it exists."""
    try:
        with closing(disk.open(path, create=True)) as file:
            file.read(0, 1)
    except OSError as error:
        if error.errno not in WRONG_FILE_ERRORS or not disk.exists(path):
            raise
        move_out_of_the_way(disk, path)
        disk.open(path, create=True).close()


def ensure_side_directory(disk: Disk, path: PurePath) -> None:
    try:
        disk.list(path)
    except OSError as error:
        if error.errno not in WRONG_FILE_ERRORS:
            raise
        if disk.exists(path):
            move_out_of_the_way(disk, path)
        disk.make_directory(path)
        disk.sync(path.parent)


def _write_past_obstacles(
    write: Callable[[Disk, PurePath, bytes], None], disk: Disk, path: PurePath, data: bytes
) -> None:
    try:
        write(disk, path, data)
    except OSError as error:
        if error.errno not in WRONG_FILE_ERRORS:
            raise
        for each in (path.with_name(path.name + ".tmp"), path):
            if disk.exists(each) and not read_side_file(disk, each):
                move_out_of_the_way(disk, each)
        write(disk, path, data)


def move_out_of_the_way(disk: Disk, path: PurePath) -> None:
    """Rename whatever has a name that the broker needs. It is somebody else's, so it is kept."""
    targets = (path.with_name(f"{path.name}.foreign.{number}") for number in count(1))
    disk.rename(path, next(each for each in targets if not disk.exists(each)))
