"""The high watermarks that this broker remembers, in each of its data directories."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePath

from floodmark.log.epochs import NO_EPOCH
from floodmark.metadata.model import Committed
from floodmark.protocol.ids import TopicIdPartition
from floodmark.replication.context import Context
from floodmark.storage.high_watermark_file import HighWatermarkFile
from floodmark.storage.log_dirs import LogDirs


class HighWatermarks:
    def __init__(self, context: Context, volumes: LogDirs) -> None:
        self.files: dict[PurePath, HighWatermarkFile] = {}
        self._context = context
        self._volumes = volumes

    async def load(self) -> None:
        def load(path: PurePath) -> None:
            self.files[path] = HighWatermarkFile(self._context.host.disk, path)

        for volume in self._volumes.readable():
            await self._volumes.write_unless_full(volume, partial(load, volume.path))

    async def claim(self, incarnation: str, previous: str) -> None:
        await self._for_each(lambda file: file.claim(incarnation, previous))

    def remember(self, log_dir: PurePath, key: TopicIdPartition, committed: Committed) -> None:
        if file := self.files.get(log_dir):
            file.remember(key, committed)

    async def note_created(self, log_dir: PurePath, keys: list[TopicIdPartition]) -> None:
        """Durable on return, so that a removed folder is missed even after a power cut."""
        if file := self.files.get(log_dir):
            for key in keys:
                if key not in file:
                    file.remember(key, Committed(NO_EPOCH, 0, 0))
            await self._volumes.write_unless_full(self._volumes[log_dir], file.sync)

    def forget(self, key: TopicIdPartition) -> None:
        for file in self.files.values():
            file.forget(key)

    def disown_failed_directories(self) -> None:
        """A failed fsync can drop writes without a reboot, and no log would show it."""
        for volume in self._volumes:
            if volume.is_dead and (file := self.files.get(volume.path)):
                file.disown()

    async def run(self) -> None:
        while True:
            interval_ms = self._context.config.high_watermark_checkpoint_interval_ms
            await self._context.host.clock.sleep(interval_ms)
            await self.sync()

    async def sync(self) -> None:
        if not all(file.is_synced for file in self.files.values()):
            await self._for_each(HighWatermarkFile.sync)

    async def _for_each(self, work: Callable[[HighWatermarkFile], None]) -> None:
        for volume in self._volumes.readable():
            if file := self.files.get(volume.path):
                await self._volumes.write_unless_full(volume, partial(work, file))
