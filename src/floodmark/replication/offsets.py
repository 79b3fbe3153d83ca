"""The earliest and latest offsets of a partition. `time_search.py` finds those in between."""

from typing import NamedTuple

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
    """`time` is one of the special times, except `MAX_TIMESTAMP`."""
    log = leader.log
    if time in (EARLIEST, EARLIEST_LOCAL):
        is_empty = log.start_offset == log.end_offset
        epoch = leader.epoch if is_empty else log.epochs.epoch_at(log.start_offset)
        return FoundOffset(-1, log.start_offset, epoch)
    if time < EARLIEST_LOCAL:
        return None
    if not leader.knows_latest_offset:
        raise ApiError(ErrorCode.OFFSET_NOT_AVAILABLE)
    return FoundOffset(-1, latest_offset(leader, read_committed=read_committed), leader.epoch)
