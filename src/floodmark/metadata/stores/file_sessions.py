"""Sessions and change notifications for brokers on one machine, through a shared directory.

Neither takes a lock that a frozen process could keep from the others.
"""

import asyncio
import errno
import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class SessionFiles:
    """A session is a file that its process keeps locked, and that says when the session expires.

    Every method blocks, and all must be called from the same thread.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._own: tuple[Path, BinaryIO] | None = None

    def create_directory(self) -> None:
        self._directory.mkdir(exist_ok=True)

    def renew(self, name: str, timeout_ms: int) -> None:
        expiry = (time.monotonic_ns() + timeout_ms * 1_000_000).to_bytes(8)
        if self._own is not None and self._own[0].exists():
            os.pwrite(self._own[1].fileno(), expiry, 0)
            return
        self.end()
        self.create_directory()
        path = self._directory / f"{name}.session"
        # Lock the file before it gets its name, or a peer would take it for a dead process's.
        file = path.with_suffix(".new").open("wb", buffering=0)
        self._own = path, file
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(expiry)
        path.with_suffix(".new").rename(path)

    def list(self) -> frozenset[str]:
        return frozenset(p.stem for p in self._directory.glob("*.session") if _is_alive(p))

    def end(self) -> None:
        if self._own is not None:
            (path, file), self._own = self._own, None
            file.close()
            path.unlink(missing_ok=True)


def _is_alive(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return time.monotonic_ns() < int.from_bytes(file.read(8))
        path.unlink()
    return False


class ChangeNotifier:
    """Each process listens on a named pipe. That may fail, since polling finds the changes too."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path = directory / f"{os.urandom(8).hex()}.bell"
        self._pipe: int | None = None

    def listen(self, on_change: Callable[[], None]) -> None:
        temporary = self._path.with_suffix(".new")
        with suppress(OSError):
            os.mkfifo(temporary)
            # Open the pipe for writing too, so that it never reads as ended.
            self._pipe = pipe = os.open(temporary, os.O_RDWR | os.O_NONBLOCK)
            temporary.rename(self._path)

            def on_readable() -> None:
                with suppress(BlockingIOError):
                    os.read(pipe, 4096)
                on_change()

            asyncio.get_running_loop().add_reader(pipe, on_readable)

    def notify_all(self) -> None:
        for path in self._directory.glob("*.bell"):
            with suppress(OSError):
                _notify(path)

    def close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
            with suppress(OSError):
                self._path.unlink()


def _notify(path: Path) -> None:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:  # Nobody reads the pipe, so its process is gone.
            path.unlink()
        return
    try:
        os.write(pipe, b"!")
    finally:
        os.close(pipe)
