"""The data directories of a broker, each of which can fail alone.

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

from floodmark.errors import FloodmarkError
from floodmark.events import DirectoryBack, DirectoryFailed
from floodmark.host.files import is_disk_full
from floodmark.log.directory import DataDirectory
from floodmark.protocol.ids import id_text, new_id
from floodmark.replication.context import Context


@dataclass(slots=True, eq=False)
class LogDir:
    path: PurePath
    claimed: DataDirectory | None = None
    trouble: str = ""
    is_only_full: bool = False

    @property
    def directory(self) -> DataDirectory:
        assert self.claimed is not None
        return self.claimed

    @property
    def is_dead(self) -> bool:
        return bool(self.trouble) and not self.is_only_full


class LogDirs:
    def __init__(self, context: Context) -> None:
        self.on_failure: Callable[[LogDir], None] = lambda volume: None
        self._context = context
        self._run = context.host.workers.run
        self._by_path = {path: LogDir(path) for path in context.config.log_dirs}

    def __iter__(self) -> Iterator[LogDir]:
        return iter(self._by_path.values())

    def __getitem__(self, path: PurePath) -> LogDir:
        return self._by_path[path]

    def usable(self) -> Iterator[LogDir]:
        return (each for each in self if not each.trouble)

    def readable(self) -> Iterator[LogDir]:
        return (each for each in self if each.claimed and not each.is_dead)

    @property
    def are_all_usable(self) -> bool:
        return not any(each.trouble for each in self)

    @property
    def directories(self) -> list[DataDirectory]:
        return [each.claimed for each in self if each.claimed]

    async def claim(self) -> None:
        host, config = self._context.host, self._context.config
        for volume in self:
            id = id_text(new_id(host.random))
            # On a disk without a free byte, this gives up the spare file, so that a start works.
            await self._context.disk_space[volume.path].release_spare_if_needed()
            with self.guard(volume):
                claim = partial(
                    DataDirectory,
                    host,
                    volume.path,
                    broker_id=config.broker_id,
                    new_id=id,
                    log_dirs=config.log_dirs,
                    store=config.metadata_file,
                )
                volume.claimed = await self._run(claim)

    @contextmanager
    def guard(self, volume: LogDir) -> Iterator[None]:
        """A disk error ends the block, and takes the directory out of use."""
        try:
            yield
        except OSError as error:
            self.fail(volume, error)

    async def write_unless_full(self, volume: LogDir, write: Callable[[], None]) -> bool:
        """For files that no record depends on, and that can wait for room. True if it is done."""
        with self.guard_unless_full(volume):
            await self._run(write)
            return True
        return False

    @contextmanager
    def guard_unless_full(self, volume: LogDir) -> Iterator[None]:
        """As `guard`, for work that can wait: a full disk only ends the block."""
        try:
            yield
        except OSError as error:
            if is_disk_full(error):
                self._context.disk_space[volume.path].has_failed_write = True
            else:
                self.fail(volume, error)

    def fail(self, volume: LogDir, error: OSError) -> None:
        is_full = is_disk_full(error) and volume.claimed is not None
        self._context.disk_space[volume.path].has_failed_write |= is_full
        if error.errno in (errno.EMFILE, errno.ENFILE):
            self._context.host.tasks.fail(error)
        elif not (volume.is_dead or (volume.trouble and is_full)):
            volume.trouble, volume.is_only_full = str(error), is_full
            if all(each.is_dead for each in self):
                self._context.host.tasks.fail(
                    FloodmarkError(
                        f"The data directory {volume.path} failed: {error}. The broker has "
                        "stopped, so that other replicas take over. Free space, fix the "
                        "permissions or repair the disk, and start it again."
                    )
                )
                return
            cure = "Free some space." if is_full else "Repair it, and start the broker again."
            self._context.host.emit(DirectoryFailed(str(volume.path), str(error), cure))
            self.on_failure(volume)

    async def space(self, volume: LogDir) -> tuple[int, int]:
        with suppress(OSError):
            return await self._run(partial(self._context.host.disk.space, volume.path))
        return -1, -1

    async def has_recovered(self, volume: LogDir) -> bool:
        with self.guard(volume):
            await self._run(volume.directory.try_writing)
            if volume.is_only_full and not self._context.disk_space[volume.path].has_failed_write:
                volume.trouble, volume.is_only_full = "", False
                self._context.host.emit(DirectoryBack(str(volume.path)))
        return not volume.trouble

    def read_tail(self, name: str, position: int, size: int) -> bytes:
        """Blocking."""
        found = (each.tails.read(name, position, size) for each in self.directories)
        return next(filter(None, found), b"")
