"""Finding a record by its timestamp, for ListOffsets.

The indexes help little once the greatest timestamp has been deleted, or if timestamps do not rise.
So each search is an iterator, whose every step reads a bounded number of bytes, or one batch. A
step remembers only an offset, so the log may grow, be compacted or lose its start between steps.
"""

from collections.abc import Iterator

from floodmark.log.log import Log
from floodmark.log.segment import Segment
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.records import Outline, outline_records

STEP_BYTES = 64 * 1024


def batches_reaching(log: Log, timestamp: int, *, below: int) -> Iterator[bytes | None]:
    """Yield each batch whose header has the timestamp or a later one, and None for other steps."""
    offset = 0
    while (offset := max(offset, log.start_offset)) < below:
        later = log.segments[log.segment_number(offset) :]
        segment = next((each for each in later if each.summary.max_timestamp >= timestamp), None)
        if segment is None or segment.base_offset >= below:
            return
        index = log.use(segment).index_for_reads()
        offset = max(offset, segment.base_offset + index.offset_before_time(timestamp))
        position, header = _batch_with(segment, offset)
        if header.base_offset >= below:
            return
        if header.max_timestamp >= timestamp and header.record_count:
            offset = header.next_offset
            yield segment.batch_at(position, header)
        else:
            position += header.size
            offset = segment.skip(
                position, header.next_offset, STEP_BYTES, below_time=timestamp
            ).next_offset
            yield None


def greatest_timestamps(log: Log, *, below: int, use_indexes: bool) -> Iterator[int]:
    """Yield timestamps, of which the greatest is that of the batches that are not deleted.

    A batch that is partly deleted is left out. With `use_indexes` the greatest may be one that no
    record has, because compaction has left its batch empty.
    """
    offset = 0
    while (offset := max(offset, log.start_offset)) < below:
        number = log.segment_number(offset)
        segment, following = log.segments[number], log.segments[number + 1 : number + 2]
        summary, base = segment.summary, segment.base_offset
        if use_indexes and offset == base and summary.max_timestamp_offset < below:
            offset = following[0].base_offset if following else below
            yield summary.max_timestamp
            continue
        position, header = _batch_with(log.use(segment), offset)
        time, time_offset = segment.index_for_reads().time_before_offset(below - base)
        if use_indexes and base + time_offset > header.last_offset:
            offset = base + time_offset
            yield time
            continue
        is_whole = header.base_offset >= log.start_offset
        greatest = header.max_timestamp if is_whole and header.record_count else -1
        position += header.size
        passed = segment.skip(
            position, header.next_offset, STEP_BYTES, below_offset=below, counts_empty=False
        )
        offset = passed.next_offset
        yield max(greatest, passed.max_timestamp)


def partly_deleted_batch(log: Log, *, below: int) -> bytes | None:
    if log.start_offset >= below:
        return None
    segment = log.use(log.segments[log.segment_number(log.start_offset)])
    position, header = _batch_with(segment, log.start_offset)
    return segment.batch_at(position, header) if header.base_offset < log.start_offset else None


def first_in_batch(batch: bytes, timestamp: int, start_offset: int) -> Outline | None:
    records = (each for each in outline_records(batch) if each.offset >= start_offset)
    return next((each for each in records if each.timestamp >= timestamp), None)


def greatest_in_batch(batch: bytes, start_offset: int) -> int:
    records = (each for each in outline_records(batch) if each.offset >= start_offset)
    return max((each.timestamp for each in records), default=-1)


def _batch_with(segment: Segment, offset: int) -> tuple[int, BatchHeader]:
    position = segment.find(offset)[0] if offset > segment.base_offset else 0
    return position, segment.header_at(position)
