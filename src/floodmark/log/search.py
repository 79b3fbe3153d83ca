"""Finding a record by its timestamp, for ListOffsets."""

from floodmark.log.log import Log
from floodmark.log.segment import Segment
from floodmark.protocol.records import Outline, outline_records


def first_at_or_after(log: Log, timestamp: int, *, below: int) -> Outline | None:
    for segment in log.segments:
        if segment.summary.max_timestamp < timestamp:
            continue
        start = log.use(segment).index.position_before_time(timestamp)
        for position, header in segment.headers(start):
            if header.base_offset >= below:
                return None
            if header.max_timestamp >= timestamp and header.next_offset > log.start_offset:
                for record in outline_records(segment.batch_at(position, header)):
                    if record.timestamp >= timestamp and record.offset >= log.start_offset:
                        return record
    return None


def max_timestamp_record(log: Log, *, below: int) -> Outline | None:
    """Return the first record with the greatest timestamp (KIP-734)."""
    timestamp = max(_max_timestamp(log, segment, below) for segment in log.segments)
    if timestamp < 0:
        return None
    if found := first_at_or_after(log, timestamp, below=below):
        return found
    # The record with that timestamp has been deleted, so the indexes cannot help.
    batches = [
        (header.max_timestamp, -header.base_offset)
        for segment in log.segments
        for _, header in log.use(segment).headers(0)
        if header.record_count and log.start_offset <= header.last_offset < below
    ]
    return first_at_or_after(log, max(batches)[0], below=below) if batches else None


def _max_timestamp(log: Log, segment: Segment, below: int) -> int:
    if segment.summary.max_timestamp_offset < below:
        return segment.summary.max_timestamp
    greatest, start = log.use(segment).index.time_before_offset(below - segment.base_offset)
    for _, header in segment.headers(start):
        if header.base_offset >= below:
            break
        greatest = max(greatest, header.max_timestamp)
    return greatest
