"""Keeping only the last record of each key.

Offsets stay contiguous: a run of batches that has lost all its records becomes one empty batch that
spans them. So recovery, the epoch table and followers need no case for gaps. Consumers do see
gaps, as in Kafka: `empty_batches.py` hides these batches from them.

Aborted records go, and displace nothing. A marker stays while any batch of its transaction does,
and is then treated as a tombstone.

The work is done by generators, which yield now and then so that the event loop can serve others.
"""

from collections import deque
from collections.abc import Generator, Iterator
from hashlib import blake2b

from msgspec.structs import replace

from floodmark.log.log import MAX_OFFSETS_PER_SEGMENT, Log
from floodmark.log.producers import REMEMBERED_BATCHES
from floodmark.log.segment import Segment, SegmentSummary
from floodmark.log.start_state import LogStartState
from floodmark.protocol.batch import BatchHeader, Bytes, gap_batch, read_header, with_records
from floodmark.protocol.records import Outline, outline_records

BYTES_PER_KEY = 120  # In a dict of digests.
RECORDS_PER_TURN = 500
MAX_TOMBSTONE_MARKS = 32

Work = Generator[None, None, None]


def plan_cleaning(
    log: Log, *, committed: int, wall_ms: int, max_keys: int, may_purge: bool
) -> "Cleaning | None":
    config, origin = log.config, log.origin
    # A record may displace another only once neither a cut nor power loss can take it away.
    limit = log.last_stable_offset(min(committed, log.durable_offset))
    segments: list[Segment] = []
    dirty: list[SegmentSummary] = []
    for segment, end in log.segments_with_ends()[:-1]:
        if end > origin.cleaned_through:
            lag_ms = config.min_compaction_lag_ms
            if end > limit or (lag_ms and segment.summary.max_timestamp > wall_ms - lag_ms):
                break
            dirty.append(segment.summary)
        segments.append(segment)
    old_enough = wall_ms - config.delete_retention_ms
    purge_below = max(
        (at for at, since in origin.tombstones_seen if may_purge and since <= old_enough), default=0
    )
    total = sum(segment.summary.size for segment in segments)
    is_due = bool(dirty) and (
        sum(summary.size for summary in dirty) >= total * config.min_cleanable_dirty_ratio
        or any(is_overdue(log, summary, wall_ms) for summary in dirty)
    )
    if segments and (is_due or purge_below):
        return Cleaning(log, segments, purge_below, max_keys)
    return None


def is_overdue(log: Log, summary: SegmentSummary, wall_ms: int) -> bool:
    return 0 <= summary.first_timestamp < wall_ms - log.config.max_compaction_lag_ms


class Cleaning:
    """One pass: `survey`, then `rewrite` each of `groups`. Drop it if the log changes under it."""

    def __init__(self, log: Log, segments: list[Segment], purge_below: int, max_keys: int) -> None:
        self.has_changed_group = False
        self._purge_below = purge_below
        self._log = log
        self._segments = segments
        self._max_keys = max_keys
        self._latest: dict[bytes, int] = {}
        self._through = log.origin.cleaned_through
        self._purged_through = log.origin.purged_through
        self._saw_tombstone = False
        self._last_batches: dict[int, deque[int]] = {}  # Base offsets, by live producer.
        self._last_markers: dict[int, int] = {}
        self._with_data: dict[int, None] = {}  # Producers whose present transaction keeps a batch.
        self.purged_markers: frozenset[int] = frozenset()  # By the last `rewrite`.
        self._until_turn = RECORDS_PER_TURN

    def _has_had_turn(self) -> bool:
        self._until_turn = (self._until_turn - 1) % RECORDS_PER_TURN
        return not self._until_turn

    def build_offset_map(self) -> Work:
        """Find each key's last record, for as many keys as may be held."""
        for number, segment in enumerate(self._segments):
            for position, header in self._log.use(segment).headers(0):
                if header.next_offset > self._through:
                    if len(self._latest) >= self._max_keys:
                        del self._segments[number + 1 :]
                        return
                    self._saw_tombstone |= header.is_control
                    counts = not (header.is_control or self._log.transactions.is_aborted(header))
                    batch = segment.batch_at(position, header)
                    for record in outline_records(batch) if counts else ():
                        if record.key is not None:
                            self._latest[_digest(record.key)] = record.offset
                            self._saw_tombstone |= record.is_tombstone
                        if self._has_had_turn():
                            yield
                    self._through = header.next_offset
                is_live = header.producer_id in self._log.producers.by_id
                if is_live and header.is_control:
                    self._last_markers[header.producer_id] = header.base_offset
                elif is_live and header.base_sequence >= 0:
                    empty: deque[int] = deque(maxlen=REMEMBERED_BATCHES)
                    self._last_batches.setdefault(header.producer_id, empty).append(
                        header.base_offset
                    )
                if self._has_had_turn():
                    yield

    def groups(self) -> Iterator[list[Segment]]:
        """Neighbours that are small enough to become one."""
        ends, group, size = dict(self._log.segments_with_ends()), list[Segment](), 0
        for segment in self._segments:
            if group and (
                size + segment.summary.size > self._log.config.segment_bytes
                or ends[segment] - group[0].base_offset > MAX_OFFSETS_PER_SEGMENT
            ):
                yield group
                group, size = [], 0
            group.append(segment)
            size += segment.summary.size
        yield group

    def rewrite(self, group: list[Segment], draft: Segment) -> Work:
        interval, gap = self._log.config.index_interval_bytes, None
        self.has_changed_group, purged_markers = False, []

        def write(batch: Bytes) -> None:
            draft.append(batch)
            draft.note(read_header(batch), interval)

        for segment in group:
            for position, header in self._log.use(segment).headers(0):
                batch = yield from self._clean(segment.batch_at(position, header), header)
                if header.is_control:
                    self._with_data.pop(header.producer_id, None)
                    purged_markers += [header.base_offset] if batch is None else []
                elif header.is_transactional and batch is not None:
                    self._with_data[header.producer_id] = None
                if gap and (batch is not None or gap.leader_epoch != header.leader_epoch):
                    write(gap_batch(gap))
                    gap = None
                if batch is not None:
                    write(batch)
                elif gap:
                    gap.last_offset_delta = header.last_offset - gap.base_offset
                    gap.max_timestamp = max(gap.max_timestamp, header.max_timestamp)
                else:
                    gap = header
                if self._has_had_turn():
                    yield
        if gap:
            write(gap_batch(gap))
        self.purged_markers = frozenset(purged_markers)
        self.has_changed_group |= (
            bool(purged_markers) or draft.summary.size != group[0].summary.size
        )

    def _clean(self, batch: bytes, header: BatchHeader) -> Generator[None, None, Bytes | None]:
        if header.base_offset >= self._through:
            return batch
        if header.is_control:
            return batch if self._keeps_marker(header) else None
        kept, count, newest = bytearray(), 0, -1
        for record in () if self._log.transactions.is_aborted(header) else outline_records(batch):
            if self._keeps(record):
                kept += record.encoded
                count, newest = count + 1, max(newest, record.timestamp)
            if self._has_had_turn():
                yield
        self.has_changed_group |= count != header.record_count
        # Its sequence numbers must outlive its records, or a retry would be taken as new.
        if not count and header.base_offset not in self._last_batches.get(header.producer_id, ()):
            return None
        if count == header.record_count:
            return batch
        header = replace(
            header, record_count=count, max_timestamp=newest if count else header.max_timestamp
        )
        return with_records(header, kept, header.compression if count else 0)

    def _keeps_marker(self, header: BatchHeader) -> bool:
        # A live producer's last one has the epoch that fences its older selves.
        is_last = self._last_markers.get(header.producer_id) == header.base_offset
        if (
            header.producer_id in self._with_data
            or is_last
            or header.base_offset >= self._purge_below
        ):
            return True
        self._purged_through = max(self._purged_through, header.next_offset)
        return False

    def _keeps(self, record: Outline) -> bool:
        if record.key is None or self._latest.get(_digest(record.key), -1) > record.offset:
            return False
        if record.is_tombstone and record.offset < self._purge_below:
            self._purged_through = max(self._purged_through, record.offset + 1)
            return False
        return True

    def before_swap(self, origin: LogStartState) -> LogStartState:
        """Must be durable before any record is gone, since the pass may never finish."""
        return replace(
            origin,
            displaced_through=max(origin.displaced_through, self._through),
            purged_through=max(origin.purged_through, self._purged_through),
        )

    def finished(self, origin: LogStartState, wall_ms: int) -> LogStartState:
        marks = [mark for mark in origin.tombstones_seen if mark[0] > self._purge_below]
        if self._saw_tombstone:
            marks.append((self._through, wall_ms))
        if len(marks) > MAX_TOMBSTONE_MARKS:
            # Without a mark, its tombstones wait for the next one, so drop the closest.
            del marks[min(range(len(marks) - 1), key=lambda i: marks[i + 1][1] - marks[i][1])]
        return replace(origin, cleaned_through=self._through, tombstones_seen=tuple(marks))


def _digest(key: memoryview) -> bytes:
    return blake2b(key, digest_size=16).digest()
