"""Reads and writes small files on a `Disk`, each as a whole."""

import errno
from contextlib import closing
from pathlib import PurePath

from floodmark.host.interface import Disk


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def read_file(disk: Disk, path: PurePath) -> bytes | None:
    try:
        with closing(disk.open(path)) as file:
            return file.read(0, file.size())
    except FileNotFoundError:
        return None


def file_size(disk: Disk, path: PurePath) -> int:
    with closing(disk.open(path)) as file:
        return file.size()


def write_file(disk: Disk, path: PurePath, data: bytes) -> None:
    """Overwrite the file without an fsync. This is fast, but a crash may leave any content."""
    with closing(disk.open(path, create=True)) as file:
        file.write(0, data)
        file.truncate(len(data))


def replace_file(disk: Disk, path: PurePath, data: bytes) -> None:
    """Replace the file atomically and durably. A crash leaves either the old content or the new."""
    temporary = path.with_name(path.name + ".tmp")
    write_file(disk, temporary, data)
    disk.sync(temporary)
    disk.rename(temporary, path)
    disk.sync(path.parent)
