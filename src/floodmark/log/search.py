"""Finding a record by its timestamp."""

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
            if header.max_timestamp >= timestamp:
                records = outline_records(memoryview(segment.file.read(position, header.size)))
                return next((record for record in records if record.timestamp >= timestamp), None)
    return None


def newest(log: Log, *, below: int) -> Outline | None:
    """The first record with the greatest timestamp."""
    timestamp = max(_max_timestamp(log, segment, below) for segment in log.segments)
    return first_at_or_after(log, timestamp, below=below) if timestamp >= 0 else None


def _max_timestamp(log: Log, segment: Segment, below: int) -> int:
    if segment.summary.max_timestamp_offset < below:
        return segment.summary.max_timestamp
    greatest, start = log.use(segment).index.time_before_offset(below - segment.base_offset)
    for _, header in segment.headers(start):
        if header.base_offset >= below:
            break
        greatest = max(greatest, header.max_timestamp)
    return greatest
