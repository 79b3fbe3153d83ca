"""Finding an offset by time, among the committed records of a partition."""

from typing import NamedTuple

from floodmark.log import search
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.replication.leader import Leader

LATEST = -1
EARLIEST = -2
MAX_TIMESTAMP = -3
EARLIEST_LOCAL = -4  # Lower times ask about tiered storage, which holds nothing.


class FoundOffset(NamedTuple):
    timestamp: int
    offset: int
    leader_epoch: int


def latest_offset(leader: Leader, *, read_committed: bool) -> int:
    return leader.last_stable_offset if read_committed else leader.high_watermark


def find_offset(leader: Leader, time: int, *, read_committed: bool) -> FoundOffset | None:
    log = leader.log
    committed = latest_offset(leader, read_committed=read_committed)
    if time in (EARLIEST, EARLIEST_LOCAL):
        is_empty = log.start_offset == log.end_offset
        epoch = leader.epoch if is_empty else log.epochs.epoch_at(log.start_offset)
        return FoundOffset(-1, log.start_offset, epoch)
    if time < EARLIEST_LOCAL:
        return None
    try:
        record = search.first_at_or_after(log, time, below=committed) if time >= 0 else None
        if record is None and not leader.knows_latest_offset:
            raise ApiError(ErrorCode.OFFSET_NOT_AVAILABLE)
        if time == MAX_TIMESTAMP:
            record = search.max_timestamp_record(log, below=committed)
    except OSError as error:
        raise leader.handle_disk_error(error) from error
    if time == LATEST:
        return FoundOffset(-1, committed, leader.epoch)
    if record is None:
        return None
    return FoundOffset(record.timestamp, record.offset, log.epochs.epoch_at(record.offset))
