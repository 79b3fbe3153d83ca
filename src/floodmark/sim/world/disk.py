"""This file system lives in memory, and promises no more than POSIX does.

After power loss, each file keeps what was fsynced and any part of its later writes, perhaps torn or
with holes. Each change of a name that no directory fsync covered may be undone independently. A
failed fsync forgets the writes that it should have saved, so that a second fsync would succeed.
"""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from random import Random
from typing import NamedTuple

from floodmark.host.interface import Bytes


class Inode:
    def __init__(self, number: int) -> None:
        self.data = bytearray()
        self.durable = bytearray()
        self.unsynced: list[tuple[int, bytes | None]] = []  # None stands for a truncation.
        self.forgot_writes = False
        self.number = number

    def change(self, position: int, data: bytes | None) -> None:
        _apply(self.data, position, data)
        self.unsynced.append((position, data))

    def sync(self) -> None:
        for change in self.unsynced:
            _apply(self.durable, *change)
        self.unsynced = []

    def reload(self) -> None:
        self.data, self.forgot_writes = bytearray(self.durable), False
        for change in self.unsynced:
            _apply(self.data, *change)


def _apply(content: bytearray, position: int, data: bytes | None) -> None:
    content += bytes(max(position - len(content), 0))
    content[position : None if data is None else position + len(data)] = data or b""


class Directory:
    def __init__(self) -> None:
        self.names: dict[str, Inode | Directory] = {}
        self.durable: dict[str, Inode | Directory] = {}


DirectoryEntry = tuple[Directory, str]


class _NameChange(NamedTuple):
    """A rename has both ends. A creation has no source, and a removal has no target."""

    node: Inode | Directory
    source: DirectoryEntry | None
    target: DirectoryEntry | None


class FileSystem:
    def __init__(self) -> None:
        self._root = Directory()
        self._moves: list[_NameChange] = []  # These are not durable yet.
        self.boots = 0
        self.corruptions: dict[bytes, bytes] = {}  # This maps corrupted bytes to their originals.
        self.inodes_made = 0

    def find(self, path: PurePath) -> Inode | Directory | None:
        node: Inode | Directory | None = self._root
        for name in path.parts[1:]:
            node = node.names.get(name) if isinstance(node, Directory) else None
        return node

    def files_in(self, folder: PurePath, suffix: str = "") -> dict[str, Inode]:
        found = self.find(folder)
        nodes = sorted(found.names.items()) if isinstance(found, Directory) else []
        return {n: node for n, node in nodes if isinstance(node, Inode) and n.endswith(suffix)}

    def move(
        self, node: Inode | Directory, source: DirectoryEntry | None, target: DirectoryEntry | None
    ) -> None:
        if source:
            del source[0].names[source[1]]
        if target:
            target[0].names[target[1]] = node
        self._moves.append(_NameChange(node, source, target))

    def sync_directory(self, directory: Directory) -> None:
        self._keep_moves(lambda m: any(p and p[0] is directory for p in (m.source, m.target)))

    def _keep_moves(self, chosen: Callable[[_NameChange], bool]) -> None:
        kept: list[_NameChange] = []
        others: list[_NameChange] = []
        for move in reversed(self._moves):
            # A rename can be durable only if the file's earlier moves are durable too.
            needed = chosen(move) or any(later.node is move.node for later in kept)
            (kept if needed else others).append(move)
        self._moves = others[::-1]
        for node, source, target in reversed(kept):
            if source and source[0].durable.get(source[1]) is node:
                del source[0].durable[source[1]]
            if target:
                target[0].durable[target[1]] = node

    def flip(self, inode: Inode, start: int, size: int, at: int, bit: int) -> None:
        """Flip one bit in a range of fsynced bytes, silently, as bit rot does."""
        original = bytes(inode.data[start : start + size])
        inode.data[start + at] ^= bit
        inode.durable[start + at] ^= bit
        self.corruptions[bytes(inode.data[start : start + size])] = original

    def without_corruption(self, data: bytes) -> bytes:
        for corrupt, original in self.corruptions.items():
            data = data.replace(corrupt, original)
        return data

    def undo_corruption(self, folder: PurePath) -> None:
        for inode in self.files_in(folder, ".log").values():
            inode.data[:] = self.without_corruption(bytes(inode.data))
            inode.durable[:] = self.without_corruption(bytes(inode.durable))

    def write_back(self) -> None:
        """Make everything durable, as the kernel's background writeback does now and then."""
        self._keep_moves(lambda _: True)
        for inode in self._inodes(self._root):
            inode.sync()

    def drop_forgotten_writes(self) -> None:
        for inode in self._inodes(self._root):
            if inode.forgot_writes:
                inode.reload()

    def lose_power(self, rng: Random | None) -> bool:
        """Lose unsynced data, all of it without `rng`. True if a write was torn or left a hole."""
        self.boots += 1
        self._keep_moves(lambda _: rng is not None and rng.random() < 0.5)
        self._moves, torn = [], False
        self._restore_names(self._root)
        for inode in self._inodes(self._root):
            if rng is not None and inode.unsynced and rng.random() < 0.5:
                torn |= _keep_some(inode, rng)
            inode.unsynced = []
            inode.reload()
        return torn

    def _restore_names(self, directory: Directory) -> None:
        directory.names = dict(directory.durable)
        for node in directory.names.values():
            if isinstance(node, Directory):
                self._restore_names(node)

    def _inodes(self, directory: Directory) -> Iterator[Inode]:
        for node in directory.names.values():
            if isinstance(node, Directory):
                yield from self._inodes(node)
            else:
                yield node


def _keep_some(inode: Inode, rng: Random) -> bool:
    kept = inode.unsynced[: rng.randint(1, len(inode.unsynced))]
    chosen = rng.randrange(len(kept))
    position, data = kept[chosen]
    torn = bool(data) and rng.random() < 0.6
    if data and torn:
        kept[chosen] = position, data[: rng.randrange(len(data))]
    inode.unsynced = kept
    inode.sync()
    return torn


def _error(code: int, path: PurePath) -> OSError:
    return OSError(code, os.strerror(code), str(path))


class ProcessDisk:
    """This is the `Disk` through which one process uses a file system."""

    def __init__(
        self, files: FileSystem, before_change: Callable[[], int] = lambda: 0, machine: str = ""
    ) -> None:
        """`before_change` returns the errno that the next change fails with, or 0."""
        self.files = files
        self.is_disconnected = False
        self.failed_directory: PurePath | None = None  # Opens and changes below this path fail.
        self._before_change = before_change
        self._machine = machine

    def _has_failed(self, path: PurePath) -> bool:
        return self.failed_directory is not None and path.is_relative_to(self.failed_directory)

    def fault(self, path: PurePath) -> int:
        code = 0 if self.is_disconnected else self._before_change()
        return errno.EIO if self.is_disconnected or self._has_failed(path) else code

    def check_can_change(self, path: PurePath) -> None:
        if code := self.fault(path):
            raise _error(code, path)

    def _existing(self, path: PurePath) -> Inode | Directory:
        if self._has_failed(path):
            raise _error(errno.EIO, path)
        node = self.files.find(path)
        if node is None:
            raise _error(errno.ENOENT, path)
        return node

    def _directory(self, path: PurePath) -> Directory:
        node = self._existing(path)
        if not isinstance(node, Directory):
            raise _error(errno.ENOTDIR, path)
        return node

    def _entry(self, path: PurePath) -> DirectoryEntry:
        return self._directory(path.parent), path.name

    def open(self, path: PurePath, *, create: bool = False) -> "OpenFile":
        if create and not self.exists(path):
            self.check_can_change(path)
            self.files.inodes_made += 1
            self.files.move(Inode(self.files.inodes_made), None, self._entry(path))
        node = self._existing(path)
        if isinstance(node, Directory):
            raise _error(errno.EISDIR, path)
        return OpenFile(self, path, node)

    def exists(self, path: PurePath) -> bool:
        return self.files.find(path) is not None

    def list(self, directory: PurePath) -> list[str]:
        return sorted(self._directory(directory).names)

    def make_directory(self, path: PurePath) -> None:
        if not self.exists(path):
            self.make_directory(path.parent)
            self.check_can_change(path)
            self.files.move(Directory(), None, self._entry(path))

    def rename(self, source: PurePath, target: PurePath) -> None:
        node, old = self._existing(source), self.files.find(target)
        if isinstance(old, Directory) and old.names:
            raise _error(errno.ENOTEMPTY, target)
        self.check_can_change(source)
        self.files.move(node, self._entry(source), self._entry(target))

    def remove(self, path: PurePath) -> None:
        if node := self.files.find(path):
            for name in self.list(path) if isinstance(node, Directory) else ():
                self.remove(path / name)
            self.check_can_change(path)
            self.files.move(node, self._entry(path), None)

    def sync(self, path: PurePath) -> None:
        node = self._existing(path)
        # An fsync does not fail on a full disk, because the writes already have their space.
        if (code := self.fault(path)) and code != errno.ENOSPC:
            if isinstance(node, Inode) and not self.is_disconnected:
                node.unsynced, node.forgot_writes = [], True
            raise _error(code, path)
        if isinstance(node, Inode):
            node.sync()
        else:
            self.files.sync_directory(node)

    def sync_all(self, paths: Sequence[PurePath]) -> None:
        for path in paths:
            self.sync(path)

    def space(self, path: PurePath) -> tuple[int, int]:
        return -1, -1  # The simulated disk has no size.

    def file_identity(self, path: PurePath) -> tuple[int, int]:
        node = self._existing(path)
        assert isinstance(node, Inode)
        return node.number, 0

    def cache_id(self) -> str:
        return f"{self._machine}/{self.files.boots}"

    def lock(self, path: PurePath) -> "OpenFile":
        return self.open(path, create=True)  # A machine runs one process at a time.


class OpenFile:
    def __init__(self, disk: ProcessDisk, path: PurePath, inode: Inode) -> None:
        self._disk = disk
        self._path = path
        self._open: Inode | None = inode

    @property
    def _inode(self) -> Inode:
        assert self._open is not None, f"{self._path} is used after it was closed"
        return self._open

    def size(self) -> int:
        return len(self._inode.data)

    def read(self, position: int, size: int) -> bytes:
        return bytes(self._inode.data[position : position + size])

    def write(self, position: int, data: Bytes) -> None:
        code = self._disk.fault(self._path)
        if data and not self._disk.is_disconnected:
            self._inode.change(position, bytes(data[: len(data) // 2] if code else data))
        if code:
            raise _error(code, self._path)

    def truncate(self, size: int) -> None:
        self._disk.check_can_change(self._path)
        self._inode.change(size, None)

    def close(self) -> None:
        self._open = None
