"""A disk that notes what has not been fsynced, so that a power cut can take it back.

The notes are a file of fixed slots, each with a segment's path and where its unsynced bytes begin.
They outlast the process, as the page cache does.
"""

import os
import struct
import threading
from contextlib import suppress
from pathlib import Path, PurePath

from floodmark.host.interface import Bytes, File
from floodmark.host.system import SystemDisk, SystemFile

_SLOT = struct.Struct("q504s")


def lose_unsynced(notes: Path) -> None:
    """For a broker whose process has ended."""
    with suppress(FileNotFoundError):
        for position, name in _SLOT.iter_unpack(notes.read_bytes()):
            path = notes.parent / os.fsdecode(name.rstrip(b"\0"))
            if path.is_file() and path.stat().st_size > position:
                os.truncate(path, position)
    _boot_file(notes).write_text(os.urandom(8).hex())


def _boot_file(notes: Path) -> Path:
    return notes.with_suffix(".boot")


class WatchedDisk(SystemDisk):
    def __init__(self, notes: Path, *, has_own_machine: bool) -> None:
        self._has_own_machine = has_own_machine
        self.unsynced: dict[PurePath, int] = {}  # With its slot.
        self._by_folder: dict[PurePath, dict[PurePath, None]] = {}
        self._notes = notes
        # Emptied, since a starting broker fsyncs what it finds.
        self._slots = os.open(notes, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        self._free: list[int] = []
        self._lock = threading.RLock()  # Appends are on the loop, and fsyncs in workers.

    def cache_id(self) -> str:
        boot = _boot_file(self._notes)
        machine = super().cache_id() + (f"-{self._notes.stem}" if self._has_own_machine else "")
        return machine + (f"/{boot.read_text()}" if boot.exists() else "")

    def open(self, path: PurePath, *, create: bool = False) -> File:
        file = super().open(path, create=create)
        assert isinstance(file, SystemFile)
        return _Segment(file.descriptor, self, path) if path.suffix == ".log" else file

    def note_write(self, path: PurePath, position: int) -> None:
        with self._lock:
            if path not in self.unsynced:
                self.unsynced[path] = self._free.pop() if self._free else len(self.unsynced)
                self._by_folder.setdefault(path.parent, {})[path] = None
                self._store(self.unsynced[path], position, path)

    def sync(self, path: PurePath) -> None:
        covered = os.path.getsize(path)
        super().sync(path)
        with self._lock:
            if path in self.unsynced:
                self._store(self.unsynced[path], covered, path)

    def rename(self, source: PurePath, target: PurePath) -> None:
        self.forget(source)
        self.forget(target)
        super().rename(source, target)

    def remove(self, path: PurePath) -> None:
        self.forget(path)
        super().remove(path)

    def forget(self, path: PurePath) -> None:
        with self._lock:
            self._by_folder.get(path.parent, {}).pop(path, None)
            for each in (path, *self._by_folder.pop(path, ())):
                if (slot := self.unsynced.pop(each, None)) is not None:
                    self._free.append(slot)
                    self._store(slot, 0, self._notes.parent)

    def _store(self, slot: int, position: int, path: PurePath) -> None:
        name = os.fsencode(path.relative_to(self._notes.parent))
        # These notes serve only a pretended power cut, and must not make a full disk worse.
        with suppress(OSError):
            os.pwrite(self._slots, _SLOT.pack(position, name), slot * _SLOT.size)


class _Segment(SystemFile):
    def __init__(self, descriptor: int, disk: WatchedDisk, path: PurePath) -> None:
        super().__init__(descriptor)
        self._disk = disk
        self._path = path

    def write(self, position: int, data: Bytes) -> None:
        if self._path not in self._disk.unsynced:
            self._disk.note_write(self._path, self.size())
        super().write(position, data)

    def truncate(self, size: int) -> None:
        self._disk.forget(self._path)
        super().truncate(size)
