"""One `<base offset>.log` file: record batches exactly as on the wire, and its indexes."""

import errno
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath

import msgspec

from floodmark.host.interface import Bytes, Disk, File
from floodmark.log.index import SegmentIndex
from floodmark.log.open_segments import OpenSegments
from floodmark.log.side_files import read_side_file, write_side_file
from floodmark.protocol.batch import HEADER_BYTES, BatchHeader, is_intact, read_header

_SCAN_BYTES = 4096 + HEADER_BYTES  # One read then reaches from an index entry to the next.
_REBUILT_INDEX_INTERVAL = 4096


class SegmentSummary(msgspec.Struct, array_like=True):
    """What a checkpoint stores about a segment, so that its file need not be opened."""

    base_offset: int
    size: int = 0
    first_timestamp: int = -1
    max_timestamp: int = -1
    # This is the last offset of the first batch that has `max_timestamp`.
    max_timestamp_offset: int = -1
    # These are the lengths of the two index files as of `size`, and their checksum.
    saved_index: tuple[int, int, int] = (0, 0, 0)

    def add_batch(self, header: BatchHeader, index: SegmentIndex, index_interval: int) -> None:
        if self.size == 0:
            self.first_timestamp = header.max_timestamp
        if header.max_timestamp > self.max_timestamp:
            self.max_timestamp, self.max_timestamp_offset = header.max_timestamp, header.last_offset
        if self.size - index.last_position > index_interval:
            offset = header.last_offset - self.base_offset
            time_offset = self.max_timestamp_offset - self.base_offset
            index.add(offset, self.size, self.max_timestamp, time_offset)
        self.size += header.size


def segment_path(directory: PurePath, base_offset: int, suffix: str = ".log") -> PurePath:
    return directory / f"{base_offset:020}{suffix}"


def remove_segments(disk: Disk, directory: PurePath, bases: Iterable[int]) -> None:
    for base in bases:
        for suffix in (".index", ".timeindex", ".log"):
            disk.remove(segment_path(directory, base, suffix))


class DamageError(OSError):
    """The disk works, but has returned other bytes than were written."""

    def __init__(self, segment: "Segment", position: int) -> None:
        super().__init__(errno.EIO, f"damaged batch at byte {position}", str(segment.path))
        self.base_offset = segment.base_offset


class Segment:
    """A segment opens its file and loads its index on first use. `release` frees both."""

    def __init__(self, disk: Disk, directory: PurePath, summary: SegmentSummary) -> None:
        self.summary = summary
        self.base_offset = summary.base_offset
        self.path = segment_path(directory, summary.base_offset)
        self.checkpointed_size = summary.size
        self.synced_size = summary.size
        # If this exceeds `synced_size`, the file was closed before an fsync.
        self.size_when_closed = 0
        self.open_segments: OpenSegments | None = None  # This is None while a worker has the log.
        self.was_used = False
        self._disk = disk
        self._file: File | None = None
        self._index: SegmentIndex | None = None
        self._last_batch = -1, 0, 0  # This is its base offset, its position and its size.
        # Retention dates a segment without timestamps by this (size, wall time first seen).
        self.size_first_seen = -1, 0

    @classmethod
    def create_temporary(cls, disk: Disk, path: PurePath, summary: SegmentSummary) -> "Segment":
        """Create an empty segment that is not part of a log yet."""
        segment = cls(disk, path.parent, summary)
        disk.remove(path)
        segment.path, segment._file = path, disk.open(path, create=True)
        segment._index, segment.checkpointed_size = SegmentIndex(), -1
        return segment

    @property
    def file(self) -> File:
        """Use the file at once, because opening another segment's file may close it."""
        if self._file is not None:
            self.was_used = True
            return self._file
        if self.open_segments is not None:
            self.open_segments.make_room()
        self._file = self._disk.open(self.path)
        if self.open_segments is not None:
            self.open_segments.add(self)
        return self._file

    @property
    def index(self) -> SegmentIndex:
        if self._index is None:
            self._index = self._load_index() or self._rebuild_index()
        return self._index

    def close_file(self) -> None:
        file, self._file = self._file, None
        if file is None:
            return
        self.size_when_closed = self.summary.size
        if self.open_segments is not None:
            self.open_segments.discard(self)
        # An error from close concerns unsynced writes, which the next flush reads back.
        with suppress(OSError):
            file.close()

    def release(self) -> None:
        self.close_file()
        if self.checkpointed_size == self.summary.size:
            self._index = None

    def append(self, batch: Bytes) -> None:
        """Write a batch. It becomes part of the segment only when `track_batch` is called."""
        self.file.write(self.summary.size, batch)

    def discard_failed_append(self) -> None:
        """Remove the bytes that a failed `append` has left in the file."""
        self.file.truncate(self.summary.size)

    def track_batch(self, header: BatchHeader, index_interval: int) -> None:
        self._last_batch = header.base_offset, self.summary.size, header.size
        self.summary.add_batch(header, self.index, index_interval)

    def headers(self, position: int) -> Iterator[tuple[int, BatchHeader]]:
        window, start, expected = b"", position, None if position else self.base_offset
        while position < self.summary.size:
            if position + HEADER_BYTES > start + len(window):
                window, start = self.file.read(position, _SCAN_BYTES), position
            header = read_header(window, position - start) if len(window) >= HEADER_BYTES else None
            if header is None or not HEADER_BYTES <= header.size <= self.summary.size - position:
                raise DamageError(self, position)
            if expected not in (None, header.base_offset):
                raise DamageError(self, position)
            expected = header.next_offset
            yield position, header
            position += header.size

    def batch_at(self, position: int, header: BatchHeader) -> bytes:
        batch = self.file.read(position, header.size)
        if not is_intact(batch, header):
            raise DamageError(self, position)
        return batch

    def find(self, offset: int) -> tuple[int, int]:
        """Return the position and size of the batch with the offset, or (file size, 0) if none."""
        if offset == self._last_batch[0]:  # A reader that keeps up asks for this one.
            return self._last_batch[1:]
        start = self.index.position_before_offset(offset - self.base_offset)
        for position, header in self.headers(start):
            # The CRC does not cover a batch's offset, so check the first one against the index.
            relative_offset = header.last_offset - self.base_offset
            if position == start > 0 and relative_offset != self.index.offset_at(start):
                raise DamageError(self, position)
            if header.last_offset >= offset:
                return position, header.size
        return self.summary.size, 0

    def boundary_before(self, limit: int) -> int:
        """Return the last position, up to `limit`, that lies between two batches."""
        for position, header in self.headers(self.index.position_before(limit)):
            if position + header.size > limit:
                return position
        return self.summary.size

    def save_index(self, index: SegmentIndex, lengths: tuple[int, int]) -> tuple[int, int, int]:
        offsets, times = index.encode(lengths)
        write_side_file(self._disk, self.path.with_suffix(".index"), offsets)
        write_side_file(self._disk, self.path.with_suffix(".timeindex"), times)
        return len(offsets), len(times), zlib.crc32(offsets + times)

    def _load_index(self) -> SegmentIndex | None:
        offset_bytes, time_bytes, _ = self.summary.saved_index
        offsets = read_side_file(self._disk, self.path.with_suffix(".index"))[:offset_bytes]
        times = read_side_file(self._disk, self.path.with_suffix(".timeindex"))[:time_bytes]
        if (len(offsets), len(times), zlib.crc32(offsets + times)) != self.summary.saved_index:
            return None
        return SegmentIndex.decode(offsets, times)

    def _rebuild_index(self) -> SegmentIndex:
        summary, index = SegmentSummary(self.base_offset), SegmentIndex()
        for _, header in self.headers(0):
            summary.add_batch(header, index, _REBUILT_INDEX_INTERVAL)
        self.checkpointed_size = -1  # This makes the next checkpoint save the index.
        return index
