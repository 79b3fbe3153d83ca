"""Freeing disk space: retention, which the leader decides, and compaction, which each replica does.

Nothing here holds a replica's disk for longer than it takes to switch files.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from floodmark.events import Compacted, CompactionPutOff
from floodmark.host.files import is_disk_full
from floodmark.log.checkpoint import remove_checkpoints
from floodmark.log.compaction import BYTES_PER_KEY, Cleaning, Work, is_overdue, plan_cleaning
from floodmark.log.log import Log
from floodmark.log.retention import retained_from
from floodmark.log.segment import Segment, SegmentSummary, remove_segments
from floodmark.replication.context import Context
from floodmark.replication.partition import Partition
from floodmark.storage.log_manager import Storage


class _Overtaken(Exception):
    """The log was cut, trimmed or closed, or the disk is too full, so the cleaning is dropped."""


class Upkeep:
    def __init__(
        self, context: Context, storage: Storage, replicas: Callable[[], list[Partition]]
    ) -> None:
        self._context = context
        self._clock = context.host.clock
        self._replicas = replicas
        self._storage = storage

    async def enforce_retention(self) -> None:
        while True:
            await self._clock.sleep(self._context.config.retention_check_interval_ms)
            for replica in self._replicas():
                if leader := replica.leader:
                    start = retained_from(
                        leader.log,
                        committed=replica.high_watermark,
                        wall_ms=self._clock.wall_ms(),
                        expiry_ms=self._context.host.clock.expiry_ms(),
                    )
                    replica.move_start(start)

    async def compact(self) -> None:
        while True:
            await self._clock.sleep(self._context.config.cleaner_backoff_ms)
            for replica in self._replicas():
                if replica.config.compact and (log := replica.live_log):
                    with replica.using_disk():
                        await _Pass(self._context, replica, log, self._storage).run()


class _Pass:
    def __init__(self, context: Context, replica: Partition, log: Log, storage: Storage) -> None:
        self._context = context
        self._clock = context.host.clock
        self._in_worker = context.host.workers.run
        self._replica = replica
        self._log = log
        self._storage = storage
        self._draft_path = replica.folder.path.parent / "trash" / "cleaned.log"
        self._first_base = log.segments[0].base_offset

    async def run(self) -> None:
        try:
            await self._clean()
        except (_Overtaken, OSError) as error:
            if isinstance(error, OSError) and not is_disk_full(error):
                raise
            await self._in_worker(partial(self._log.disk.remove, self._draft_path))

    async def _clean(self) -> None:
        log, wall_ms = self._log, self._context.host.clock.expiry_ms()
        if log.segments[-1].summary.size and is_overdue(log, log.segments[-1].summary, wall_ms):
            log.roll()
            self._replica.consider_flush()
        cleaning = plan_cleaning(
            log,
            committed=self._replica.high_watermark,
            wall_ms=wall_ms,
            max_keys=max(self._context.config.cleaner_buffer_bytes // BYTES_PER_KEY, 1),
            # A follower that is catching up would have to start over, perhaps for ever.
            may_purge=not (self._replica.leader and self._replica.leader.has_follower_catching_up),
        )
        if cleaning is None:
            return
        size = log.size
        await self._in_turns(cleaning.build_offset_map())
        for group in cleaning.groups():
            await self._replace(cleaning, group)
        async with self._replica.disk:
            self._check()
            await self._storage.set_origin(
                log, cleaning.finished(log.origin, self._clock.wall_ms())
            )
        log.checkpoint_is_stale = True
        self._replica.consider_flush()
        self._context.host.emit(
            Compacted(self._replica.name, log.origin.cleaned_through, size, log.size)
        )

    def _check(self) -> None:
        log = self._log
        is_current = self._replica.live_log is log and log.config.compact
        if not is_current or log.segments[0].base_offset != self._first_base:
            raise _Overtaken

    async def _in_turns(self, work: Work) -> None:
        with closing(work):
            self._check()
            for _ in work:
                await self._clock.sleep(0)
                self._check()

    async def _replace(self, cleaning: Cleaning, group: list[Segment]) -> None:
        log, disk, path = self._log, self._log.disk, self._draft_path
        # A draft that cannot be finished would only take the last space from everything else.
        _, free = await self._storage.volumes.space(self._storage.volume_of(self._replica.folder))
        if 0 <= free < (needed := sum(segment.summary.size for segment in group)):
            self._context.host.emit(CompactionPutOff(self._replica.name, needed))
            raise _Overtaken
        self._check()
        draft = Segment.draft(disk, path, SegmentSummary(group[0].base_offset))
        try:
            await self._in_turns(cleaning.rewrite(group, draft))
            is_unchanged = len(group) == 1 and not cleaning.has_changed_group
            # The draft stays open until it is fsynced, so that the kernel cannot forget an error.
            await self._in_worker(partial(disk.remove if is_unchanged else disk.sync, path))
        finally:
            draft.release()
        if is_unchanged:
            return
        async with self._replica.disk:
            self._check()
            await self._storage.set_origin(log, cleaning.before_swap(log.origin))
            await self._in_worker(partial(remove_checkpoints, disk, log.directory))
            self._check()
            # On the loop, so that no read can pair the new file with the old index. From here on
            # the other files of the group are leftovers, which recovery would remove too.
            log.swap(group, draft)
            log.transactions.forget_markers(cleaning.purged_markers)
            await self._in_worker(partial(disk.sync, log.directory))
            covered = [segment.base_offset for segment in group[1:]]
            await self._in_worker(partial(remove_segments, disk, log.directory, covered))
