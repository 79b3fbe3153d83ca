"""Bytes cut from logs, kept for a while so that no record goes without a trace.

Each cut gets a folder, `<time>-<topic id>-<partition>-<offset>`, with the bytes as a segment file
that Kafka's dump tool reads, and then `tail.json`, which says where they came from. An empty
file, `filed`, follows once the ledger lists them.
"""

import re
from collections.abc import Iterable, Iterator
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
DAMAGED = "torn or damaged"  # Such a tail may not hold batches at all, so it is never filed.
_COPY_BYTES = 1 << 20
_FOLDER_NAME = re.compile(r"[0-9]{15}-[\w-]{22}-[0-9]+-[0-9]+")


class Tail(msgspec.Struct, frozen=True):
    topic_id: str
    folder: str
    first_offset: int
    cause: str
    size: int = 0
    path: str = ""


class SavedTails:
    """Blocking: use it from a worker."""

    def __init__(self, disk: Disk, clock: Clock, directory: PurePath) -> None:
        self._disk = disk
        self._clock = clock
        self._directory = directory

    def save(self, tail: Tail, pieces: Iterable[tuple[PurePath, int]]) -> Tail:
        """Copy each file from its position on. Durable on return."""
        partition = tail.folder.rpartition("-")[2]
        name = f"{self._clock.wall_ms():015}-{tail.topic_id}-{partition}-{tail.first_offset}"
        folder = self._directory / name
        try:
            return self._save(folder, tail, pieces)
        except OSError:
            with suppress(OSError):  # Half a copy must not keep a disk full.
                self._disk.remove(folder)
            raise

    def _save(self, folder: PurePath, tail: Tail, pieces: Iterable[tuple[PurePath, int]]) -> Tail:
        self._disk.make_directory(folder)
        path = segment_path(folder, tail.first_offset)
        size = 0
        with closing(self._disk.open(path, create=True)) as target:
            for source_path, position in pieces:
                with closing(self._disk.open(source_path)) as source:
                    while chunk := source.read(position, _COPY_BYTES):
                        target.write(size, chunk)
                        position += len(chunk)
                        size += len(chunk)
        self._disk.sync(path)
        saved = msgspec.structs.replace(tail, size=size, path=str(path))
        replace_file(self._disk, folder / "tail.json", msgspec.json.encode(saved))
        self._disk.sync(self._directory)
        return saved

    def survey(self) -> tuple[frozenset[str], dict[str, Tail]]:
        """The names of all, and those that the ledger has yet to hear of."""
        names = self._names()
        return frozenset(names), {name: tail for name in names if (tail := self._unfiled(name))}

    def _names(self) -> list[str]:
        """Oldest first. Anything else in the directory is not the broker's to read or remove."""
        return list(filter(_FOLDER_NAME.fullmatch, self._disk.list(self._directory)))

    def _size(self, folder: PurePath) -> int:
        total = 0
        for name in self._disk.list(folder):
            with suppress(IsADirectoryError, PermissionError):
                total += file_size(self._disk, folder / name)
        return total

    def _unfiled(self, name: str) -> Tail | None:
        tail = None if self._disk.exists(self._directory / name / "filed") else self._label(name)
        return tail if tail and tail.cause != DAMAGED else None

    def _is_forked(self, name: str) -> bool:
        return (tail := self._label(name)) is not None and tail.cause in (
            MAY_BE_COMMITTED,
            COMMITTED,
        )

    def _label(self, name: str) -> Tail | None:
        return decode_json(read_side_file(self._disk, self._directory / name / "tail.json"), Tail)

    def mark_filed(self, name: str) -> None:
        write_file(self._disk, self._directory / name / "filed", b"")

    def headers(self, name: str, tail: Tail) -> Iterator[tuple[int, BatchHeader]]:
        """Each batch with its position, as far as they can be read."""
        summary = SegmentSummary(tail.first_offset, tail.size)
        segment = Segment(self._disk, self._directory / name, summary)
        try:
            with suppress(OSError):
                yield from segment.headers(0)
        finally:
            segment.release()

    def read(self, name: str, position: int, size: int) -> bytes:
        """Nothing if it is gone or unreadable."""
        path = segment_path(self._directory / name, int(name.rpartition("-")[2]))
        with suppress(OSError), closing(self._disk.open(path)) as file:
            return file.read(position, size)
        return b""

    def expire(self, *, max_bytes: int, saved_before_ms: int) -> list[PurePath]:
        """Remove the oldest tails, and those that may be committed last. Size alone never removes
        every one, and nothing removes one that has yet to be filed."""
        expired = []
        total = 0
        oldest_kept = f"{saved_before_ms:015}"
        newest_first = reversed(self._names())
        for rank, name in enumerate(sorted(newest_first, key=self._is_forked, reverse=True)):
            folder = self._directory / name
            if not self._disk.exists(folder / "tail.json") and name >= oldest_kept:
                continue  # It may still be being written.
            if name >= oldest_kept:
                total += self._size(folder)
            is_due = name < oldest_kept or (rank > 0 and total > max_bytes)
            if is_due and not self._unfiled(name):
                self._disk.remove(folder)
                expired.append(folder)
        return expired
