"""Telling the cluster which deleted topics this broker has erased, so that it may forget them."""

from contextlib import suppress

from floodmark.host.tasks import Wakeup
from floodmark.metadata.deleted_topics import MIN_REMEMBERED
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import OutcomeUnknownError
from floodmark.metadata.records import ConfirmTopicsErased, Record
from floodmark.replication.context import Context
from floodmark.storage.folders import Folders

RETRY_MS = 1000
_NEEDED_FORMAT = 3


class ErasureReporter:
    def __init__(self, context: Context, folders: Folders) -> None:
        self._metadata_log = context.metadata_log
        self._me = context.config.broker_id
        self._folders = folders
        self._wakeup = Wakeup(context.host.clock)
        self._clock = context.host.clock
        self._newest = b""  # The last deleted topic whose erasure has been ordered.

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

        def decide(image: Image) -> list[Record]:
            can_write = image.format >= _NEEDED_FORMAT and self._me in image.brokers
            return [ConfirmTopicsErased(self._me, newest)] if can_write else []

        await self._folders.wait()
        if self._folders.has_done_all_work:
            await self._metadata_log.propose(decide)
