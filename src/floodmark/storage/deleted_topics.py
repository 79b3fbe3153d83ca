"""Telling the cluster which deleted topics this broker has erased, so that it may forget them."""

from contextlib import suppress

from floodmark.config.broker import BrokerConfig
from floodmark.host.broker_host import BrokerHost
from floodmark.host.tasks import Wakeup
from floodmark.metadata.deleted_topics import MIN_REMEMBERED
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog, OutcomeUnknownError
from floodmark.metadata.records import ConfirmTopicsErased, MetadataRecord
from floodmark.storage.log_manager import LogManager

RETRY_MS = 1000
_NEEDED_FORMAT = 3


class ErasureReporter:
    def __init__(
        self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog, logs: LogManager
    ) -> None:
        self._metadata_log = metadata_log
        self._me = config.broker_id
        self._logs = logs
        self._wakeup = Wakeup(host.clock)
        self._clock = host.clock
        self._newest = b""  # This is the last deleted topic whose erasure has been ordered.

    @property
    def _is_due(self) -> bool:
        image = self._metadata_log.image
        backlog = image.deleted_topics.backlog_of(self._me)
        return backlog >= MIN_REMEMBERED and image.format >= _NEEDED_FORMAT

    def notice(self) -> None:
        """Call when the image has changed, once the erasures that it asks for are ordered."""
        if self._is_due:
            self._newest = next(reversed(self._metadata_log.image.deleted_topics.ids))
            self._wakeup.ring()

    async def run(self) -> None:
        while True:
            while self._is_due:
                with suppress(OutcomeUnknownError):
                    await self._confirm()
                await self._clock.sleep(RETRY_MS)
            await self._wakeup.wait()

    async def _confirm(self) -> None:
        newest = self._newest

        def decide(image: Image) -> list[MetadataRecord]:
            can_write = image.format >= _NEEDED_FORMAT and self._me in image.brokers
            return [ConfirmTopicsErased(self._me, newest)] if can_write else []

        await self._logs.wait_for_directories()
        if self._logs.has_removed_all:
            await self._metadata_log.propose(decide)
