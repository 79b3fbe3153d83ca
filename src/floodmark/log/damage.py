"""Telling valid batches from damaged ones."""

import errno
from contextlib import closing
from pathlib import PurePath
from typing import NamedTuple

from floodmark.host.interface import Bytes, Disk, File
from floodmark.log.epochs import LeaderEpochCache
from floodmark.protocol.batch import HEADER_BYTES, is_intact, read_header

CHECK_BYTES = 1 << 20
_MAX_BATCH_BYTES = 1 << 28  # A greater length is taken for damage, and is not read.


class BatchPosition(NamedTuple):
    """The byte position at which a batch begins in its segment, and its base offset."""

    position: int
    offset: int


def skip_valid_batches(
    data: Bytes, start: BatchPosition, epochs: LeaderEpochCache
) -> BatchPosition:
    """Return where the run of whole, valid batches ends. `data` was read at `start`."""
    view, at, offset = memoryview(data), 0, start.offset
    while at + HEADER_BYTES <= len(view):
        header = read_header(view, at)
        # The CRC covers neither a batch's length, nor its offset, nor its leader epoch.
        if (
            header.size < HEADER_BYTES
            or header.base_offset != offset
            or header.leader_epoch != epochs.epoch_at(offset)
            or not is_intact(view[at : at + header.size], header)
        ):
            break
        at, offset = at + header.size, header.next_offset
    return BatchPosition(start.position + at, offset)


def verify_next_chunk(
    disk: Disk, path: PurePath, start: BatchPosition, size: int, epochs: LeaderEpochCache
) -> BatchPosition:
    """Return where to check next, which is `start` if its batch is damaged. This blocks."""
    with closing(disk.open(path)) as file:
        data = _readable(file, start.position, min(CHECK_BYTES, size - start.position))
        first_size = read_header(data).size if len(data) >= HEADER_BYTES else 0
        if len(data) < first_size <= min(size - start.position, _MAX_BATCH_BYTES):
            data = _readable(file, start.position, first_size)
    return skip_valid_batches(data, start, epochs)


def _readable(file: File, position: int, size: int) -> bytes:
    """Read up to any bad sector. That is ordinary damage, since writing to it gets it replaced."""
    while size:
        try:
            return file.read(position, size)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            size //= 2
    return b""
