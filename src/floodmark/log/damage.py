"""Telling sound batches from damaged ones."""

import errno
from contextlib import closing
from pathlib import PurePath
from typing import NamedTuple

from floodmark.host.interface import Bytes, Disk, File
from floodmark.log.epochs import LeaderEpochCache
from floodmark.protocol.batch import HEADER_BYTES, is_intact, read_header

CHECK_BYTES = 1 << 20
_MAX_BATCH_BYTES = 1 << 28  # A damaged length must not be believed.


class BatchPosition(NamedTuple):
    """Where a batch begins in its segment."""

    position: int
    offset: int


def skip_valid_batches(
    data: Bytes, start: BatchPosition, epochs: LeaderEpochCache
) -> BatchPosition:
    """Where the run of whole, sound batches ends. `data` lies at `start`."""
    view, at, offset = memoryview(data), 0, start.offset
    while at + HEADER_BYTES <= len(view):
        header = read_header(view, at)
        # The checksum covers neither offset, length nor epoch.
        if (
            header.size < HEADER_BYTES
            or header.base_offset != offset
            or header.leader_epoch != epochs.epoch_at(offset)
            or not is_intact(view[at : at + header.size], header)
        ):
            break
        at, offset = at + header.size, header.next_offset
    return BatchPosition(start.position + at, offset)


def check_some(
    disk: Disk, path: PurePath, start: BatchPosition, size: int, epochs: LeaderEpochCache
) -> BatchPosition:
    """Gets no further if the batch at `start` is damaged. Blocking: use it from a worker."""
    with closing(disk.open(path)) as file:
        data = _readable(file, start.position, min(CHECK_BYTES, size - start.position))
        first_size = read_header(data).size if len(data) >= HEADER_BYTES else 0
        if len(data) < first_size <= min(size - start.position, _MAX_BATCH_BYTES):
            data = _readable(file, start.position, first_size)
    return skip_valid_batches(data, start, epochs)


def _readable(file: File, position: int, size: int) -> bytes:
    """Up to a bad sector, which is damage like any other: writing to it gets it replaced."""
    while size:
        try:
            return file.read(position, size)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            size //= 2
    return b""
