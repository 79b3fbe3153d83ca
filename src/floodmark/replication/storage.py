"""The slow work on a broker's data directory: done in workers, and reported as events."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import PurePath

from floodmark import events
from floodmark.config.topic import TopicConfig
from floodmark.log.directory import DataDirectory, Folder
from floodmark.log.log import Log
from floodmark.log.recovery import SaveTail, cut_log, open_log
from floodmark.log.tails import Tail
from floodmark.protocol.ids import id_text
from floodmark.replication.context import Context


class Storage:
    def __init__(self, context: Context, directory: DataDirectory) -> None:
        self.directory = directory
        self._context = context
        self._run = context.host.workers.run
        self._expiring = asyncio.Lock()

    async def open(self, folder: Folder, config: TopicConfig) -> Log:
        opening = partial(open_log, self._context.host.disk, folder.path, config)
        return await self._saving_tails(folder, "torn or damaged", opening)

    async def create(self, topic: str, key: tuple[bytes, int], config: TopicConfig) -> Log:
        folder = await self._run(partial(self.directory.create_folder, topic, *key))
        return await self.open(folder, config)

    async def cut(self, folder: Folder, log: Log, offset: int, cause: str) -> Log:
        return await self._saving_tails(folder, cause, partial(cut_log, log, offset))

    async def discard(self, folder: Folder) -> None:
        """Only the cluster's word that the topic was deleted lets records be erased."""
        if folder.topic_id in self._context.journal.image.deleted_topics:
            await self._run(partial(self.directory.delete_folder, folder))
        else:
            path = await self._run(partial(self.directory.set_aside, folder))
            self._context.emit(events.LogSetAside(folder.path.name, str(path)))

    async def expire_tails(self) -> None:
        config = self._context.config
        expire = partial(
            self.directory.tails.expire,
            max_bytes=config.saved_tails_max_bytes,
            max_age_ms=config.saved_tails_max_ms,
        )
        async with self._expiring:
            for path in await self._run(expire):
                self._context.emit(events.TailExpired(str(path)))

    async def _saving_tails(
        self, folder: Folder, cause: str, work: Callable[[SaveTail], Log]
    ) -> Log:
        saved: list[Tail] = []

        def save(offset: int, pieces: list[tuple[PurePath, int]]) -> None:
            tail = Tail(id_text(folder.topic_id or b""), folder.path.name, offset, cause)
            saved.append(self.directory.tails.save(tail, pieces))

        log = await self._run(partial(work, save))
        for tail in saved:
            self._context.emit(
                events.TailCut(tail.folder, tail.first_offset, tail.size, tail.cause, tail.path)
            )
        if saved:
            await self.expire_tails()
        return log
