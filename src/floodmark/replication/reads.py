"""Serving a fetch: what each partition gives, and the wait until there is enough."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from floodmark.host.interface import Bytes, Clock, Timer
from floodmark.log.empty_batches import EmptyBatches, first_shown, without_hidden
from floodmark.log.log import Log, Slice
from floodmark.log.transactions import Ended
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.records import split_batches
from floodmark.replication.leader import Leader, Watchers
from floodmark.replication.throttle import Throttle


@dataclass(slots=True)
class Read:
    """One partition of a fetch."""

    leader: Leader | None
    offset: int
    last_epoch: int
    max_bytes: int
    follower_start: int | None  # Where its log starts, if a follower asks.
    error: ErrorCode = ErrorCode.NONE
    diverging: tuple[int, int] | None = None
    slice: Slice | None = None
    slice_offset: int = -1  # Later than `offset` if a consumer's read starts in a gap.
    filter_by: EmptyBatches | None = None  # Set if the slice may hold batches to hide.
    throttle: Throttle | None = None

    @property
    def deleted_ahead(self) -> tuple[int, int, int] | None:
        """For a follower that has yet to pass records that this log lacks: where this log's first
        segment begins, the epoch before that, and below which offset tombstones may be missing."""
        if self.leader is None or self.follower_start is None:
            return None
        log = self.leader.log
        base, purged = log.segments[0].base_offset, log.origin.purged_through
        return (
            (base, log.epochs.epoch_at(base - 1), purged)
            if self.offset < max(base, purged)
            else None
        )

    def aborted_among(self, records: Bytes) -> list[Ended]:
        if not (self.leader and records and self.leader.log.transactions.aborted):
            return []
        end = max(header.next_offset for header, _ in split_batches(records))
        return list(self.leader.log.transactions.aborted_within(self.offset, end))

    def records(self) -> bytes:
        if self.throttle and self.slice:
            self.throttle.spend(self.slice.size)
        if self.leader is None or self.slice is None:
            return b""
        if self.leader.resigned:  # Reading another partition has just failed their disk.
            self.error = ErrorCode.NOT_LEADER_OR_FOLLOWER
            return b""
        try:
            batches = self.leader.log.read(self.slice, self.slice_offset)
        except OSError as error:
            self.error = self.leader.storage_failed(error).code
            return b""
        if self.filter_by is None:
            return batches
        return without_hidden(self.leader.log, batches, self.filter_by)


class Fetch:
    """A follower reads to the end of the log; anyone else, to the high watermark, or to where
    transactions are undecided."""

    def __init__(
        self,
        *,
        min_bytes: int,
        max_bytes: Callable[[], int],
        read_committed: bool,
        empty_batches: EmptyBatches,
    ) -> None:
        """`max_bytes` may change while it waits. A follower gets every empty batch regardless."""
        self._empty_batches = empty_batches
        self._reads: list[Read] = []
        self._read_committed = read_committed
        self._min_bytes = min_bytes
        self._max_bytes = max_bytes
        self._for_follower = False
        self._watched: list[Watchers] = []
        self._timer: Timer | None = None
        self._done: Callable[[], None] | None = None
        self._look_again_due = False

    def add(self, read: Read) -> None:
        self._reads.append(read)
        if leader := read.leader:
            read.diverging = leader.divergence(read.last_epoch, read.offset)
            if read.diverging is None and not 0 <= read.offset <= leader.log.end_offset:
                # A successor may have that offset, and then the consumer must not reset its own.
                read.error = (
                    ErrorCode.NOT_LEADER_OR_FOLLOWER
                    if leader.may_be_deposed
                    else ErrorCode.OFFSET_OUT_OF_RANGE
                )
        if self._done:
            self._watch(read)
            self._changed()

    def count_for(self, follower: int, broker_epoch: int, *, registered_epoch: int) -> None:
        """Take the offsets asked for as proof of what this follower holds."""
        self._for_follower = True
        for read in self._reads:
            if read.leader is None or read.error:
                continue
            if follower not in read.leader.progress.followers:
                read.error = ErrorCode.UNKNOWN_LEADER_EPOCH
            elif broker_epoch < registered_epoch:
                read.error = ErrorCode.STALE_BROKER_EPOCH
            elif read.diverging is None:  # A forked log's end says nothing of ours.
                read.leader.note_fetch(
                    follower, broker_epoch, read.offset, read.follower_start or 0
                )
                read.throttle = read.leader.throttle_for(follower)

    def plan(self) -> bool:
        """Choose what each partition gives. True if there is no reason to wait for more."""
        total, ready, limit = 0, False, self._max_bytes()
        for read in self._reads:
            leader, read.slice = read.leader, None
            if leader is not None and leader.resigned:
                read.error = ErrorCode.NOT_LEADER_OR_FOLLOWER
            if leader is None or read.error or read.diverging:
                ready = True
                continue
            log = leader.log
            # A follower copies whole segments, the hidden start of the first one too.
            if read.offset < (
                log.segments[0].base_offset if self._for_follower else log.start_offset
            ):
                read.error = ErrorCode.NONE if self._for_follower else ErrorCode.OFFSET_OUT_OF_RANGE
                ready = True
                continue
            max_bytes = min(read.max_bytes, limit - total)
            if read.throttle:
                if not (allowance := read.throttle.allowance()):
                    continue
                max_bytes = min(max_bytes, allowance)
            try:
                below = self._readable_end(leader)
                is_in_last_gap = self._choose_start(read, log, below)
                read.slice = found = log.locate(
                    read.slice_offset, below=below, max_bytes=max_bytes, at_least_one=total == 0
                )
            except OSError as error:
                read.error, ready = leader.storage_failed(error).code, True
                continue
            # An empty batch ends no wait: a client that ignores it would ask again at once.
            if not is_in_last_gap:
                total += found.size
                ready = ready or found.more
        return ready or total >= min(self._min_bytes, limit)

    def _choose_start(self, read: Read, log: Log, below: int) -> bool:
        """True if compaction has left a consumer no record between its offset and `below`."""
        read.slice_offset, read.filter_by = read.offset, None
        # What producers have just appended to the active segment cannot have been compacted.
        is_fresh = read.offset >= max(log.fresh_from, log.segments[-1].base_offset)
        if self._for_follower or is_fresh or read.offset >= below:
            return False
        shown = self._empty_batches
        read.slice_offset, is_in_last_gap = first_shown(log, read.offset, below=below, shown=shown)
        read.filter_by = None if is_in_last_gap else shown
        return is_in_last_gap

    def _readable_end(self, leader: Leader) -> int:
        if self._for_follower:
            return leader.log.end_offset
        return leader.last_stable_offset if self._read_committed else leader.progress.high_watermark

    def wait(self, clock: Clock, max_wait_ms: int, done: Callable[[], None]) -> None:
        """Call `done` once, right after a `plan`, unless cancelled."""
        self._done = done
        self._timer = clock.call_later(max_wait_ms, self._time_is_up)
        for read in self._reads:
            self._watch(read)

    def _watch(self, read: Read) -> None:
        if leader := read.leader:
            watchers = leader.append_watchers if self._for_follower else leader.commit_watchers
            watchers[self._changed] = None
            self._watched.append(watchers)

    def cancel(self) -> None:
        self._done = None
        if self._timer:
            self._timer.cancel()
        for watchers in self._watched:
            watchers.pop(self._changed, None)

    def _changed(self) -> None:
        # Later, so that the writes which arrived together leave together.
        if not self._look_again_due:
            self._look_again_due = True
            asyncio.get_running_loop().call_soon(self._look_again)

    def _look_again(self) -> None:
        self._look_again_due = False
        if self._done and self.plan():
            self._finish()

    def _time_is_up(self) -> None:
        self.plan()
        self._finish()

    def _finish(self) -> None:
        done = self._done
        self.cancel()
        if done:
            done()
