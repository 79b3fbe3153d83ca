"""One replica's log: a run of segments, with the epochs and producers derived from them.

Appends and reads go to the page cache and run on the event loop. Whatever waits for the disk, such
as `flush` and `recovery`, runs in a worker. Cutting a log's end makes a new `Log`.
"""

from bisect import bisect_right
from operator import attrgetter
from pathlib import PurePath
from typing import NamedTuple

from floodmark.config.topic import TopicConfig
from floodmark.host.interface import Bytes, Disk
from floodmark.log.checkpoint import Checkpoint
from floodmark.log.damage import BatchPosition, skip_valid_batches
from floodmark.log.epochs import LeaderEpochCache
from floodmark.log.open_segments import OpenSegments
from floodmark.log.producers import ProducerStateManager
from floodmark.log.segment import DamageError, Segment, SegmentSummary, segment_path
from floodmark.log.start_state import LogStartState
from floodmark.protocol.batch import HEADER_BYTES, BatchHeader, read_header
from floodmark.protocol.markers import read_marker

OPEN_OLD_SEGMENTS = 4
# Bounds what a restart must check when batches are tiny; a segment bounds it when they are large.
CHECKPOINT_BATCHES = 200_000
MAX_OFFSETS_PER_SEGMENT = 2**31 - 1  # The indexes hold relative offsets as int32.


class Slice(NamedTuple):
    """Whole batches of one segment."""

    segment: Segment
    position: int
    size: int
    more: bool  # Readable batches follow, so waiting would add nothing to this slice.


class Log:
    def __init__(
        self,
        disk: Disk,
        directory: PurePath,
        config: TopicConfig,
        start: Checkpoint,
        origin: LogStartState,
    ) -> None:
        self.disk = disk
        self.directory = directory
        self.config = config
        self.segments = [Segment(disk, directory, summary) for summary in start.segments]
        self.epochs = LeaderEpochCache(start.epochs)
        self.producers = ProducerStateManager(start.producers)
        self.transactions = start.transactions
        self.origin = origin  # As it is on disk.
        self.start_offset = origin.start_offset
        self.end_offset = start.end_offset
        self.durable_offset = start.end_offset
        self.fresh_from = start.end_offset  # Only just checked and written, so still in memory.
        self.was_cut_short = False  # On opening, because of damage.
        self.has_new_gap = False  # Opening it found that segments from its middle are gone.
        self.findings: list[str] = []  # What opening it found changed by hand, for the operator.
        self.compacted_through = 0  # The end of the last batch seen on opening that lacks records.
        self.batches_since_checkpoint = 0
        self.checkpoint_is_stale = False
        self._open_segments: OpenSegments | None = None
        self._open_old: dict[int, Segment] = {}  # Least recently used first.

    @property
    def size(self) -> int:
        return sum(segment.summary.size for segment in self.segments)

    @property
    def lacks_oldest_segments(self) -> bool:
        """True if it starts where it does only because somebody removed files."""
        return self.origin.missing_from is not None and self.start_offset == self.origin.first_base

    @property
    def missing_ranges(self) -> list[tuple[int, int]]:
        """The (first, end) offsets at which a replica that has kept its files would have more."""
        start = self.start_offset
        before_start = [(start - 1, start)] if self.lacks_oldest_segments else []
        return before_start + [(max(a, start), b) for a, b in self.origin.gaps if b > start]

    def segments_with_ends(self) -> list[tuple[Segment, int]]:
        ends = [*(segment.base_offset for segment in self.segments[1:]), self.end_offset]
        return list(zip(self.segments, ends, strict=True))

    @property
    def needs_checkpoint(self) -> bool:
        return self.checkpoint_is_stale or self.batches_since_checkpoint >= CHECKPOINT_BATCHES

    def append(self, batch: Bytes, header: BatchHeader) -> None:
        assert header.base_offset == self.end_offset
        assert header.leader_epoch >= self.epochs.last_epoch
        if self._must_roll(header):
            self.roll()
        self.segments[-1].append(batch)
        self.note(batch, header)

    def note(self, batch: Bytes, header: BatchHeader) -> None:
        """Account for a batch that lies in the file, right after the last one."""
        self.segments[-1].note(header, self.config.index_interval_bytes)
        self.epochs.note(header.leader_epoch, header.base_offset)
        if header.producer_id >= 0:
            producer = self.producers.note(header)
            if header.is_control:
                marker = read_marker(batch)
                producer.marker_offset = header.base_offset
                producer.coordinator_epoch = marker.coordinator_epoch
                self.transactions.note_marker(header, commit=marker.commit)
            elif header.is_transactional:
                self.transactions.note_data(header)
        self.end_offset = header.next_offset
        self.batches_since_checkpoint += 1

    def last_stable_offset(self, high_watermark: int) -> int:
        """Below it, every transaction has its outcome for good."""
        return max(self.transactions.stable_below(high_watermark), self.start_offset)

    def roll(self) -> None:
        self.disk.open(segment_path(self.directory, self.end_offset), create=True).close()
        self.add_segment()

    def swap(self, group: list[Segment], draft: Segment) -> None:
        """Put a compacted segment in the place of those that it was made from."""
        self.disk.rename(draft.path, group[0].path)
        draft.path, draft.synced_size = group[0].path, draft.summary.size
        draft.open_segments = self._open_segments
        first = self.segment_number(draft.base_offset)
        self._retire(group)
        self.segments[first : first + len(group)] = [draft]

    def drop_below(self, base: int) -> list[int]:
        """Returns the base offsets of the segments whose files are now to be removed."""
        count = self.segment_number(base)
        dropped, self.segments = self.segments[:count], self.segments[count:]
        self._retire(dropped)
        self.transactions.forget_below(base)
        self.durable_offset = max(self.durable_offset, base)
        return [segment.base_offset for segment in dropped]

    def _retire(self, segments: list[Segment]) -> None:
        for segment in segments:
            self._open_old.pop(segment.base_offset, None)
            segment.release()

    def add_segment(self) -> None:
        self._keep_open(self.segments[-1])
        if self._open_segments is None:
            self.segments[-1].close_file()  # A worker's files are outside the broker's bound.
        self.segments.append(Segment(self.disk, self.directory, SegmentSummary(self.end_offset)))
        self.segments[-1].open_segments = self._open_segments
        self.checkpoint_is_stale = True

    def _must_roll(self, header: BatchHeader) -> bool:
        # Only the batches decide, never this broker's clock, so replicas roll at the same offsets.
        active = self.segments[-1].summary
        return active.size > 0 and (
            active.size + header.size > self.config.segment_bytes
            or 0 <= active.first_timestamp < header.max_timestamp - self.config.segment_ms
            or header.last_offset - active.base_offset > MAX_OFFSETS_PER_SEGMENT
        )

    def locate(self, offset: int, *, below: int, max_bytes: int, at_least_one: bool) -> Slice:
        """The batches from the one that holds `offset`, which must be in the log or at its end."""
        if offset >= below:
            return Slice(self.segments[-1], 0, 0, more=False)
        number = self.segment_number(offset)
        segment = self.use(self.segments[number])
        start, first_size = segment.find(offset)
        is_last = number == len(self.segments) - 1
        segment_end = self.end_offset if is_last else self.segments[number + 1].base_offset
        end = segment.summary.size if below >= segment_end else segment.find(below)[0]
        if end - start <= max_bytes:
            return Slice(segment, start, end - start, more=below > segment_end)
        if first_size > max_bytes:
            return Slice(segment, start, first_size if at_least_one else 0, more=True)
        return Slice(segment, start, segment.boundary_before(start + max_bytes) - start, more=True)

    def read(self, found: Slice, offset: int) -> bytes:
        """Raises `DamageError` rather than give a damaged batch. `offset` is the one located."""
        if not found.size:
            return b""
        if offset >= self.fresh_from and found.segment is self.segments[-1]:
            return found.segment.file.read(found.position, found.size)
        return self.read_checked(found, offset)

    def read_checked(self, found: Slice, offset: int) -> bytes:
        data = found.segment.file.read(found.position, found.size)
        base = read_header(data).base_offset if len(data) >= HEADER_BYTES else offset
        sound = skip_valid_batches(data, BatchPosition(0, min(base, offset)), self.epochs).position
        if not sound:
            raise DamageError(found.segment, found.position)
        return data[:sound]

    def header_at(self, offset: int) -> BatchHeader:
        """Of the batch that holds the offset, which must be in one of the segments."""
        segment = self.use(self.segments[self.segment_number(offset)])
        return next(segment.headers(segment.find(offset)[0]))[1]

    def segment_number(self, offset: int) -> int:
        return bisect_right(self.segments, offset, key=attrgetter("base_offset")) - 1

    def use(self, segment: Segment) -> Segment:
        """Call before reading a segment, so that only a few keep their indexes in memory."""
        if segment is not self.segments[-1]:
            self._keep_open(segment)
        return segment

    def _keep_open(self, segment: Segment) -> None:
        self._open_old.pop(segment.base_offset, None)
        self._open_old[segment.base_offset] = segment
        if len(self._open_old) > OPEN_OLD_SEGMENTS:
            self._open_old.pop(next(iter(self._open_old))).release()

    def bound_open_files(self, open_segments: OpenSegments | None) -> None:
        """Call on the event loop, with None before a worker uses the log's own files."""
        self.close()
        self._open_segments = open_segments
        for segment in self.segments:
            segment.open_segments = open_segments

    def close(self) -> None:
        for segment in self.segments:
            segment.release()
