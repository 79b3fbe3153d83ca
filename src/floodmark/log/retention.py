"""Retention: which segments exceed a topic's limits, and what the log must remember of them."""

from msgspec.structs import replace

from floodmark.log.log import Log
from floodmark.log.producers import ProducerStateEntry
from floodmark.log.start_state import LogStartState

REMEMBERED_EPOCHS = 1000


def retention_start_offset(log: Log, *, committed: int, wall_ms: int, expiry_ms: int) -> int:
    """Return the new log start offset. Only whole segments below the high watermark expire."""
    config, start = log.config, log.start_offset
    if not config.delete:
        return start
    size = log.size
    for segment, end in log.segments_with_ends():
        summary = segment.summary
        newest = summary.max_timestamp
        # An append time in the future comes from a clock that jumped. If it counted, this segment
        # would keep all later ones on the disk until that time had come.
        if newest < 0 or (config.log_append_time and newest > wall_ms):
            if segment.size_first_seen[0] != summary.size:
                segment.size_first_seen = summary.size, wall_ms
            newest = segment.size_first_seen[1]
        size -= summary.size
        too_old = 0 <= config.retention_ms < expiry_ms - newest
        too_much = 0 <= config.retention_bytes <= size
        if end > committed or not (too_old or too_much or end <= start):
            break
        start = max(start, end)
    return start


def next_start_state(log: Log) -> LogStartState:
    """Return the start state for when the segments wholly below the start offset are gone."""
    base = log.segments[log.segment_number(log.start_offset)].base_offset
    producers = {
        id: ProducerStateEntry(producer.epoch, below, producer.idle_ms)
        for id, producer in log.producers.by_id.items()
        if (below := [batch for batch in producer.batches if batch[2] < base])
    }
    return replace(
        log.start_state,
        start_offset=log.start_offset,
        first_base=base,
        epochs=tuple(each for each in log.epochs.starts if each[1] < base)[-REMEMBERED_EPOCHS:],
        producers=producers,
        missing_from=None,
        gaps=tuple(each for each in log.start_state.gaps if each[1] > log.start_offset),
    )
