"""One partition's replica on this broker: its role, and the disk work that a role needs.

Disk work runs in a worker, one job at a time. While the log is being created or cut, or has failed,
`log` is None and the replica neither leads nor fetches; it takes up its latest role afterwards.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from floodmark import events
from floodmark.config.topic import TopicConfig
from floodmark.host.files import is_disk_full
from floodmark.host.interface import Timer
from floodmark.log.directory import PartitionDir
from floodmark.log.epochs import NO_EPOCH
from floodmark.log.flush import Flush
from floodmark.log.log import Log
from floodmark.log.missing_segments import UnusableLogError
from floodmark.log.segment import DamageError
from floodmark.log.start_state import LogStartState
from floodmark.log.tails import COMMITTED, MAY_BE_COMMITTED
from floodmark.metadata.ledger import election_that_lost
from floodmark.metadata.model import NO_LEADER, Committed, LogReport, PartitionState
from floodmark.metadata.records import ElectBestLog, FailReplica, Record, ReportLog, RestoreReplica
from floodmark.metadata.recovery import choose_leader
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.protocol.batch import BatchHeader, gap_batch, is_intact, read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import split_batches
from floodmark.replication import deletion
from floodmark.replication.context import Context
from floodmark.replication.leader import Leader
from floodmark.replication.throttle import Throttle
from floodmark.storage.log_manager import Storage

REPORTED_EPOCHS = 16
NOTHING_COMMITTED = Committed(NO_EPOCH - 1, 0, 0)  # Below even what an empty log gives.
_TRIM_RETRY_MS = 1000
_FLUSH_NEVER_MS = 1 << 40  # Decades; no timer is set from here on.


def _rest_of_filler(header: BatchHeader, offset: int) -> tuple[memoryview, BatchHeader]:
    """Compaction has merged batches that this replica holds with some that it does not."""
    header.base_offset, header.last_offset_delta = offset, header.last_offset - offset
    batch = memoryview(gap_batch(header))
    return batch, read_header(batch)


class Failure(NamedTuple):
    reason: str
    intact: bool
    start_afresh: bool = False
    needs_operator: bool = False


DAMAGED_LOG = Failure("its log is damaged", intact=False, start_afresh=True)
FULL_DISK = Failure("its disk is full", intact=True)


class Partition:
    def __init__(
        self,
        context: Context,
        storage: Storage,
        folder: PartitionDir,
        key: tuple[bytes, int],
        committed: Committed,
        *,
        on_wish: Callable[["Partition"], None],
        on_change: Callable[["Partition"], None],
        on_damage: Callable[["Partition", int], None],
    ) -> None:
        """`on_wish` asks for `decide` to be called; `on_change` says that `source` may differ."""
        self.key = key
        self.folder = folder
        self.name = folder.path.name
        self.log: Log | None = None
        self.leader: Leader | None = None
        self.state = PartitionState((), NO_LEADER, -1, ())
        self.config = TopicConfig.resolve()
        self.flushing: asyncio.Task[object] | None = None
        self._context = context
        self._storage = storage
        self._space = context.disk_space[folder.path.parent]
        self._me = context.config.broker_id
        self._on_wish = on_wish
        self._on_change = on_change
        self._on_damage = on_damage
        self.failure: Failure | None = None
        self.next_reopen_ms = 0
        self._min_isr = 1
        self._high_watermark = 0  # While not leading.
        self._end_before_reopening = 0
        self._committed = committed  # As it is remembered on disk.
        self._announced_epoch = -1
        self._halted = False
        self.disk = asyncio.Lock()
        self._flush_timer: Timer | None = None
        self._flush_overdue = False
        self._trimming = False
        # While copying a compacted log: what it has so far fits a leader that purged up to here.
        self._fits_purge = 0

    @property
    def live_log(self) -> Log | None:
        return None if self._halted else self.log

    @property
    def high_watermark(self) -> int:
        return self.leader.progress.high_watermark if self.leader else self._high_watermark

    @property
    def is_offline(self) -> bool:
        return self.state.leader == NO_LEADER and not self._halted

    @property
    def is_below_min_isr(self) -> bool:
        return len(self.state.isr) < self._min_isr

    # Remembering what is committed

    def remembered_high_watermark(self, log: Log) -> int:
        # The log may have been truncated and refilled since.
        epoch, end = log.epochs.end_of(self._committed.epoch, log.end_offset)
        is_same_epoch = epoch == self._committed.epoch
        return min(self._committed.high_watermark, end) if is_same_epoch else log.start_offset

    def _remember_high_watermark(self) -> None:
        if (log := self.live_log) is None:
            return
        offset = self.high_watermark
        committed = Committed(log.epochs.epoch_at(offset - 1), offset, log.start_offset)
        # A log that has lost records keeps the evidence until an election has had its use of it.
        if committed > self._committed or (
            committed != self._committed and self._me in self.state.isr
        ):
            self._committed = committed
            self._storage.watermarks.remember(self.folder.path.parent, self.key, committed)

    def _committed_to_report(self) -> Committed | None:
        image, (epoch, offset, _) = self._context.metadata_log.image, self._committed
        if image.format < 3 or epoch <= NO_EPOCH:
            return None
        was_given_up = election_that_lost(image.ledger.elections(self.key), epoch, offset - 1)
        return None if was_given_up else self._committed

    # Roles

    def update(self, state: PartitionState, config: TopicConfig, min_isr: int) -> None:
        if (state, config, min_isr) == (self.state, self.config, self._min_isr):
            return
        old, self.state, self.config, self._min_isr = self.state, state, config, min_isr
        if self.leader and state.leader_epoch != self.leader.epoch:
            self._step_down(self.leader)
        if self.leader and state.isr != old.isr:
            self._context.host.emit(events.IsrChanged(self.name, old.isr, state.isr, state.cause))
        self._take_role()

    def attach(self, log: Log, high_watermark: int) -> None:
        is_trusted = self._me in (*self.state.isr, *self.state.elr)
        # A follower may have confirmed records beyond the high watermark that it has heard of.
        lost_to_damage = log.was_cut_short and log.end_offset < self._end_before_reopening
        if is_trusted and (log.end_offset < high_watermark or log.has_new_gap or lost_to_damage):
            self.fail(Failure("its log has lost committed records", intact=False))
        if self.failure:
            log.close()
            return
        self.log = log
        self._high_watermark = min(max(high_watermark, log.start_offset), log.end_offset)
        self._take_role()

    def halt(self) -> None:
        """Stop for good; from here on the log does not grow."""
        self._halted = True
        if self.leader:
            self._step_down(self.leader)
        if self._flush_timer:
            self._flush_timer.cancel()
        self._on_change(self)

    def _step_down(self, leader: Leader) -> None:
        self._high_watermark, self.leader = leader.progress.high_watermark, None
        leader.resign()

    def _take_role(self) -> None:
        log, state = self.log, self.state
        if self._halted or log is None:
            return
        log.config = self.config
        self._remember_high_watermark()
        if self._me in state.offline_replicas:
            self._on_change(self)
            return
        if state.leader == self._me and (origin := deletion.origin_past(log, state.deletion)):
            reason = "all that it holds has been deleted"
            self._context.host.emit(events.StartedAfresh(self.name, origin.first_base, reason))
            self._rebuild(0, partial(self._storage.restart, self.folder, log, origin))
            return
        if state.leader == self._me and self._lower_purge_mark(log, 0):
            return
        if state.leader_epoch != self._announced_epoch:
            self._announce(log)
        if state.leader == self._me:
            if state.deletion:
                committed = deletion.known_committed(log, state.deletion)
                self._high_watermark = max(self._high_watermark, committed)
            self.leader = self.leader or Leader(
                self._context,
                self.key,
                log,
                state,
                min_isr=self._min_isr,
                high_watermark=self._high_watermark,
                on_append=self.consider_flush,
                on_commit=self._remember_high_watermark,
                on_wish=partial(self._on_wish, self),
                on_error=self.storage_failed,
            )
            self.leader.update(state, self._min_isr)
            self._apply_deletion()
        self.consider_flush()
        self._on_change(self)

    def _announce(self, log: Log) -> None:
        state, emit = self.state, self._context.host.emit
        self._announced_epoch = epoch = state.leader_epoch
        if state.leader == NO_LEADER:
            emit(events.WentOffline(self.name, epoch, state.cause))
        elif state.leader != self._me:
            emit(events.BecameFollower(self.name, state.leader, epoch, state.cause))
        else:
            emit(events.BecameLeader(self.name, epoch, log.end_offset, state.isr, state.cause))
            if state.loss_marks and state.loss_marks[-1].leader_epoch == epoch:
                emit(events.LossPossible(self.name, log.end_offset, state.cause))

    def decide(self) -> list[Record]:
        if self.leader:
            return self.leader.decide()
        image, state, log = self._context.metadata_log.image, self.state, self.log
        if self.is_ailing:
            return self._report_health()
        if log is None or not self.is_offline or not image.is_running(self._me):
            return []
        if all(report.broker != self._me for report in state.reports):
            epochs, end_offset = deletion.epochs_as_leader(log, state.deletion)
            ends = epochs.newest_ends(REPORTED_EPOCHS, end_offset)
            known_from = epochs.starts[-len(ends)][1] if ends else 0
            report = LogReport(self._me, ends, known_from, self._committed_to_report())
            return [ReportLog(*self.key, report)]
        choice = choose_leader(image, state, allow_unclean=self.config.unclean_leader_election)
        # Every replica reaches the same choice, so only the winner need write it down.
        if choice is None or choice.leader != self._me:
            return []
        if choice.unclean and self._me in state.adding and not log.end_offset:
            return []  # Or merely ordering a move would empty an offline partition.
        return [ElectBestLog(*self.key, *choice, self._context.host.clock.wall_ms())]

    # Failing

    @property
    def is_ailing(self) -> bool:
        return not self._halted and (
            self.failure is not None or self._me in self.state.offline_replicas
        )

    @contextmanager
    def using_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.storage_failed(error)

    @contextmanager
    def _replacing_log(self) -> Iterator[None]:
        with self.using_disk():
            try:
                yield
            except DamageError:
                self.fail(DAMAGED_LOG)
            except UnusableLogError as error:
                self.wait_for_operator(str(error))

    def wait_for_operator(self, reason: str) -> None:
        """Leave the log as it is, and try it again from time to time."""
        failure = Failure(reason, intact=False, needs_operator=True)
        if failure != self.failure:
            self._context.host.emit(events.LogUnusable(self.name, reason))
            self.failure = None  # The newest reason is the one to act on.
            self.fail(failure)

    def storage_failed(self, error: OSError) -> None:
        if isinstance(error, DamageError):
            self._on_damage(self, error.base_offset)
        elif is_disk_full(error):
            self._space.has_failed_write = True
            self.fail(FULL_DISK)
        elif self._storage.is_fault_of(self.folder, error):
            self.fail(Failure(f"its files were changed while in use ({error})", intact=False))
        else:
            self._storage.volumes.fail(self._storage.volume_of(self.folder), error)

    def fail(self, failure: Failure) -> None:
        if self.failure and (failure.intact or not self.failure.intact):
            return
        self.failure, log, self.log = failure, self.log, None
        if log:
            self._end_before_reopening = log.end_offset
        if self.leader:
            self._step_down(self.leader)

        async def close(log: Log) -> None:
            async with self.disk:
                log.close()

        if log:
            self._context.host.tasks.spawn(close(log))
        self._on_change(self)

    def _report_health(self) -> list[Record]:
        if not self.failure:
            return [RestoreReplica(*self.key, self._me)] if self.log else []
        reason, intact = self.failure.reason, self.failure.intact
        return [] if self.is_known_failed else [FailReplica(*self.key, self._me, intact, reason)]

    @property
    def is_known_failed(self) -> bool:
        """Until the cluster knows, a log that came back shorter would still be trusted."""
        state, me = self.state, self._me
        is_vouched_for = me in state.elr or (
            me in state.last_known_elr and me not in state.possibly_lost_data
        )
        return me in state.offline_replicas and bool(
            self.failure and (self.failure.intact or not is_vouched_for)
        )

    @property
    def is_dispensable(self) -> bool:
        others = len(self.state.isr) - (self._me in self.state.isr)
        return others >= max(min(self._min_isr, self.state.replication_factor - 1), 1)

    async def reopen(self) -> None:
        storage, folder = self._storage, self.folder
        async with self.disk:
            failure = self.failure
            if failure is None or self._halted or storage.volume_of(folder).trouble:
                return
            if self._space.has_failed_write:
                return
            with self._replacing_log():
                if not await storage.exists(folder):
                    await storage.create_again(folder, is_dispensable=self.is_dispensable)
                log = await storage.open(folder, self.config)
                if failure.start_afresh and self.is_dispensable:
                    self._context.host.emit(events.StartedAfresh(self.name, 0, failure.reason))
                    log = await storage.restart(folder, log, LogStartState())
                if self.failure is failure and not storage.volume_of(folder).trouble:
                    self.failure, self._fits_purge = None, 0
                self.attach(log, self._high_watermark)

    # Following

    @property
    def source(self) -> int | None:
        """The broker to fetch from now."""
        log = self.log
        if (
            self._halted
            or self.is_ailing
            or log is None
            or self.state.leader in (self._me, NO_LEADER)
        ):
            return None
        return self.state.leader

    @property
    def throttle(self) -> Throttle | None:
        throttle, listed = self._context.receiving, self.config.throttled_followers
        applies = listed and self._me not in self.state.isr and throttle.covers(listed, self.key[1])
        return throttle if applies else None

    @property
    def owes_flush(self) -> bool:
        """A fetch tells the leader that all before it is safe here, so it must wait."""
        log = self.log
        return bool(log and log.config.flush_messages == 1 and log.durable_offset < log.end_offset)

    def decline_for_lack_of_space(self) -> bool:
        """True if fetched records must not be copied now. The replica then leaves the ISR."""
        leader = self._context.metadata_log.image.brokers[self.state.leader]
        is_internal = self.name.rpartition("-")[0] in INTERNAL_TOPICS
        if is_internal or self._space.has_room_to_copy(leader_is_full=leader.has_full_disk):
            return False
        if self._me in self.state.isr:
            self.fail(FULL_DISK)  # Otherwise writes would wait until it had lagged for long enough.
        return True

    def copy(self, log: Log, batches: memoryview, leader_high_watermark: int) -> None:
        for header, batch in split_batches(batches):
            if (
                not header.record_count
                and header.base_offset < log.end_offset <= header.last_offset
            ):
                batch, header = _rest_of_filler(header, log.end_offset)
            if (
                header.base_offset != log.end_offset
                or not log.epochs.last_epoch <= header.leader_epoch <= self.state.leader_epoch
                or not is_intact(batch, header)
            ):
                raise ApiError(
                    ErrorCode.CORRUPT_MESSAGE, f"its batch at offset {log.end_offset} is damaged"
                )
            log.append(batch, header)
            self._space.note_append(header.size)
            self.consider_flush()
        if (committed := min(leader_high_watermark, log.end_offset)) > self._high_watermark:
            self._high_watermark = committed
            self._remember_high_watermark()
        if log.transactions.unsettled:
            log.last_stable_offset(self._high_watermark)  # Forgets the settled ones.

    def must_rebuild(self, log: Log, first_base: int, epoch: int, purged: int) -> bool:
        """Given where the leader's log begins, and below which offset it may lack tombstones.

        True if the log is now being changed, so that the fetch must be made again.
        """
        self._fits_purge = min(self._fits_purge, purged)
        if log.end_offset < first_base:
            reason = "the leader has deleted the records that come next"
        elif max(log.end_offset, self._fits_purge) < purged:
            # Going on would keep values whose deletion it can no longer learn of.
            reason = "the leader has removed tombstones that this replica never got"
        else:
            return self._lower_purge_mark(log, purged)
        self._context.host.emit(events.StartedAfresh(self.name, first_base, reason))
        epochs = ((epoch, first_base - 1),) if epoch >= 0 else ()
        origin = LogStartState(first_base, first_base, epochs, purged_through=purged)
        self._rebuild(0, partial(self._storage.restart, self.folder, log, origin))
        self._fits_purge = purged
        return True

    def _lower_purge_mark(self, log: Log, leaders_mark: int) -> bool:
        """A copy was broken off, and what follows will have its tombstones.

        Left beyond the log's end, the mark could make complete replicas start afresh.
        """
        mark = max(log.end_offset, leaders_mark)
        if log.origin.purged_through <= mark:
            return False

        async def lower() -> Log:
            await self._storage.set_origin(log, replace(log.origin, purged_through=mark))
            return log

        fits = self._fits_purge
        self._rebuild(log.end_offset, lower)
        self._fits_purge = fits
        return True

    def cut_to_match(self, log: Log, leader_epoch: int, leader_end: int) -> None:
        """The leader's greatest epoch up to our last one ends at `leader_end`."""
        # We may lack that epoch, or have less of it: then the next fetch goes further back.
        _, own_end = log.epochs.end_of(leader_epoch, log.end_offset)
        offset = min(own_end, leader_end)
        assert offset < log.end_offset
        first_epoch = log.epochs.epoch_at(offset)
        forked = any(mark.leader_epoch > first_epoch for mark in self.state.loss_marks)
        cause = MAY_BE_COMMITTED if forked else "never committed"
        if offset < self._high_watermark and not forked:
            cause = COMMITTED
        self._rebuild(offset, partial(self._storage.cut, self.folder, log, offset, cause))

    def _rebuild(self, kept: int, work: Callable[[], Awaitable[Log]]) -> None:
        async def rebuild() -> None:
            async with self.disk:
                if not self.failure:
                    with self._replacing_log():
                        self.attach(await work(), self.high_watermark)

        self.log, self._fits_purge, self._end_before_reopening = None, 0, kept
        self._high_watermark = min(self._high_watermark, kept)
        self._on_change(self)
        self._context.host.tasks.spawn(rebuild())

    # Deleting

    def _apply_deletion(self) -> None:
        """As leader, hide what the metadata says was deleted. The followers learn it from here."""
        leader, deleted = self.leader, self.state.deletion
        if leader is None or deleted is None:
            return
        deletion.skip_deleted_offsets(leader, deleted)
        self.move_start(deleted.offset)
        # The start cannot pass the high watermark. It keeps up with it, so nothing shows between.
        if leader.log.start_offset < deleted.offset:
            leader.commit_watchers[self._apply_deletion] = None
        else:
            leader.commit_watchers.pop(self._apply_deletion, None)

    def move_start(self, offset: int) -> None:
        """Hide the committed records below the offset now, and free their space soon."""
        if (log := self.live_log) and (
            offset := min(offset, self.high_watermark)
        ) > log.start_offset:
            if self.leader:
                self.leader.wake_sleepers()
            log.start_offset = offset
            self._remember_high_watermark()
            if not self._trimming:
                self._trimming = True
                self._context.host.tasks.spawn(self._trim())

    async def _trim(self) -> None:
        async with self.disk:
            self._trimming = False
            if (log := self.live_log) and log.start_offset > log.origin.start_offset:
                with self.using_disk():
                    if not await self._storage.trim(log):
                        self._space.has_failed_write = self._trimming = True
                        clock, spawn = self._context.host.clock, self._context.host.tasks.spawn
                        clock.call_later(_TRIM_RETRY_MS, lambda: spawn(self._trim()))
        self.consider_flush()
        self._on_change(self)

    # Flushing

    def consider_flush(self) -> None:
        log = self.log
        if log is None or self.flushing or self._halted:
            return
        unflushed = log.end_offset - log.durable_offset
        if unflushed >= log.config.flush_messages or log.needs_checkpoint or self._flush_overdue:
            self.flushing = self._context.host.tasks.spawn(self._flush())
        elif unflushed and log.config.flush_ms < _FLUSH_NEVER_MS and self._flush_timer is None:
            clock = self._context.host.clock
            self._flush_timer = clock.call_later(log.config.flush_ms, self._flush_time_is_up)

    def _flush_time_is_up(self) -> None:
        self._flush_timer, self._flush_overdue = None, True
        self.consider_flush()

    @property
    def _may_flush(self) -> bool:
        """A failed fsync is never retried: the kernel may have dropped the pages, and would then
        report success. A checkpoint would go on to vouch for bytes that are not there."""
        return not self._storage.volume_of(self.folder).is_dead

    async def _flush(self) -> None:
        async with self.disk:
            self._flush_overdue = False
            if (log := self.log) and self._may_flush:
                # Whatever is appended meanwhile shares the next fsync.
                with self.using_disk():
                    flush = Flush(log, checkpoint=log.needs_checkpoint)
                    await self._context.host.workers.run(flush.run)
                    flush.finish()
        self.flushing = None
        if self.leader:
            self.leader.advance()
        self.consider_flush()
        self._on_change(self)

    async def close(self, *, flush: bool) -> Log | None:
        """Call after `halt`. Waits for disk work that is under way."""
        # A cut that was only just ordered has not reached the lock yet.
        await asyncio.sleep(0)
        async with self.disk:
            log, self.log = self.log, None
            flush = flush and self._may_flush
            if log and flush and (log.batches_since_checkpoint or log.needs_checkpoint):
                with self.using_disk():
                    await self._context.host.workers.run(Flush(log, checkpoint=True).run)
            if log:
                log.close()
            return log
