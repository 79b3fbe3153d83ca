"""A broker's log directories (`log.dirs`), each of which can fail alone (KIP-112).

A full one stays in use (see `disk_space`), unless work that cannot wait finds no space. Then it
comes back by itself when there is some. After any other error, what it holds cannot be
trusted until the broker starts again; if it was the last, the broker stops.
"""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from floodmark.config.broker import BrokerConfig
from floodmark.errors import FloodmarkError
from floodmark.events import DirectoryBack, DirectoryFailed
from floodmark.host.broker_host import BrokerHost
from floodmark.host.files import is_disk_full
from floodmark.log.directory import DataDirectory
from floodmark.protocol.ids import id_text, new_id
from floodmark.storage.disk_space import DiskSpace


@dataclass(slots=True, eq=False)
class LogDir:
    path: PurePath
    space: DiskSpace
    claimed: DataDirectory | None = None
    trouble: str = ""  # This is the error that took the directory out of use, if one has.
    is_only_full: bool = False

    @property
    def directory(self) -> DataDirectory:
        assert self.claimed is not None
        return self.claimed

    @property
    def has_failed(self) -> bool:
        return bool(self.trouble) and not self.is_only_full

    @property
    def is_writable(self) -> bool:
        return not (self.trouble or self.space.has_failed_write)


class LogDirs:
    def __init__(self, config: BrokerConfig, host: BrokerHost) -> None:
        self.on_failure: Callable[[LogDir], None] = lambda log_dir: None
        self._config = config
        self._host = host
        self._run = host.workers.run
        self._by_path = {
            path: LogDir(path, DiskSpace(host, path, config.disk_reserve_bytes))
            for path in config.log_dirs
        }
        self._by_parts = {each.path.parts: each for each in self}

    def __iter__(self) -> Iterator[LogDir]:
        return iter(self._by_path.values())

    def __getitem__(self, path: PurePath) -> LogDir:
        return self._by_path[path]

    def holding(self, child: PurePath) -> LogDir:
        return self._by_parts[child.parts[:-1]]  # This is far cheaper than `child.parent`.

    def usable(self) -> Iterator[LogDir]:
        return (each for each in self if not each.trouble)

    def readable(self) -> Iterator[LogDir]:
        return (each for each in self if each.claimed and not each.has_failed)

    @property
    def are_all_usable(self) -> bool:
        return not any(each.trouble for each in self)

    @property
    def directories(self) -> list[DataDirectory]:
        return [each.claimed for each in self if each.claimed]

    async def claim(self) -> None:
        host, config = self._host, self._config
        for log_dir in self:
            id = id_text(new_id(host.random))
            # On a disk without a free byte, this gives up the spare file, so that a start works.
            await log_dir.space.release_spare_if_needed()
            with self.catching_errors(log_dir):
                claim = partial(
                    DataDirectory,
                    host,
                    log_dir.path,
                    broker_id=config.broker_id,
                    new_id=id,
                    log_dirs=config.log_dirs,
                    store=config.metadata_file,
                )
                log_dir.claimed = await self._run(claim)

    @contextmanager
    def catching_errors(
        self, log_dir: LogDir, *, can_wait_for_space: bool = False
    ) -> Iterator[None]:
        """A disk error ends the block, and takes the directory out of use."""
        try:
            yield
        except OSError as error:
            if can_wait_for_space and is_disk_full(error):
                log_dir.space.has_failed_write = True
            else:
                self.fail(log_dir, error)

    async def write_unless_full(self, log_dir: LogDir, write: Callable[[], None]) -> bool:
        """Write a file that no record depends on, and that can wait. True if it was written."""
        with self.catching_errors(log_dir, can_wait_for_space=True):
            await self._run(write)
            return True
        return False

    def fail(self, log_dir: LogDir, error: OSError) -> None:
        is_full = is_disk_full(error) and log_dir.claimed is not None
        log_dir.space.has_failed_write |= is_full
        if error.errno in (errno.EMFILE, errno.ENFILE):
            self._host.tasks.fail(error)
        elif not (log_dir.has_failed or (log_dir.trouble and is_full)):
            log_dir.trouble, log_dir.is_only_full = str(error), is_full
            if all(each.has_failed for each in self):
                self._host.tasks.fail(
                    FloodmarkError(
                        f"The data directory {log_dir.path} failed: {error}. The broker has "
                        "stopped, so that other replicas take over. Free space, fix the "
                        "permissions or repair the disk, and start it again."
                    )
                )
                return
            cure = "Free some space." if is_full else "Repair it, and start the broker again."
            self._host.emit(DirectoryFailed(str(log_dir.path), str(error), cure))
            self.on_failure(log_dir)

    def describe_full(self) -> str:
        """Empty if all have room. The text names no path, since any client may read it."""
        full, count = [each.space for each in self if each.space.is_full], len(self._by_path)
        which = "its disk is" if count == 1 else f"{len(full)} of its {count} disks are"
        return f"{which} full ({full[0].describe()})" if full else ""

    async def measure(self, log_dir: LogDir) -> tuple[int, int]:
        with suppress(OSError):
            return await self._run(partial(self._host.disk.space, log_dir.path))
        return -1, -1

    async def has_recovered(self, log_dir: LogDir) -> bool:
        with self.catching_errors(log_dir):
            await self._run(log_dir.directory.try_writing)
            if log_dir.is_only_full and not log_dir.space.has_failed_write:
                log_dir.trouble, log_dir.is_only_full = "", False
                self._host.emit(DirectoryBack(str(log_dir.path)))
        return not log_dir.trouble

    def read_tail(self, name: str, position: int, size: int) -> bytes:
        """Read from a saved tail. This blocks."""
        found = (each.tails.read(name, position, size) for each in self.directories)
        return next(filter(None, found), b"")
