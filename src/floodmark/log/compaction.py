"""Log compaction, which keeps only the last record of each key.

Offsets stay contiguous: a run of batches that has lost all its records becomes one empty batch that
spans them. So recovery, the leader epoch cache and followers need no case for gaps. Consumers do
see gaps, as in Kafka, because `empty_batches.py` hides these batches from them.

Aborted records are removed, and supersede nothing. A transaction marker stays while any batch of
its transaction does, and is then treated as a tombstone.

The rules are here. `offset_map.py` walks the records, and `cleaner_io.py` keeps each turn short.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from floodmark.log.cleaner_io import (
    BatchSlice,
    HeavyBatches,
    Steps,
    is_light,
    read_slices,
    write_batches,
)
from floodmark.log.log import MAX_OFFSETS_PER_SEGMENT, Log
from floodmark.log.offset_map import (
    BYTES_PER_KEY,
    LATEST,
    MAX_KEYS,
    SUPERSEDED,
    UNDECIDED,
    OffsetMap,
)
from floodmark.log.producers import REMEMBERED_BATCHES
from floodmark.log.segment import Segment, SegmentSummary
from floodmark.log.start_state import LogStartState
from floodmark.protocol.batch import (
    CONTROL_BIT,
    HEADER_BYTES,
    TRANSACTIONAL_BIT,
    BatchHeader,
    Bytes,
    gap_batch,
    with_records,
)

# A pass begins no further batch once its map is a third full, so the last one nearly always fits.
BUFFER_BYTES_PER_KEY = 3 * BYTES_PER_KEY
MAX_TOMBSTONE_MARKS = 32


class CleanerPass:
    """One compaction of a log: call `build_offset_map`, then `rewrite` for each of `groups`.

    Abandon the pass if the log changes meanwhile.
    """

    def __init__(
        self, log: Log, segments: list[Segment], purge_below: int, buffer_bytes: int, secret: bytes
    ) -> None:
        self.has_changed_group = False
        self._purge_below = purge_below
        self._log = log
        self._segments = segments
        dirty_offsets = log.end_offset - log.start_state.first_dirty_offset
        max_keys = max(min(buffer_bytes // BYTES_PER_KEY, dirty_offsets, MAX_KEYS), 1)
        self._offset_map = OffsetMap(max_keys, secret)
        self._enough_keys = min(max(buffer_bytes // BUFFER_BYTES_PER_KEY, 1), MAX_KEYS)
        self._heavy = HeavyBatches()
        self._map_end = log.start_state.first_dirty_offset
        self._purged_through = log.start_state.purged_through
        self._saw_tombstone = False
        self._last_batches: dict[int, list[int]] = {}  # This holds base offsets, by producer.
        self._last_markers: dict[int, int] = {}
        # These producers' current transactions have kept a batch.
        self._with_data: set[int] = set()
        self.purged_markers: frozenset[int] = frozenset()  # The last `rewrite` removed these.
        self._newly_purged_markers: list[int] = []
        self._gap: BatchHeader | None = None  # This spans the batches removed since the last kept.

    def build_offset_map(self) -> Steps[None]:
        """Map each key to its last offset, until the map holds enough keys for one pass."""
        for number, segment in enumerate(self._segments):
            for batches in read_slices(self._log.use(segment)):
                if batches is None:
                    yield None
                    continue
                end = batches.headers[-1].next_offset
                if end > self._map_end and not self._map_at_once(batches):
                    yield from self._map_one_by_one(batches)
                for header in batches.headers:
                    if header.producer_id >= 0 and header.base_offset < self._map_end:
                        self._track_producer(header)
                if end > self._map_end:
                    del self._segments[number + 1 :]
                    return

    def _map_at_once(self, batches: BatchSlice) -> bool:
        """Map a whole slice, unless some batch in it needs a decision or needs decompressing."""
        one_of_each_kind = {header.attributes: header for header in batches.headers}.values()
        if (
            batches.is_oversized
            or batches.headers[0].base_offset < self._map_end
            or len(self._offset_map) + batches.record_count >= self._enough_keys
            or any(header.compression for header in one_of_each_kind)
            or self._may_hold_aborted(batches)
        ):
            return False
        self._saw_tombstone |= any(header.is_control for header in one_of_each_kind)
        self._advance_map(batches.headers[-1], *self._offset_map.add_batches(batches.data))
        return True

    def _may_hold_aborted(self, batches: BatchSlice) -> bool:
        first, end = batches.headers[0].base_offset, batches.headers[-1].next_offset
        return any(self._log.transactions.aborted_within(first, end))

    def _map_one_by_one(self, batches: BatchSlice) -> Steps[None]:
        for header, batch in batches.batches():
            if header.next_offset <= self._map_end:
                continue
            if len(self._offset_map) >= self._enough_keys:
                return
            if header.is_control or self._log.transactions.is_aborted(header):
                self._advance_map(header, None, header.is_control)
            elif is_light(header):
                self._map_records(header, batch, batch[HEADER_BYTES:])
            else:
                yield from self._heavy.run(self._map_records, header, batch)

    def _map_records(self, header: BatchHeader, batch: memoryview, records: memoryview) -> None:
        count, base_offset = header.record_count, header.base_offset
        self._advance_map(header, *self._offset_map.add(records, count, base_offset, self._map_end))

    def _advance_map(self, last: BatchHeader, stopped_at: int | None, saw_tombstone: bool) -> None:
        # If the keys of a batch do not all fit, the next pass begins inside that batch.
        self._map_end = last.next_offset if stopped_at is None else stopped_at
        self._saw_tombstone |= saw_tombstone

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

    def rewrite(self, group: list[Segment], cleaned: Segment) -> Steps[None]:
        interval = self._log.config.index_interval_bytes
        self.has_changed_group = False
        for segment in group:
            for batches in read_slices(self._log.use(segment)):
                if batches is None:
                    yield None
                    continue
                kept = yield from self._clean_slice(batches)
                yield from write_batches(cleaned, kept, interval)
        if self._gap:
            yield from write_batches(cleaned, [gap_batch(self._gap)], interval)
        self.purged_markers = frozenset(self._newly_purged_markers)
        self._gap, self._newly_purged_markers = None, []
        if self.purged_markers or cleaned.summary.size != group[0].summary.size:
            self.has_changed_group = True

    def _clean_slice(self, batches: BatchSlice) -> Steps[list[Bytes]]:
        """Return the batches to write. The last gap is held back, because it may grow."""
        kept: list[Bytes] = []
        gap, data, end = self._gap, batches.data, 0
        may_hold_aborted = self._may_hold_aborted(batches)
        verdicts = [UNDECIDED] if batches.is_oversized else self._offset_map.classify(data)
        for header, verdict in zip(batches.headers, verdicts, strict=True):
            start, end = end, end + header.size
            batch = data[start:end]
            cleaned: Bytes | None
            if header.base_offset >= self._map_end:
                cleaned = batch
            elif verdict == SUPERSEDED or (
                may_hold_aborted and self._log.transactions.is_aborted(header)
            ):
                cleaned = self._without_records(header, batch)
            elif verdict == LATEST:
                cleaned = batch
            elif header.is_control:
                cleaned = batch if self._keeps_marker(header) else None
            elif is_light(header):
                cleaned = self._clean_records(header, batch, batch[HEADER_BYTES:])
            else:
                cleaned = yield from self._heavy.run(self._clean_records, header, batch)
            if header.attributes & (CONTROL_BIT | TRANSACTIONAL_BIT):
                self._track_transaction(header, is_kept=cleaned is not None)
            if gap and (cleaned is not None or gap.leader_epoch != header.leader_epoch):
                kept.append(gap_batch(gap))
                gap = None
            if cleaned is not None:
                kept.append(cleaned)
            elif gap:
                gap.last_offset_delta = header.last_offset - gap.base_offset
                if header.max_timestamp > gap.max_timestamp:
                    gap.max_timestamp = header.max_timestamp
            else:
                gap = header
        self._gap = gap
        return kept

    def _clean_records(
        self, header: BatchHeader, batch: memoryview, records: memoryview
    ) -> Bytes | None:
        kept, count, newest, last_purged = self._offset_map.select(
            records,
            header.record_count,
            header.base_offset,
            header.base_timestamp,
            self._purge_below,
        )
        if last_purged >= self._purged_through:
            self._purged_through = last_purged + 1
        if not count:
            return self._without_records(header, batch)
        if count == header.record_count:
            return batch
        self.has_changed_group = True
        if header.has_log_append_time:
            newest = header.max_timestamp
        header = replace(header, record_count=count, max_timestamp=newest)
        return with_records(header, kept, header.compression)

    def _without_records(self, header: BatchHeader, batch: memoryview) -> Bytes | None:
        if header.record_count:
            self.has_changed_group = True
        # A producer's last batches stay even if empty, or a retry would be taken for a new batch.
        if header.base_offset not in self._last_batches.get(header.producer_id, ()):
            return None
        return (
            with_records(replace(header, record_count=0), b"", 0) if header.record_count else batch
        )

    def _track_transaction(self, header: BatchHeader, *, is_kept: bool) -> None:
        if header.is_control:
            self._with_data.discard(header.producer_id)
            if not is_kept:
                self._newly_purged_markers.append(header.base_offset)
        elif is_kept:
            self._with_data.add(header.producer_id)

    def _keeps_marker(self, header: BatchHeader) -> bool:
        # An active producer's last marker holds the epoch that fences its older instances.
        is_last = self._last_markers.get(header.producer_id) == header.base_offset
        has_data = header.producer_id in self._with_data
        if has_data or is_last or header.base_offset >= self._purge_below:
            return True
        self._purged_through = max(self._purged_through, header.next_offset)
        return False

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
    log: Log, *, committed: int, wall_ms: int, buffer_bytes: int, secret: bytes, may_purge: bool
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
        return CleanerPass(log, segments, purge_below, buffer_bytes, secret)
    return None


def is_overdue(log: Log, summary: SegmentSummary, wall_ms: int) -> bool:
    return 0 <= summary.first_timestamp < wall_ms - log.config.max_compaction_lag_ms
