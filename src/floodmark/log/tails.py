"""Bytes cut from logs, kept for a while so that no record goes without a trace.

Each cut gets a folder, `<time>-<topic id>-<partition>-<offset>`, with the bytes as a segment file
that Kafka's dump tool reads, and then `tail.json`, which says where they came from.
"""

from collections.abc import Iterable
from contextlib import closing
from pathlib import PurePath

import msgspec

from floodmark.host.files import file_size, replace_file
from floodmark.host.interface import Clock, Disk
from floodmark.log.segment import segment_path

_COPY_BYTES = 1 << 20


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

    def expire(self, *, max_bytes: int, max_age_ms: int) -> list[PurePath]:
        """Remove the oldest tails. Size alone never removes the newest."""
        expired = []
        total = 0
        oldest_kept = f"{self._clock.wall_ms() - max_age_ms:015}"
        for rank, name in enumerate(reversed(self._disk.list(self._directory))):
            folder = self._directory / name
            if not self._disk.exists(folder / "tail.json") and name >= oldest_kept:
                continue  # It may still be being written.
            if name >= oldest_kept:
                total += sum(file_size(self._disk, folder / f) for f in self._disk.list(folder))
            if name < oldest_kept or (rank > 0 and total > max_bytes):
                self._disk.remove(folder)
                expired.append(folder)
        return expired
