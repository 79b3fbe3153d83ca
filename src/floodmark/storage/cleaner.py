"""The log cleaner: each replica compacts its own log, below what is committed and fsynced.

A pass runs on the event loop in short turns, and hands large batches to a worker. It holds the
log's lock only to switch files.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.events import Compacted, CompactionPutOff
from floodmark.host.broker_host import BrokerHost
from floodmark.host.files import is_disk_full
from floodmark.log.checkpoint import remove_checkpoints
from floodmark.log.cleaner_io import Steps
from floodmark.log.compaction import CleanerPass, is_overdue, plan_cleaning
from floodmark.log.log import Log
from floodmark.log.offset_map import SECRET_BYTES
from floodmark.log.segment import Segment, SegmentSummary, remove_segments
from floodmark.protocol.ids import TopicIdPartition
from floodmark.storage.log_files import LogFiles
from floodmark.storage.log_manager import LogManager
from floodmark.storage.replica_log import ReplicaLog

_LOGS_PER_TURN = 200


class _Aborted(Exception):
    """The log was truncated, trimmed or closed, or the disk is too full, so the pass ends."""


class _LogCleaner:
    def __init__(
        self,
        config: BrokerConfig,
        host: BrokerHost,
        files: LogFiles,
        replica_log: ReplicaLog,
        log: Log,
    ) -> None:
        self._buffer_bytes = config.cleaner_buffer_bytes
        self._host = host
        self._clock = host.clock
        self._in_worker = host.workers.run
        self._replica_log = replica_log
        self._log = log
        self._files = files
        self._draft_path = replica_log.log_dir.path / "trash" / "cleaned.log"
        self._first_base = log.segments[0].base_offset

    async def run(self, *, may_purge: bool) -> None:
        try:
            await self._clean(may_purge)
        except (_Aborted, OSError) as error:
            if isinstance(error, OSError) and not is_disk_full(error):
                raise
            await self._in_worker(partial(self._log.disk.remove, self._draft_path))

    async def _clean(self, may_purge: bool) -> None:
        log, wall_ms = self._log, self._host.clock.expiry_ms()
        if log.segments[-1].summary.size and is_overdue(log, log.segments[-1].summary, wall_ms):
            log.roll()
            self._replica_log.flush_if_due()
        cleaning = plan_cleaning(
            log,
            committed=self._replica_log.high_watermark,
            wall_ms=wall_ms,
            buffer_bytes=self._buffer_bytes,
            secret=self._host.secret(SECRET_BYTES),
            may_purge=may_purge,
        )
        if cleaning is None:
            return
        size = log.size
        await self._in_turns(cleaning.build_offset_map())
        for group in cleaning.groups():
            await self._replace(cleaning, group)
        async with self._replica_log.disk_lock:
            self._check()
            await self._files.set_start_state(
                log, cleaning.final_start_state(log.start_state, self._clock.wall_ms())
            )
        log.checkpoint_is_stale = True
        self._replica_log.flush_if_due()
        self._host.emit(
            Compacted(self._replica_log.name, log.start_state.first_dirty_offset, size, log.size)
        )

    def _check(self) -> None:
        log = self._log
        is_current = self._replica_log.log is log and log.config.compact
        if not is_current or log.segments[0].base_offset != self._first_base:
            raise _Aborted

    async def _in_turns(self, work: Steps[None]) -> None:
        with closing(work):
            self._check()
            for step in work:
                await (self._in_worker(step) if step else self._clock.sleep(0))
                self._check()

    async def _replace(self, cleaning: CleanerPass, group: list[Segment]) -> None:
        log, disk, path = self._log, self._log.disk, self._draft_path
        # A draft that cannot be finished would only take the last space from everything else.
        _, free = await self._files.log_dirs.measure(self._replica_log.log_dir)
        if 0 <= free < (needed := sum(segment.summary.size for segment in group)):
            self._host.emit(CompactionPutOff(self._replica_log.name, needed))
            raise _Aborted
        self._check()
        draft = Segment.create_temporary(disk, path, SegmentSummary(group[0].base_offset))
        try:
            await self._in_turns(cleaning.rewrite(group, draft))
            is_unchanged = len(group) == 1 and not cleaning.has_changed_group
            # The draft stays open until it is fsynced, so that the kernel cannot forget an error.
            if not is_unchanged:
                await self._in_worker(partial(disk.sync, path))
        finally:
            draft.release()
        if is_unchanged:
            await self._in_worker(partial(disk.remove, path))
            return
        async with self._replica_log.disk_lock:
            self._check()
            await self._files.set_start_state(
                log, cleaning.start_state_before_replacing(log.start_state)
            )
            await self._in_worker(partial(remove_checkpoints, disk, log.directory))
            self._check()
            # Freeing a large file is slow, and falls to whoever closes it last.
            replaced = disk.open(group[0].path)
            try:
                # This runs on the loop, so that no read can pair the new file with the old index.
                # Now the group's other files are leftovers, which recovery would remove too.
                log.replace_segments(group, draft)
                log.transactions.forget_markers(cleaning.purged_markers)
            finally:
                await self._in_worker(replaced.close)
            await self._in_worker(partial(disk.sync, log.directory))
            covered = [segment.base_offset for segment in group[1:]]
            await self._in_worker(partial(remove_segments, disk, log.directory, covered))


async def run_cleaner(
    config: BrokerConfig,
    host: BrokerHost,
    logs: LogManager,
    must_keep_tombstones: Callable[[TopicIdPartition], bool],
) -> None:
    while True:
        await host.clock.sleep(config.cleaner_backoff_ms)
        for number, (key, each) in enumerate(list(logs.logs.items()), 1):
            if not number % _LOGS_PER_TURN:
                await host.clock.sleep(0)
            if each.config.compact and (log := each.log):
                with each.catching_disk_errors():
                    cleaner = _LogCleaner(config, host, logs.files, each, log)
                    await cleaner.run(may_purge=not must_keep_tombstones(key))
