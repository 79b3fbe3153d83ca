"""Making, removing and reopening replicas' folders, one at a time and in order.

A topic that is created again has the same folder names. What a failed directory holds up is done
when it returns.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from floodmark.config.topic import TopicConfig
from floodmark.log.directory import PartitionDir
from floodmark.log.log import Log
from floodmark.log.missing_segments import UnusableLogError
from floodmark.replication.context import Context
from floodmark.replication.partition import FULL_DISK, Failure, Partition
from floodmark.storage.log_dirs import LogDir
from floodmark.storage.log_manager import Storage

CREATED_TOGETHER = 64
REOPEN_BACKOFF_FACTOR = 10


def failure_of(volume: LogDir) -> Failure:
    return FULL_DISK if volume.is_only_full else Failure("its disk has failed", intact=False)


class Folders:
    def __init__(self, context: Context, storage: Storage) -> None:
        self.halted = False
        self.load: Counter[PurePath] = Counter()  # Replicas, by directory.
        self._context = context
        self._storage = storage
        self._volumes = storage.volumes
        self._turn = asyncio.Lock()
        self._to_create: list[Partition] = []  # By the last work in line, unless that has begun.
        self._unwanted: dict[PartitionDir, bool] = {}  # Whether its replica has moved away.

    @property
    def has_done_all_work(self) -> bool:
        """After `wait`: False if a failed directory, or the broker's stop, has held some back."""
        return self._volumes.are_all_usable and not (self.halted or self._unwanted)

    def choose_volume(self) -> LogDir:
        spaces = self._context.disk_space
        return min(
            self._volumes,
            key=lambda v: (v.is_dead, bool(v.trouble), spaces[v.path].is_full, self.load[v.path]),
        )

    def _in_turn(self, work: Callable[[], Awaitable[None]]) -> None:
        async def wait_and_work() -> None:
            async with self._turn:
                if not self.halted:
                    await work()

        self._to_create = []
        self._context.host.tasks.spawn(wait_and_work())

    async def wait(self) -> None:
        """Returns once the work that has been ordered so far is done."""
        await asyncio.sleep(0)  # Lets work that was only just spawned get in line.
        async with self._turn:
            pass

    def create(self, replica: Partition) -> None:
        if not 0 < len(self._to_create) < CREATED_TOGETHER:
            self._in_turn(partial(self._create, together := list[Partition]()))
            self._to_create = together
        self._to_create.append(replica)

    async def _create(self, together: list[Partition]) -> None:
        if self._to_create is together:
            self._to_create = []
        storage = self._storage
        for volume in self._volumes.usable():
            here = [each for each in together if storage.volume_of(each.folder) is volume]
            needed = [each for each in here if not (each.failure or each.log)]
            with self._volumes.guard_unless_full(volume):
                if needed:
                    await storage.create([each.folder for each in needed])
                for replica in needed:
                    try:
                        replica.attach(await storage.open(replica.folder, replica.config), 0)
                    except UnusableLogError as error:
                        replica.wait_for_operator(str(error))
            if self._context.disk_space[volume.path].has_failed_write:
                for replica in needed:
                    if not (replica.failure or replica.log):
                        replica.fail(FULL_DISK)

    def remove(self, replica: Partition) -> None:
        async def remove() -> None:
            await self._clear(replica.folder, await replica.close(flush=False), True)

        self._in_turn(remove)

    def clear(self, folder: PartitionDir, log: Log | None = None, *, has_moved: bool) -> None:
        self._in_turn(partial(self._clear, folder, log, has_moved))

    async def _clear(self, folder: PartitionDir, log: Log | None, has_moved: bool) -> None:
        storage, volume = self._storage, self._storage.volume_of(folder)
        image = self._context.metadata_log.image
        self._unwanted[folder] = has_moved
        # Deleting a topic is a way to make room, so that is tried on a full disk too.
        if volume.is_dead or (volume.trouble and folder.topic_id not in image.deleted_topics):
            if log:
                log.close()
            return
        with self._volumes.guard(volume):
            if log is None and await storage.exists(folder):
                if has_moved and folder.topic_id in image.topics:
                    with suppress(UnusableLogError):
                        log = await storage.open(folder, TopicConfig.resolve())
                if log is None:
                    await storage.discard(folder)
            if log:
                await storage.retire(folder, log)
            self._unwanted.pop(folder)

    def set_aside(self, folder: PartitionDir, log: Log) -> None:
        async def set_aside() -> None:
            with self._volumes.guard(self._storage.volume_of(folder)):
                await self._storage.set_aside(folder, log)

        self._in_turn(set_aside)

    def clear_unwanted(self) -> None:
        for folder, has_moved in self._unwanted.items():
            self.clear(folder, has_moved=has_moved)

    def reopen(self, replica: Partition) -> None:
        clock = self._context.host.clock

        async def reopen() -> None:
            started_ms = clock.monotonic_ms()
            await replica.reopen()
            if replica.failure and replica.failure.needs_operator:
                # An attempt may read the whole log, and the operator may be hours away.
                now_ms = clock.monotonic_ms()
                replica.next_reopen_ms = now_ms + (now_ms - started_ms) * REOPEN_BACKOFF_FACTOR

        if clock.monotonic_ms() >= replica.next_reopen_ms:
            self._in_turn(reopen)
