"""One partition for one leader epoch: it takes writes, commits them and proposes ISR changes.

A `Leader` ends with its epoch, and every request waiting on it ends too, so nothing that waits here
can outlive the log it was told about. Nothing here awaits.
"""

import errno
from collections import OrderedDict
from collections.abc import Callable

from floodmark.events import LimitReached, name_brokers
from floodmark.host.files import is_disk_full
from floodmark.log.log import Log
from floodmark.metadata.model import NO_LEADER, PartitionState
from floodmark.metadata.reassignments import can_complete_reassignment
from floodmark.metadata.records import ChangeIsr, EndReassignment, HandOver, Record
from floodmark.protocol.batch import BatchHeader, stamp
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.commit_window import CommitWindow
from floodmark.replication.context import Context
from floodmark.replication.handover import SETTLE_MS, Handover
from floodmark.replication.progress import Progress
from floodmark.replication.throttle import Throttle
from floodmark.storage.disk_monitor import successors_with_room

MAX_OFFERS = 1000

WriteDone = Callable[[ErrorCode], None]
Watchers = dict[Callable[[], None], None]


class Leader:
    def __init__(
        self,
        context: Context,
        key: tuple[bytes, int],
        log: Log,
        state: PartitionState,
        *,
        min_isr: int,
        high_watermark: int,
        on_append: Callable[[], None],
        on_commit: Callable[[], None],
        on_wish: Callable[[], None],
        on_error: Callable[[OSError], None],
    ) -> None:
        """`on_wish` asks for `decide` to be called."""
        self.log = log
        self.state = state
        self.epoch = state.leader_epoch
        self.progress = Progress(
            state,
            min_isr=min_isr,
            max_lag_ms=context.config.replica_lag_time_max_ms,
            epoch_start=log.end_offset,
            high_watermark=high_watermark,
            now_ms=context.host.clock.monotonic_ms(),
        )
        self.space = context.disk_space[log.directory.parent]
        self.handover = Handover()
        self._window = CommitWindow()
        self.resigned = False
        self.append_watchers: Watchers = {}
        self.commit_watchers: Watchers = {}
        # Called once, just before anything changes. Until then a fetch session need not look.
        self.sleepers: Watchers = {}
        log.fresh_from = self._end_at_last_look = log.end_offset
        self._context = context
        self._now = context.host.clock.monotonic_ms
        self.key = key
        self._offered: dict[tuple[int, int], int] = {}  # First sequences, by producer and epoch.
        self._on_append = on_append
        self._on_commit = on_commit
        self._on_wish = on_wish
        self._on_error = on_error
        # Each waits for the offset that it maps to, in order of arrival.
        self._awaiting_commit: OrderedDict[WriteDone, int] = OrderedDict()
        self._awaiting_flush: OrderedDict[WriteDone, int] = OrderedDict()

    def update(self, state: PartitionState, min_isr: int) -> None:
        self.wake_sleepers()
        self.state = state
        self.progress.isr, self.progress.min_isr = state.isr, min_isr
        self.progress.add_newcomers(state)
        if not self.progress.has_min_isr:
            _end_all(self._awaiting_commit, ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND)
        self.advance()
        self.check()

    def resign(self) -> None:
        self.resigned = True
        self.wake_sleepers()
        for writes in (self._awaiting_commit, self._awaiting_flush):
            _end_all(writes, ErrorCode.NOT_LEADER_OR_FOLLOWER)
        _notify(self.append_watchers)
        _notify(self.commit_watchers)

    def wake_sleepers(self) -> None:
        while self.sleepers:
            self.sleepers.popitem()[0]()

    def age_appends(self) -> None:
        """Call at intervals: what is older than one may come from the disk, and is checked."""
        self.log.fresh_from, self._end_at_last_look = self._end_at_last_look, self.log.end_offset

    # Writes

    def check_can_append(self, acks: int) -> int:
        """Refuse a write before anything is appended, or say which `acks` it must wait for."""
        self.wake_sleepers()
        now_ms = self._now()
        if self.resigned or self._context.session.is_stopping or self.handover.is_paused(now_ms):
            raise ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER, "Leadership is being handed over.")
        if now_ms >= self._context.session.expires_ms and not self.may_write_without_session(
            now_ms
        ):
            raise ApiError(
                ErrorCode.NOT_LEADER_OR_FOLLOWER,
                "This broker has lost its session, and may have been replaced as leader.",
            )
        if acks == 1 and self.handover.in_doubt:
            acks = ACKS_ALL
        if acks == ACKS_ALL and not self.progress.has_min_isr:
            raise ApiError(
                ErrorCode.NOT_ENOUGH_REPLICAS,
                f"{len(self.progress.isr)} replica(s) are in sync, and min.insync.replicas asks "
                f"for {self.progress.min_isr}. Bring a follower back, or lower the setting.",
            )
        return acks

    def may_write_without_session(self, now_ms: int) -> bool:
        """True while no other replica can have been elected, as far as a leader can tell."""
        return self._is_followed_since(now_ms - self.max_quiet_ms)

    @property
    def max_quiet_ms(self) -> int:
        """A follower that is still following proves so within this time."""
        config = self._context.config
        return max(config.session_timeout_ms // 2, 3 * config.replica_fetch_wait_max_ms)

    def _is_followed_since(self, since_ms: int) -> bool:
        """True if every replica that could succeed this leader has followed it since then."""
        if len(self.state.replicas) == 1:
            return True
        if self.log.config.unclean_leader_election or len(self.state.isr) == 1:
            return False
        self.wake_sleepers()  # That credits the followers with their sessions' fetches.
        return self.progress.isr_follows_since(since_ms)

    @property
    def may_be_deposed(self) -> bool:
        """True if there is a sign that another replica may lead by now."""
        now_ms = self._now()
        has_session = now_ms < self._context.session.expires_ms
        return (
            self.resigned
            or self.handover.in_doubt
            or not (has_session or self.may_write_without_session(now_ms))
        )

    def has_led_since(self, since_ms: int) -> bool:
        """True if the store or the ISR has proved that no successor had taken over by then.

        A session is no such proof: a broker that holds one can be fenced and not know it yet.
        """
        current_ms = self._context.metadata_log.current_as_of_ms
        is_stored = current_ms is not None and current_ms >= since_ms
        return not self.resigned and (is_stored or self._is_followed_since(since_ms))

    def append(self, batch: memoryview, header: BatchHeader) -> int:
        """Returns the batch's base offset; for a retry, the one that it got the first time."""
        log = self.log
        if header.producer_id >= 0:
            known = log.producers.by_id
            if len(known) >= self._context.config.max_producers and header.producer_id not in known:
                reached = LimitReached(log.directory.name, len(known), "producers", "producers")
                raise ApiError(ErrorCode.POLICY_VIOLATION, reached.describe())
            earlier = log.producers.check(header, first_sequence=self._first_sequence(header))
            if earlier is not None:
                return earlier
            if header.producer_id in log.transactions.open and not header.is_transactional:
                raise ApiError(ErrorCode.INVALID_TXN_STATE, "The producer has an open transaction.")
        if self.space.is_full or not self._try_to_write(batch, header):
            self.record_first_sequence(header)
            raise ApiError(
                ErrorCode.KAFKA_STORAGE_ERROR,
                f"The leader's disk is full: {self.space.describe()}. Free some space, lower a "
                "topic's retention, or delete a topic.",
            )
        self._offered.pop((header.producer_id, header.producer_epoch), None)
        return self._announce_append(header)

    def _try_to_write(self, batch: memoryview, header: BatchHeader) -> bool:
        """False if the disk had no space for it. The log is then as it was, and stays readable."""
        self.wake_sleepers()
        log = self.log
        stamp(batch, header, log.end_offset, self.epoch)
        try:
            try:
                log.append(batch, header)
            except OSError as error:
                if not is_disk_full(error):
                    raise
                self.space.has_failed_write = True
                log.segments[-1].discard_unnoted()
                return False
        except OSError as error:
            raise self.storage_failed(error) from error
        return True

    def _first_sequence(self, header: BatchHeader) -> int:
        # A producer's state may have expired, so it may go on anywhere. Not so in a log that never
        # held a record, nor past a batch that is known to be still to come.
        offered = self._offered.get(
            (header.producer_id, header.producer_epoch), header.base_sequence
        )
        return min(offered, header.base_sequence) if self.log.end_offset else 0

    def record_first_sequence(self, header: BatchHeader) -> None:
        """For a batch that may be refused for now, while those behind it are not."""
        if header.producer_id >= 0 and header.producer_id not in self.log.producers.by_id:
            self._offered.setdefault(
                (header.producer_id, header.producer_epoch), header.base_sequence
            )
            if len(self._offered) > MAX_OFFERS:
                del self._offered[next(iter(self._offered))]

    def append_own(self, batch: memoryview, header: BatchHeader) -> int:
        """For what brokers write themselves, which has no sequence numbers."""
        if not self._try_to_write(batch, header):
            # A coordinator cannot take back what it has decided, so it must load its state again.
            raise self.storage_failed(OSError(errno.ENOSPC, "No space left on device"))
        return self._announce_append(header)

    def _announce_append(self, header: BatchHeader) -> int:
        log = self.log
        self.space.note_append(header.size)
        # A fetch gives a follower the batches of one segment at most.
        fetch_bytes = min(self._context.config.replica_fetch_max_bytes, log.config.segment_bytes)
        self._window.note_append(header.size, log.end_offset, fetch_bytes=fetch_bytes)
        self._on_append()
        _notify(self.append_watchers)
        self.advance()
        return header.base_offset

    def storage_failed(self, error: OSError) -> ApiError:
        self._on_error(error)
        return ApiError(ErrorCode.KAFKA_STORAGE_ERROR, f"The leader's disk failed: {error}")

    def await_write(self, end_offset: int, acks: int, done: WriteDone) -> bool:
        """Have `done` called when the write may be acknowledged. False if it may be already."""
        if acks == ACKS_ALL and end_offset > self.progress.high_watermark:
            self._awaiting_commit[done] = end_offset
        elif acks == 1 and end_offset > self.safe_end:
            self._awaiting_flush[done] = end_offset
        else:
            return False
        return True

    @property
    def is_window_full(self) -> bool:
        """True if so much is uncommitted that `acks=all` writes must not be pipelined further."""
        return self._window.is_full(self.progress.high_watermark)

    def forget_write(self, done: WriteDone) -> None:
        self._awaiting_commit.pop(done, None)
        self._awaiting_flush.pop(done, None)

    @property
    def safe_end(self) -> int:
        """How much of its own log the leader may count."""
        log = self.log
        return log.durable_offset if log.config.flush_messages == 1 else log.end_offset

    def advance(self) -> None:
        if self.resigned:
            return
        safe_end = self.safe_end
        if self._awaiting_flush:
            _end_reached(self._awaiting_flush, safe_end)
        if self.progress.advance(safe_end):
            self._on_commit()
            if self.log.transactions.unsettled:
                self.log.last_stable_offset(
                    self.progress.high_watermark
                )  # Forgets the settled ones.
            _end_reached(self._awaiting_commit, self.progress.high_watermark)
            _notify(self.commit_watchers)

    # Reads

    def divergence(self, last_epoch: int, offset: int) -> tuple[int, int] | None:
        """If a log that ends so has left this one: the (epoch, end offset) to go back to."""
        if last_epoch < 0:
            return None
        epoch, end = self.log.epochs.end_of(last_epoch, self.log.end_offset)
        return (epoch, end) if epoch < last_epoch or end < offset else None

    def end_of_epoch(self, epoch: int) -> tuple[int, int]:
        if epoch == self.epoch:
            return epoch, self.log.end_offset
        if not 0 <= epoch < self.epoch:
            return -1, -1
        return self.log.epochs.end_of(epoch, self.log.end_offset)

    @property
    def last_stable_offset(self) -> int:
        return self.log.last_stable_offset(self.progress.high_watermark)

    @property
    def knows_latest_offset(self) -> bool:
        """Until then, the old leader may have told clients of a later end than ours."""
        return self.progress.high_watermark >= self.progress.epoch_start

    # Followers

    def note_fetch(self, broker: int, broker_epoch: int, offset: int, start: int) -> None:
        """Only for a fetch that names this epoch and has not diverged."""
        now_ms = self._now()
        self.progress.note_fetch(
            broker, broker_epoch, offset, leader_end=self.log.end_offset, now_ms=now_ms
        )
        self.progress.followers[broker].start_offset = start
        self.advance()
        if self._may_join(broker, now_ms) or self._planned_change(now_ms):
            self._on_wish()

    def has_no_news(self, offset: int, follower: int | None) -> bool:
        """For a reader at that offset, until `sleepers` are called."""
        is_settled = offset == self.log.end_offset == self.progress.high_watermark
        return is_settled and not self.resigned and follower in (None, *self.state.isr)

    def throttle_for(self, follower: int) -> Throttle | None:
        throttle, listed = self._context.sending, self.log.config.throttled_leaders
        applies = listed and follower not in self.state.isr and throttle.covers(listed, self.key[1])
        return throttle if applies else None

    @property
    def has_follower_catching_up(self) -> bool:
        since_ms = self._now() - self._context.config.replica_lag_time_max_ms
        followers = self.progress.followers.items()
        return any(b not in self.state.isr and f.fetched_ms > since_ms for b, f in followers)

    @property
    def low_watermark(self) -> int:
        """Below it, the running replicas have deleted their records, and none will serve any."""
        image, followers = self._context.metadata_log.image, self.progress.followers.items()
        # One that is down learns of a deletion only if the metadata has it, which takes format 3.
        starts = (
            follower.start_offset
            if image.is_running(broker)
            else max(follower.start_offset, self.state.deleted_below)
            for broker, follower in followers
        )
        return min([self.log.origin.start_offset, *starts])

    def _may_join(self, broker: int, now_ms: int) -> bool:
        info = self._context.metadata_log.image.brokers[broker]
        return not (info.fenced or info.stopping) and self.progress.may_join(
            broker, info.epoch, leader_end=self.log.end_offset, now_ms=now_ms
        )

    def check(self) -> None:
        """Call now and then: looks for what only the passing of time shows."""
        now_ms = self._now()
        wanted = self.state.wanted_leader != NO_LEADER or self._context.session.is_stopping
        wanted = wanted or (self._has_arrived and bool(self.state.removing))
        wanted = wanted or bool(self._successors_with_room())
        if wanted and not self.resigned and self.handover.try_pause(now_ms):
            self._context.host.clock.call_later(SETTLE_MS, self.check)
        laggards = self.progress.laggards(leader_end=self.log.end_offset, now_ms=now_ms)
        if laggards or self._planned_change(now_ms):
            self._on_wish()

    def _successors(self) -> list[int]:
        state, brokers = self.state, self._context.metadata_log.image.brokers
        if self._context.session.is_stopping:
            return [b for b in state.isr if b != state.leader and not brokers[b].stopping]
        if self._has_arrived and state.leader in state.removing:
            return [b for b in state.isr if b in state.target_replicas and not brokers[b].stopping]
        if state.wanted_leader != NO_LEADER:
            return [state.wanted_leader]
        return self._successors_with_room()

    def _successors_with_room(self) -> list[int]:
        if not self.space.has_stayed_full:
            return []
        return successors_with_room(
            self._context.metadata_log.image, self.key, self.state, self.space
        )

    @property
    def _has_arrived(self) -> bool:
        return can_complete_reassignment(self.state, self.log.config.min_insync_replicas)

    def _planned_change(self, now_ms: int) -> HandOver | EndReassignment | None:
        """One that ends this epoch waits for a pause, so that no client has to send twice."""
        state = self.state
        is_paused = self._context.session.is_stopping or self.handover.is_paused(now_ms)
        is_quiet = is_paused and (not self._awaiting_commit or self.handover.has_settled(now_ms))
        if is_quiet:
            for successor in filter(self._has_whole_log, self._successors()):
                return HandOver(*self.key, successor)
        if (
            self._has_arrived
            and state.leader in state.target_replicas
            and (is_quiet or not state.removing)
        ):
            return EndReassignment(*self.key, state.target_replicas)
        return None

    def _has_whole_log(self, broker: int) -> bool:
        return self.progress.followers[broker].end_offset == self.log.end_offset

    @property
    def is_drained(self) -> bool:
        """A stopping leader has nobody to hand over to, and nothing that its ISR lacks."""
        in_sync = (broker for broker in self.state.isr if broker != self.state.leader)
        return not self._successors() and all(map(self._has_whole_log, in_sync))

    def decide(self) -> list[Record]:
        """What to propose now. It replaces any earlier proposal, which must be known to be dead."""
        now_ms = self._now()
        progress = self.progress
        planned = self._planned_change(now_ms)
        self.handover.in_doubt = isinstance(planned, HandOver)
        if planned:
            progress.joining = ()
            return [planned]
        progress.joining = tuple(b for b in progress.followers if self._may_join(b, now_ms))
        laggards = progress.laggards(leader_end=self.log.end_offset, now_ms=now_ms)
        causes = [
            f"{name_brokers(brokers)} {what}"
            for brokers, what in ((progress.joining, "caught up"), (laggards, "fell behind"))
            if brokers
        ]
        isr = (*(broker for broker in progress.isr if broker not in laggards), *progress.joining)
        return [ChangeIsr(*self.key, isr, "; ".join(causes))] if causes else []

    def settle(self) -> None:
        """The image now shows what came of the last proposal."""
        self.progress.joining = ()
        self.handover.in_doubt = False
        self.advance()


def _end_reached(writes: OrderedDict[WriteDone, int], offset: int) -> None:
    while writes and next(iter(writes.values())) <= offset:
        done, _ = writes.popitem(last=False)
        done(ErrorCode.NONE)


def _end_all(writes: OrderedDict[WriteDone, int], error: ErrorCode) -> None:
    while writes:
        done, _ = writes.popitem(last=False)
        done(error)


def _notify(watchers: Watchers) -> None:
    for watcher in list(watchers):
        watcher()
