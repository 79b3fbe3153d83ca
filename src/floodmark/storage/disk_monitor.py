"""Watching this broker's disks for space, and telling the cluster when one is full.

A leader on a full disk needs to know which other brokers have room, to hand over to one of them.
"""

from contextlib import suppress

from floodmark.config.broker import BrokerConfig
from floodmark.events import DiskFull, DiskHasRoom
from floodmark.host.broker_host import BrokerHost
from floodmark.host.tasks import Wakeup
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog, OutcomeUnknownError
from floodmark.metadata.records import MetadataRecord, SetDiskFull
from floodmark.storage.disk_space import DiskSpace
from floodmark.storage.log_dirs import LogDirs

CHECK_INTERVAL_MS = 500


class DiskMonitor:
    def __init__(
        self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog, log_dirs: LogDirs
    ) -> None:
        self._log_dirs = log_dirs
        self._config = config
        self._host = host
        self._metadata_log = metadata_log
        self._changed = Wakeup(host.clock)

    def start(self) -> None:
        # A store or a disk that hangs must not hold up the checks of the others.
        self._host.tasks.spawn(self._publish())
        for each in self._log_dirs:
            if each.claimed:
                self._host.tasks.spawn(self._watch(each.space))

    async def _watch(self, space: DiskSpace) -> None:
        was_full = False
        while True:
            await space.check()
            if space.is_full != was_full:
                was_full, path = space.is_full, str(space.path)
                event = DiskFull(path, space.describe()) if was_full else DiskHasRoom(path)
                self._host.emit(event)
            if self._decide(self._metadata_log.image):
                self._changed.ring()
            await self._host.clock.sleep(CHECK_INTERVAL_MS)

    async def _publish(self) -> None:
        while True:
            await self._changed.wait()
            with suppress(OutcomeUnknownError):
                await self._metadata_log.propose(self._decide)

    def _decide(self, image: Image) -> list[MetadataRecord]:
        me = self._config.broker_id
        is_full = any(each.space.is_full for each in self._log_dirs)
        is_changed = image.is_running(me) and image.brokers[me].has_full_disk != is_full
        return [SetDiskFull(me, is_full)] if is_changed and image.format >= 3 else []
