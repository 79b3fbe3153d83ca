"""The high watermarks that this broker remembers, in each of its log directories."""

from collections.abc import Callable
from functools import partial
from pathlib import PurePath

from floodmark.config.broker import BrokerConfig
from floodmark.host.broker_host import BrokerHost
from floodmark.log.epochs import NO_EPOCH
from floodmark.metadata.model import HighWatermarkCheckpoint
from floodmark.protocol.ids import TopicIdPartition
from floodmark.storage.high_watermark_file import HighWatermarkFile
from floodmark.storage.log_dirs import LogDirs


class HighWatermarks:
    def __init__(self, config: BrokerConfig, host: BrokerHost, log_dirs: LogDirs) -> None:
        self.files: dict[PurePath, HighWatermarkFile] = {}
        self._config = config
        self._host = host
        self._log_dirs = log_dirs

    async def load(self) -> None:
        def load(path: PurePath) -> None:
            self.files[path] = HighWatermarkFile(self._host.disk, path)

        for log_dir in self._log_dirs.readable():
            await self._log_dirs.write_unless_full(log_dir, partial(load, log_dir.path))

    async def claim(self, incarnation: str, previous: str) -> None:
        await self._for_each(lambda file: file.claim(incarnation, previous))

    def remember(
        self, log_dir: PurePath, key: TopicIdPartition, committed: HighWatermarkCheckpoint
    ) -> None:
        if file := self.files.get(log_dir):
            file.remember(key, committed)

    async def note_created(self, log_dir: PurePath, keys: list[TopicIdPartition]) -> None:
        """The entries are fsynced, so that a removed directory is missed even after a power cut."""
        if file := self.files.get(log_dir):
            for key in keys:
                if key not in file:
                    file.remember(key, HighWatermarkCheckpoint(NO_EPOCH, 0, 0))
            await self._log_dirs.write_unless_full(self._log_dirs[log_dir], file.sync)

    def forget(self, key: TopicIdPartition) -> None:
        for file in self.files.values():
            file.forget(key)

    def distrust_failed_directories(self) -> None:
        """A failed fsync can drop writes without a reboot, and no log would show it."""
        for log_dir in self._log_dirs:
            if log_dir.has_failed and (file := self.files.get(log_dir.path)):
                file.distrust()

    async def run(self) -> None:
        while True:
            interval_ms = self._config.high_watermark_checkpoint_interval_ms
            await self._host.clock.sleep(interval_ms)
            await self.sync()

    async def sync(self) -> None:
        if not all(file.is_synced for file in self.files.values()):
            await self._for_each(HighWatermarkFile.sync)

    async def _for_each(self, work: Callable[[HighWatermarkFile], None]) -> None:
        for log_dir in self._log_dirs.readable():
            if file := self.files.get(log_dir.path):
                await self._log_dirs.write_unless_full(log_dir, partial(work, file))
