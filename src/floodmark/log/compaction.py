"""Log compaction, which keeps only the last record of each key.

Offsets stay contiguous: a run of batches that has lost all its records becomes one empty batch that
spans them. So recovery, the leader epoch cache and followers need no case for gaps. Consumers do
see gaps, as in Kafka, because `empty_batches.py` hides these batches from them.

Aborted records are removed, and supersede nothing. A transaction marker stays while any batch of
its transaction does, and is then treated as a tombstone.

The work is done by generators, which yield now and then so that the event loop can serve others.
"""

from collections.abc import Generator, Iterator
from hashlib import blake2b

from msgspec.structs import replace

from floodmark.log.log import MAX_OFFSETS_PER_SEGMENT, Log
from floodmark.log.producers import REMEMBERED_BATCHES
from floodmark.log.segment import Segment, SegmentSummary
from floodmark.log.start_state import LogStartState
from floodmark.protocol.batch import BatchHeader, Bytes, gap_batch, read_header, with_records
from floodmark.protocol.records import Outline, outline_records

BYTES_PER_KEY = 120  # One entry of the offset map takes about this much memory.
RECORDS_PER_YIELD = 500
MAX_TOMBSTONE_MARKS = 32

CleanerSteps = Generator[None, None, None]


class CleanerPass:
    """One compaction of a log: call `build_offset_map`, then `rewrite` for each of `groups`.

    Abandon the pass if the log changes meanwhile.
    """

    def __init__(self, log: Log, segments: list[Segment], purge_below: int, max_keys: int) -> None:
        self.has_changed_group = False
        self._purge_below = purge_below
        self._log = log
        self._segments = segments
        self._max_keys = max_keys
        self._offset_map: dict[bytes, int] = {}
        self._map_end = log.start_state.first_dirty_offset
        self._purged_through = log.start_state.purged_through
        self._saw_tombstone = False
        self._last_batches: dict[int, list[int]] = {}  # This holds base offsets, by producer.
        self._last_markers: dict[int, int] = {}
        # These producers' current transactions have kept a batch.
        self._with_data: set[int] = set()
        self.purged_markers: frozenset[int] = frozenset()  # The last `rewrite` removed these.
        self._until_yield = RECORDS_PER_YIELD

    def _should_yield(self) -> bool:
        self._until_yield = (self._until_yield - 1) % RECORDS_PER_YIELD
        return not self._until_yield

    def build_offset_map(self) -> CleanerSteps:
        """Map each key to its last offset, until the map holds `max_keys` keys."""
        for number, segment in enumerate(self._segments):
            for position, header in self._log.use(segment).headers(0):
                if header.next_offset > self._map_end:
                    if len(self._offset_map) >= self._max_keys:
                        del self._segments[number + 1 :]
                        return
                    self._saw_tombstone |= header.is_control
                    counts = not (header.is_control or self._log.transactions.is_aborted(header))
                    batch = segment.batch_at(position, header)
                    for record in outline_records(batch) if counts else ():
                        if record.key is not None:
                            self._offset_map[_digest(record.key)] = record.offset
                            self._saw_tombstone |= record.is_tombstone
                        if self._should_yield():
                            yield
                    self._map_end = header.next_offset
                self._track_producer(header)
                if self._should_yield():
                    yield

    def _track_producer(self, header: BatchHeader) -> None:
        """Remember each active producer's last batches and last marker, which must survive."""
        is_active = header.producer_id in self._log.producers.by_id
        if is_active and header.is_control:
            self._last_markers[header.producer_id] = header.base_offset
        elif is_active and header.base_sequence >= 0:
            batches = self._last_batches.setdefault(header.producer_id, [])
            batches.append(header.base_offset)
            del batches[:-REMEMBERED_BATCHES]

    def groups(self) -> Iterator[list[Segment]]:
        """Yield runs of adjacent segments that are small enough to merge into one."""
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

    def rewrite(self, group: list[Segment], cleaned: Segment) -> CleanerSteps:
        interval, gap = self._log.config.index_interval_bytes, None
        self.has_changed_group, purged_markers = False, []

        def write(batch: Bytes) -> None:
            cleaned.append(batch)
            cleaned.track_batch(read_header(batch), interval)

        for segment in group:
            for position, header in self._log.use(segment).headers(0):
                batch = yield from self._clean(segment.batch_at(position, header), header)
                if header.is_control:
                    self._with_data.discard(header.producer_id)
                    purged_markers += [header.base_offset] if batch is None else []
                elif header.is_transactional and batch is not None:
                    self._with_data.add(header.producer_id)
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
                if self._should_yield():
                    yield
        if gap:
            write(gap_batch(gap))
        self.purged_markers = frozenset(purged_markers)
        if purged_markers or cleaned.summary.size != group[0].summary.size:
            self.has_changed_group = True

    def _clean(self, batch: bytes, header: BatchHeader) -> Generator[None, None, Bytes | None]:
        if header.base_offset >= self._map_end:
            return batch
        if header.is_control:
            return batch if self._keeps_marker(header) else None
        kept, count, newest = bytearray(), 0, -1
        for record in () if self._log.transactions.is_aborted(header) else outline_records(batch):
            if self._keeps(record):
                kept += record.encoded
                count, newest = count + 1, max(newest, record.timestamp)
            if self._should_yield():
                yield
        self.has_changed_group |= count != header.record_count
        # A producer's last batches stay even if empty, or a retry would be taken for a new batch.
        if not count and header.base_offset not in self._last_batches.get(header.producer_id, ()):
            return None
        if count == header.record_count:
            return batch
        header = replace(
            header, record_count=count, max_timestamp=newest if count else header.max_timestamp
        )
        return with_records(header, kept, header.compression if count else 0)

    def _keeps_marker(self, header: BatchHeader) -> bool:
        # An active producer's last marker holds the epoch that fences its older instances.
        is_last = self._last_markers.get(header.producer_id) == header.base_offset
        has_data = header.producer_id in self._with_data
        if has_data or is_last or header.base_offset >= self._purge_below:
            return True
        self._purged_through = max(self._purged_through, header.next_offset)
        return False

    def _keeps(self, record: Outline) -> bool:
        if record.key is None or self._offset_map.get(_digest(record.key), -1) > record.offset:
            return False
        if record.is_tombstone and record.offset < self._purge_below:
            self._purged_through = max(self._purged_through, record.offset + 1)
            return False
        return True

    def start_state_before_replacing(self, state: LogStartState) -> LogStartState:
        """Return the state to save before any record is removed, as the pass may never finish."""
        return replace(
            state,
            superseded_through=max(state.superseded_through, self._map_end),
            purged_through=max(state.purged_through, self._purged_through),
        )

    def final_start_state(self, state: LogStartState, wall_ms: int) -> LogStartState:
        marks = [mark for mark in state.tombstones_seen if mark[0] > self._purge_below]
        if self._saw_tombstone:
            marks.append((self._map_end, wall_ms))
        if len(marks) > MAX_TOMBSTONE_MARKS:
            # A dropped mark's tombstones wait for the next mark, so drop the one nearest its next.
            del marks[min(range(len(marks) - 1), key=lambda i: marks[i + 1][1] - marks[i][1])]
        return replace(state, first_dirty_offset=self._map_end, tombstones_seen=tuple(marks))


def plan_cleaning(
    log: Log, *, committed: int, wall_ms: int, max_keys: int, may_purge: bool
) -> CleanerPass | None:
    """Return a pass over the log's inactive segments, if one is due."""
    config, state = log.config, log.start_state
    # A record may supersede another only once neither truncation nor power loss can remove it.
    limit = log.last_stable_offset(min(committed, log.durable_offset))
    segments: list[Segment] = []
    dirty: list[SegmentSummary] = []
    for segment, end in log.segments_with_ends()[:-1]:
        if end > state.first_dirty_offset:
            lag_ms = config.min_compaction_lag_ms
            if end > limit or (lag_ms and segment.summary.max_timestamp > wall_ms - lag_ms):
                break
            dirty.append(segment.summary)
        segments.append(segment)
    old_enough = wall_ms - config.delete_retention_ms
    purge_below = max(
        (at for at, since in state.tombstones_seen if may_purge and since <= old_enough), default=0
    )
    total = sum(segment.summary.size for segment in segments)
    is_due = bool(dirty) and (
        sum(summary.size for summary in dirty) >= total * config.min_cleanable_dirty_ratio
        or any(is_overdue(log, summary, wall_ms) for summary in dirty)
    )
    if segments and (is_due or purge_below):
        return CleanerPass(log, segments, purge_below, max_keys)
    return None


def is_overdue(log: Log, summary: SegmentSummary, wall_ms: int) -> bool:
    return 0 <= summary.first_timestamp < wall_ms - log.config.max_compaction_lag_ms


def _digest(key: memoryview) -> bytes:
    return blake2b(key, digest_size=16).digest()
