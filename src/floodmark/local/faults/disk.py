"""This disk tracks the bytes that are not fsynced, so that a simulated power cut can drop them.

The table is a file of fixed-size slots. Each slot holds a segment's path and the position where its
unsynced bytes begin. The table outlasts the process, as the page cache does.
"""

import os
import struct
import threading
from contextlib import suppress
from pathlib import Path, PurePath

from floodmark.host.interface import Bytes, File
from floodmark.host.system import SystemDisk, SystemFile

_SLOT = struct.Struct("q504s")


def lose_unsynced(table: Path) -> None:
    """Truncate each segment to its fsynced length. The broker's process must have ended."""
    with suppress(FileNotFoundError):
        for position, name in _SLOT.iter_unpack(table.read_bytes()):
            path = table.parent / os.fsdecode(name.rstrip(b"\0"))
            if path.is_file() and path.stat().st_size > position:
                os.truncate(path, position)
    _boot_file(table).write_text(os.urandom(8).hex())


def _boot_file(table: Path) -> Path:
    return table.with_suffix(".boot")


class WriteTrackingDisk(SystemDisk):
    def __init__(self, table: Path, *, has_own_machine: bool) -> None:
        self._has_own_machine = has_own_machine
        self.unsynced: dict[PurePath, int] = {}  # Each value is the segment's slot in the table.
        self._by_folder: dict[PurePath, dict[PurePath, None]] = {}
        self._table = table
        # The table starts empty, since a starting broker fsyncs the segments that it finds.
        self._slots = os.open(table, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        self._free: list[int] = []
        self._lock = threading.RLock()  # Appends run on the loop, and fsyncs run in workers.

    def cache_id(self) -> str:
        boot = _boot_file(self._table)
        machine = super().cache_id() + (f"-{self._table.stem}" if self._has_own_machine else "")
        return machine + (f"/{boot.read_text()}" if boot.exists() else "")

    def open(self, path: PurePath, *, create: bool = False) -> File:
        file = super().open(path, create=create)
        assert isinstance(file, SystemFile)
        return _TrackedSegmentFile(file.descriptor, self, path) if path.suffix == ".log" else file

    def track_write(self, path: PurePath, position: int) -> None:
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
                    self._store(slot, 0, self._table.parent)

    def _store(self, slot: int, position: int, path: PurePath) -> None:
        name = os.fsencode(path.relative_to(self._table.parent))
        # The table serves only a simulated power cut, so a full disk must not fail on it.
        with suppress(OSError):
            os.pwrite(self._slots, _SLOT.pack(position, name), slot * _SLOT.size)


class _TrackedSegmentFile(SystemFile):
    def __init__(self, descriptor: int, disk: WriteTrackingDisk, path: PurePath) -> None:
        super().__init__(descriptor)
        self._disk = disk
        self._path = path

    def write(self, position: int, data: Bytes) -> None:
        if self._path not in self._disk.unsynced:
            self._disk.track_write(self._path, self.size())
        super().write(position, data)

    def truncate(self, size: int) -> None:
        self._disk.forget(self._path)
        super().truncate(size)
