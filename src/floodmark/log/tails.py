"""The tails that were truncated from logs, kept for a while so that no record goes without a trace.

Each tail gets a directory, `<time>-<topic id>-<partition>-<offset>`. It holds the bytes as a
segment file that Kafka's dump tool reads, and then `tail.json`, which says where they came from. An
empty file, `filed`, follows once the tail has been reported to the loss ledger.
"""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import PurePath

import msgspec

from floodmark.host.files import file_size, replace_file, write_file
from floodmark.host.interface import Clock, Disk
from floodmark.log.segment import Segment, SegmentSummary, segment_path
from floodmark.log.side_files import decode_json, read_side_file
from floodmark.protocol.batch import BatchHeader

MAY_BE_COMMITTED = "may hold committed records"
COMMITTED = "was committed, and no election gave it up"
DAMAGED = "torn or damaged"  # Such a tail may not hold batches, so it is never reported.
_COPY_BYTES = 1 << 20
_DIRECTORY_NAME = re.compile(r"[0-9]{15}-[\w-]{22}-[0-9]+-[0-9]+")

TailFiles = list[tuple[PurePath, int]]  # Each file's part of a tail runs from this position on.


class Tail(msgspec.Struct, frozen=True):
    topic_id: str
    folder: str  # The partition's directory is named `<topic>-<partition>`.
    first_offset: int
    cause: str
    size: int = 0
    path: str = ""


class SavedTails:
    """The saved tails of one data directory. Every method blocks, so use a worker."""

    def __init__(self, disk: Disk, clock: Clock, directory: PurePath) -> None:
        self._disk = disk
        self._clock = clock
        self._directory = directory

    def save(self, tail: Tail, sources: TailFiles) -> Tail:
        """Copy the tail's bytes durably, and return the tail with its size and path filled in."""
        partition = tail.folder.rpartition("-")[2]
        name = f"{self._clock.wall_ms():015}-{tail.topic_id}-{partition}-{tail.first_offset}"
        tail_dir = self._directory / name
        try:
            return self._save(tail_dir, tail, sources)
        except OSError:
            with suppress(OSError):  # Half a copy must not keep a disk full.
                self._disk.remove(tail_dir)
            raise

    def _save(self, tail_dir: PurePath, tail: Tail, sources: TailFiles) -> Tail:
        self._disk.make_directory(tail_dir)
        path = segment_path(tail_dir, tail.first_offset)
        size = 0
        with closing(self._disk.open(path, create=True)) as target:
            for source_path, position in sources:
                with closing(self._disk.open(source_path)) as source:
                    while chunk := source.read(position, _COPY_BYTES):
                        target.write(size, chunk)
                        position += len(chunk)
                        size += len(chunk)
        self._disk.sync(path)
        saved = msgspec.structs.replace(tail, size=size, path=str(path))
        replace_file(self._disk, tail_dir / "tail.json", msgspec.json.encode(saved))
        self._disk.sync(self._directory)
        return saved

    def scan(self) -> tuple[frozenset[str], dict[str, Tail]]:
        """Return the names of all tails, and the tails that have yet to be reported."""
        names = self._names()
        return frozenset(names), {name: tail for name in names if (tail := self._unreported(name))}

    def _names(self) -> list[str]:
        """List the tails, oldest first. Anything else in the directory is not the broker's."""
        return list(filter(_DIRECTORY_NAME.fullmatch, self._disk.list(self._directory)))

    def _size(self, tail_dir: PurePath) -> int:
        total = 0
        for name in self._disk.list(tail_dir):
            with suppress(IsADirectoryError, PermissionError):
                total += file_size(self._disk, tail_dir / name)
        return total

    def _unreported(self, name: str) -> Tail | None:
        tail = None if self._disk.exists(self._directory / name / "filed") else self._tail(name)
        return tail if tail and tail.cause != DAMAGED else None

    def _may_be_committed(self, name: str) -> bool:
        tail = self._tail(name)
        return tail is not None and tail.cause in (MAY_BE_COMMITTED, COMMITTED)

    def _tail(self, name: str) -> Tail | None:
        return decode_json(read_side_file(self._disk, self._directory / name / "tail.json"), Tail)

    def mark_reported(self, name: str) -> None:
        write_file(self._disk, self._directory / name / "filed", b"")

    def headers(self, name: str, tail: Tail) -> Iterator[tuple[int, BatchHeader]]:
        """Yield the position and header of each batch, up to the first that cannot be read."""
        summary = SegmentSummary(tail.first_offset, tail.size)
        segment = Segment(self._disk, self._directory / name, summary)
        try:
            with suppress(OSError):
                yield from segment.headers(0)
        finally:
            segment.release()

    def read(self, name: str, position: int, size: int) -> bytes:
        """Return no bytes if the tail is gone or unreadable."""
        path = segment_path(self._directory / name, int(name.rpartition("-")[2]))
        with suppress(OSError), closing(self._disk.open(path)) as file:
            return file.read(position, size)
        return b""

    def expire(self, *, max_bytes: int, saved_before_ms: int) -> list[PurePath]:
        """Remove the tails beyond the limits: oldest first, but those that may be committed last.
        The size limit always spares one tail, and an unreported tail is never removed."""
        expired = []
        total = 0
        oldest_kept = f"{saved_before_ms:015}"
        newest_first = reversed(self._names())
        for rank, name in enumerate(sorted(newest_first, key=self._may_be_committed, reverse=True)):
            tail_dir = self._directory / name
            if not self._disk.exists(tail_dir / "tail.json") and name >= oldest_kept:
                continue  # The tail may still be being written.
            if name >= oldest_kept:
                total += self._size(tail_dir)
            is_due = name < oldest_kept or (rank > 0 and total > max_bytes)
            if is_due and not self._unreported(name):
                self._disk.remove(tail_dir)
                expired.append(tail_dir)
        return expired
