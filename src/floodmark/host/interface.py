"""What a broker may ask of its machine.

Broker code reaches the outside through a `Host` and nothing else, so that the simulator can
replace the machine. Disk and network failures are raised as `OSError`.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import PurePath
from random import Random
from typing import Protocol, TypeVar

T = TypeVar("T")
Bytes = bytes | bytearray | memoryview
NEVER = -(1 << 62)  # This time lies long before any time that a clock shows.


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def monotonic_ms(self) -> int: ...

    def wall_ms(self) -> int: ...

    def call_later(self, delay_ms: int, callback: Callable[[], object]) -> Timer: ...

    async def sleep(self, delay_ms: int) -> None: ...

    def timeout(self, limit_ms: int) -> AbstractAsyncContextManager[object]:
        """Cancel the enclosed block after the limit, and raise `TimeoutError`."""


class Closeable(Protocol):
    def close(self) -> None: ...


class File(Closeable, Protocol):
    def size(self) -> int: ...

    def read(self, position: int, size: int) -> bytes:
        """Return `size` bytes, or fewer only if the file ends first."""

    def write(self, position: int, data: Bytes) -> None:
        """Write everything or raise; after an error any prefix may be in the file."""

    def truncate(self, size: int) -> None: ...


class Disk(Protocol):
    """A power loss may undo any change to this file system that `sync` has not covered."""

    def open(self, path: PurePath, *, create: bool = False) -> File: ...

    def exists(self, path: PurePath) -> bool: ...

    def list(self, directory: PurePath) -> list[str]:
        """Return the names in a directory, sorted."""

    def make_directory(self, path: PurePath) -> None:
        """Create the directory and any missing parents; it may exist already."""

    def rename(self, source: PurePath, target: PurePath) -> None: ...

    def remove(self, path: PurePath) -> None:
        """Remove a file, or a directory with all it holds; it may be gone already."""

    def sync(self, path: PurePath) -> None:
        """Make a file's content or a directory's names durable. This is slow, so use a worker."""

    def sync_all(self, paths: Sequence[PurePath]) -> None:
        """Do what `sync` does for each of these paths, which must be on one file system."""

    def space(self, path: PurePath) -> tuple[int, int]:
        """Return the total and the usable bytes of the file system."""

    def file_identity(self, path: PurePath) -> tuple[int, int]:
        """Return the inode's number and time of last change, which a copy cannot reproduce."""

    def cache_id(self) -> str:
        """Return an id of the page cache, or "" if the system cannot tell.

        The id stays the same for as long as unsynced writes survive. Two brokers lose power
        together if their ids are equal up to the first slash, or are wholly equal.
        """

    def lock(self, path: PurePath) -> Closeable:
        """Take a lock until it is closed or the process ends, or raise `BlockingIOError`."""


class Listener(Closeable, Protocol):
    @property
    def port(self) -> int: ...


class Network(Protocol):
    def host_name(self) -> str: ...

    async def listen(
        self, host: str, port: int, accept: Callable[[], asyncio.BufferedProtocol]
    ) -> Listener: ...

    async def connect(self, host: str, port: int, protocol: asyncio.BufferedProtocol) -> None:
        """Raise `ConnectionRefusedError` only if the peer says that nothing listens there."""


class Workers(Protocol):
    async def run(self, work: Callable[[], T]) -> T:
        """Run blocking work off the event loop. Cancelling the wait does not stop the work."""


@dataclass(frozen=True, slots=True)
class Host:
    clock: Clock
    random: Random
    disk: Disk
    network: Network
    workers: Workers
    secret: Callable[[int], bytes] = os.urandom  # This returns unguessable bytes, unlike `random`.
