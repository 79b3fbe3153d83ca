"""The real machine behind `Host`."""

import asyncio
import errno
import fcntl
import ipaddress
import os
import random
import shutil
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import PurePath

from floodmark.host import kernel
from floodmark.host.deadlines import DeadlineQueue
from floodmark.host.interface import Bytes, Closeable, File, Host, Listener, Timer
from floodmark.host.open_files import LISTEN_BACKLOG, open_file_budget
from floodmark.host.workers import ThreadWorkers

# Records are for the broker's user alone, whatever the umask says.
PRIVATE_FILE = 0o600
PRIVATE_DIRECTORY = 0o700
# `syncfs` also waits for the writes to all other files, so it pays only in place of many fsyncs.
SYNCFS_MIN_PATHS = 400


def system_host() -> Host:
    workers = ThreadWorkers(open_file_budget().workers)
    return Host(SystemClock(), random.Random(), SystemDisk(), SystemNetwork(), workers)


class SystemClock:
    def __init__(self) -> None:
        self._deadlines: DeadlineQueue | None = None

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def call_later(self, delay_ms: int, callback: Callable[[], object]) -> Timer:
        deadlines = self._deadlines
        if deadlines is None or not deadlines.loop.is_running():
            deadlines = self._deadlines = DeadlineQueue(asyncio.get_running_loop())
        return deadlines.add(delay_ms, callback)

    async def sleep(self, delay_ms: int) -> None:
        await asyncio.sleep(delay_ms / 1000)

    def timeout(self, limit_ms: int) -> AbstractAsyncContextManager[object]:
        return asyncio.timeout(limit_ms / 1000)


class SystemFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read(self, position: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, position)

    def write(self, position: int, data: Bytes) -> None:
        written = os.pwrite(self.descriptor, data, position)
        while written < len(data):
            written += os.pwrite(self.descriptor, memoryview(data)[written:], position + written)

    def truncate(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)

    def close(self) -> None:
        # The kernel reuses descriptors, so a late call must fail rather than reach another file.
        descriptor, self.descriptor = self.descriptor, -1
        os.close(descriptor)


class SystemDisk:
    def open(self, path: PurePath, *, create: bool = False) -> File:
        return SystemFile(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), PRIVATE_FILE))

    def exists(self, path: PurePath) -> bool:
        return os.path.exists(path)

    def list(self, directory: PurePath) -> list[str]:
        return sorted(os.listdir(directory))

    def make_directory(self, path: PurePath) -> None:
        os.makedirs(path, PRIVATE_DIRECTORY, exist_ok=True)

    def rename(self, source: PurePath, target: PurePath) -> None:
        os.replace(source, target)

    def remove(self, path: PurePath) -> None:
        with suppress(FileNotFoundError):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def sync(self, path: PurePath) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            kernel.fsync(descriptor)
        except OSError as error:
            # The kernel may have dropped the pages, so callers must not take this for a full disk.
            raise OSError(errno.EIO, f"fsync failed ({error.strerror})", str(path)) from None
        finally:
            os.close(descriptor)

    def sync_all(self, paths: Sequence[PurePath]) -> None:
        if len(paths) >= SYNCFS_MIN_PATHS and kernel.sync_file_system(paths[-1]):
            # On ext4 without a journal, the last writes of `syncfs` may still be in the drive's
            # cache. One fsync empties that.
            paths = paths[-1:]
        for path in paths:
            self.sync(path)

    def space(self, path: PurePath) -> tuple[int, int]:
        total, _, usable = shutil.disk_usage(path)
        return total, usable

    def file_identity(self, path: PurePath) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_ino, status.st_ctime_ns

    def cache_id(self) -> str:
        return kernel.boot_id()

    def lock(self, path: PurePath) -> Closeable:
        file = SystemFile(os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE_FILE))
        try:
            fcntl.flock(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise
        return file


class SystemListener:
    def __init__(self, server: asyncio.Server) -> None:
        self._server = server
        self.port: int = server.sockets[0].getsockname()[1]

    def close(self) -> None:
        self._server.close()


class SystemNetwork:
    def host_name(self) -> str:
        return socket.gethostname()

    async def listen(
        self, host: str, port: int, accept: Callable[[], asyncio.BufferedProtocol]
    ) -> Listener:
        loop = asyncio.get_running_loop()
        # asyncio accepts up to `backlog` connections in one turn, before any can be refused. A
        # burst must wait in the kernel's queue instead, or it would take the files that logs need.
        per_turn = open_file_budget().accepts_per_turn
        server = await loop.create_server(accept, host, port, backlog=per_turn)
        for each in server.sockets:
            with each.dup() as listening:
                listening.listen(LISTEN_BACKLOG)
        return SystemListener(server)

    async def connect(self, host: str, port: int, protocol: asyncio.BufferedProtocol) -> None:
        loop = asyncio.get_running_loop()
        # asyncio folds the failures of a name's several addresses into one plain OSError, which
        # would hide a refusal.
        failures: list[OSError] = []
        for address in await _addresses(host):
            try:
                await loop.create_connection(lambda: protocol, address, port)
            except OSError as failure:
                failures.append(failure)
            else:
                return
        raise next((f for f in failures if isinstance(f, ConnectionRefusedError)), failures[0])


async def _addresses(host: str) -> list[str]:
    with suppress(ValueError):
        return [str(ipaddress.ip_address(host))]  # An IP address must not wait behind slow lookups.
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except ValueError:
        raise OSError(f"{host!r} is not a host name") from None
    return [str(address[0]) for *_, address in found]
