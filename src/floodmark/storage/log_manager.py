"""The slow work on a broker's data directory: done in workers, and reported as events."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import PurePath

from floodmark import events
from floodmark.config.topic import TopicConfig
from floodmark.errors import FloodmarkError
from floodmark.host.files import is_disk_full
from floodmark.host.tasks import Wakeup
from floodmark.log.directory import DataDirectory, PartitionDir
from floodmark.log.log import Log
from floodmark.log.missing_segments import UnusableLogError
from floodmark.log.open_segments import OpenSegments
from floodmark.log.recovery import (
    SaveTail,
    copy_tail,
    cut_empties,
    open_log,
    truncate_fully,
    truncate_log,
)
from floodmark.log.retention import origin_at_start
from floodmark.log.segment import DamageError, remove_segments
from floodmark.log.side_files import WRONG_FILE_ERRORS
from floodmark.log.start_state import LogStartState, save_origin
from floodmark.log.tails import DAMAGED, MAY_BE_COMMITTED, Tail
from floodmark.metadata.ledger import Span, first_lost_offset
from floodmark.metadata.model import NO_LEADER
from floodmark.protocol.ids import TopicIdPartition, id_text
from floodmark.replication.context import Context
from floodmark.storage.high_watermarks import HighWatermarks
from floodmark.storage.log_dirs import LogDir, LogDirs


class Storage:
    def __init__(self, context: Context, volumes: LogDirs) -> None:
        self.volumes = volumes
        self.watermarks = HighWatermarks(context, volumes)
        self._context = context
        self._run = context.host.workers.run
        self._open_segments = OpenSegments(context.config.max_open_segments)
        self._expiring = asyncio.Lock()
        self.tails_changed = Wakeup(context.host.clock)

    async def open(self, folder: PartitionDir, config: TopicConfig, fsynced_offset: int = 0) -> Log:
        """Raises `UnusableLogError` if the fault lies with this folder, and not with the disk."""
        if not await self.exists(folder):
            raise UnusableLogError(
                f"{folder.path}/partition.metadata does not name this topic, so the log may be "
                f"another topic's. If it is this one's, write 'topic_id: {id_text(folder.key[0])}' "
                "into that file; if not, move the folder out of log.dirs"
            )
        disk, is_led = self._context.host.disk, self._has_other_leader(folder.key)
        opening = partial(
            open_log,
            disk,
            folder.path,
            config,
            can_fetch_again=is_led,
            fsynced_offset=fsynced_offset,
        )
        try:
            log = await self._saving_tails(folder, DAMAGED, opening)
        except OSError as error:
            if not self.is_fault_of(folder, error):
                raise
            raise UnusableLogError(
                f"its log cannot be opened ({error}). Give the broker's user that file back, with "
                "the right to read and write it"
            ) from None
        self._check_epoch(folder, log)
        for finding in log.findings:
            self._context.host.emit(events.LogFilesChanged(folder.path.name, finding))
        return log

    def _check_epoch(self, folder: PartitionDir, log: Log) -> None:
        """Truncating such a log to match a leader would erase records that were committed."""
        topic = self._context.metadata_log.image.topics.get(folder.key[0])
        if topic and log.epochs.last_epoch > topic.partitions[folder.partition].leader_epoch:
            log.close()
            me = self._context.metadata_log.image.brokers.get(self._context.config.broker_id)
            if me and me.reads_format < 3:
                # That release kept no copy of the metadata, so only the log shows the store's age.
                # Registering in that store would make the latest one look like a fork.
                raise FloodmarkError(
                    f"The metadata store is older than {folder.path}, which holds leader epoch "
                    f"{log.epochs.last_epoch}. Stop every broker, and put the latest store back. "
                    "If there is none, move the store away, and run `floodmark metadata restore`."
                )
            raise UnusableLogError(
                f"its log holds leader epoch {log.epochs.last_epoch}, which the metadata store has "
                "not reached. If the store is an older copy, stop every broker and put the latest "
                "back. If the other replicas are whole, move the folder out of log.dirs"
            )

    def is_fault_of(self, folder: PartitionDir, error: OSError) -> bool:
        """True if the error is about a file of this partition, on a disk that works."""
        return (
            error.errno in WRONG_FILE_ERRORS
            and PurePath(error.filename or "").is_relative_to(folder.path)
            and self._directory(folder).is_present()
        )

    def _has_other_leader(self, key: TopicIdPartition) -> bool:
        topic = self._context.metadata_log.image.topics.get(key[0])
        leader = topic.partitions[key[1]].leader if topic else NO_LEADER
        return leader not in (NO_LEADER, self._context.config.broker_id)

    def volume_of(self, folder: PartitionDir) -> LogDir:
        return self.volumes[folder.path.parent]

    def _directory(self, folder: PartitionDir) -> DataDirectory:
        return self.volume_of(folder).directory

    async def exists(self, folder: PartitionDir) -> bool:
        return await self._run(partial(self._directory(folder).holds, folder))

    async def create(self, folders: list[PartitionDir]) -> None:
        """They are of one directory."""
        await self._run(partial(self._directory(folders[0]).create_folders, folders))
        await self.watermarks.note_created(folders[0].path.parent, [each.key for each in folders])

    async def create_again(self, folder: PartitionDir, *, is_dispensable: bool) -> None:
        """A log of unknown topic may be this one's, so it makes way only if it can be spared."""
        directory = self._directory(folder)
        if is_dispensable and await self._run(partial(directory.has_exact_name, folder)):
            await self.discard(folder._replace(topic_id=None))
        await self.create([folder])

    async def cut(self, folder: PartitionDir, log: Log, offset: int, cause: str) -> Log:
        disowned = self.first_lost_offset(folder.key, log) if cut_empties(log, offset) else None
        if disowned is not None and disowned < offset:
            offset, cause = disowned, MAY_BE_COMMITTED
        log.bound_open_files(None)
        return await self._saving_tails(folder, cause, partial(truncate_log, log, offset))

    def first_lost_offset(self, key: TopicIdPartition, log: Log) -> int | None:
        stretches = log.epochs.stretches(log.segments[0].base_offset, log.end_offset)
        elections = self._context.metadata_log.image.ledger.elections(key)
        return first_lost_offset(elections, (Span(*each) for each in stretches))

    async def _rescue(self, folder: PartitionDir, log: Log) -> Log:
        """Before a whole log goes: it may be the last to hold records that an election lost."""
        disowned = self.first_lost_offset(folder.key, log)
        return log if disowned is None else await self.cut(folder, log, disowned, MAY_BE_COMMITTED)

    async def retire(self, folder: PartitionDir, log: Log) -> None:
        """For a replica that has moved to another broker."""
        topic = self._context.metadata_log.image.topics.get(folder.key[0])
        # A move that drops a replica begins a new epoch. Without one, the metadata is in doubt.
        if (
            topic is None
            or log.epochs.last_epoch >= topic.partitions[folder.partition].leader_epoch
        ):
            log.close()
            await self.discard(folder)
            return
        self._context.host.emit(events.ReplicaRetired(folder.path.name))
        (await self._rescue(folder, log)).close()
        await self._run(partial(self._directory(folder).delete_folder, folder))

    async def set_aside(self, folder: PartitionDir, log: Log) -> None:
        """For a log that restored metadata does not expect. What only it holds is a loss."""
        with suppress(DamageError), closing(log):
            if (disowned := self.first_lost_offset(folder.key, log)) is not None:
                log.bound_open_files(None)
                await self._saving_tails(
                    folder, MAY_BE_COMMITTED, partial(copy_tail, log, disowned)
                )
        await self.discard(folder)

    async def restart(self, folder: PartitionDir, log: Log, origin: LogStartState) -> Log:
        log = await self._rescue(folder, log)
        log.bound_open_files(None)
        return await self._saving_tails(folder, DAMAGED, partial(truncate_fully, log, origin))

    async def set_origin(self, log: Log, origin: LogStartState) -> None:
        if origin != log.origin:
            await self._run(partial(save_origin, log.disk, log.directory, origin))
            log.origin = origin

    async def trim(self, log: Log) -> bool:
        """Make the log's start durable, and remove the segments below it.

        False if the start could not be saved for lack of space. The segments are gone even so.
        """
        if log.start_offset == log.end_offset and log.segments[-1].summary.size:
            log.roll()
        origin = origin_at_start(log)
        if origin.first_base != log.origin.first_base:
            # An origin must never name a segment that a power loss can still take back.
            await self._run(partial(log.disk.sync, log.directory))
        if not await self._set_origin_if_room(log, origin):
            # Only the segments can make room for the origin. After a crash in between, the log
            # starts at its oldest segment, as when an operator has removed the others.
            await self._remove_below(log, origin)
            if not await self._set_origin_if_room(log, origin):
                return False
        log.checkpoint_is_stale = True  # It holds the copy of the origin.
        await self._remove_below(log, origin)
        return True

    async def _set_origin_if_room(self, log: Log, origin: LogStartState) -> bool:
        try:
            await self.set_origin(log, origin)
        except OSError as error:
            if not is_disk_full(error):
                raise
            return False
        return True

    async def _remove_below(self, log: Log, origin: LogStartState) -> None:
        if dropped := log.drop_below(origin.first_base):
            await self._run(partial(remove_segments, log.disk, log.directory, dropped))
            name = log.directory.name
            self._context.host.emit(events.StartMoved(name, origin.start_offset, len(dropped)))

    async def discard(self, folder: PartitionDir) -> None:
        """Only the cluster's word that the topic was deleted lets records be erased."""
        if folder.topic_id in self._context.metadata_log.image.deleted_topics:
            await self._run(partial(self._directory(folder).delete_folder, folder))
        else:
            path = await self._run(partial(self._directory(folder).set_aside, folder))
            self._context.host.emit(events.LogSetAside(folder.path.name, str(path)))

    async def expire_tails(self) -> None:
        config = self._context.config
        limits = {
            "max_bytes": config.saved_tails_max_bytes,
            "saved_before_ms": self._context.host.clock.expiry_ms() - config.saved_tails_max_ms,
        }
        async with self._expiring:
            for volume in self.volumes.usable():
                with self.volumes.guard(volume):
                    for path in await self._run(partial(volume.directory.tails.expire, **limits)):
                        self._context.host.emit(events.TailExpired(str(path)))
                        self.tails_changed.ring()

    async def _saving_tails(
        self, folder: PartitionDir, cause: str, work: Callable[[SaveTail], Log]
    ) -> Log:
        saved: list[Tail] = []

        def save(offset: int, pieces: list[tuple[PurePath, int]]) -> None:
            tail = Tail(id_text(folder.topic_id or b""), folder.path.name, offset, cause)
            saved.append(self._directory(folder).tails.save(tail, pieces))

        log = await self._run(partial(work, save))
        log.bound_open_files(self._open_segments)
        for tail in saved:
            self._context.host.emit(
                events.TailCut(tail.folder, tail.first_offset, tail.size, tail.cause, tail.path)
            )
        if saved:
            self.tails_changed.ring()
            await self.expire_tails()
        return log
