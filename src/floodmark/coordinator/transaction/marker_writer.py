"""A partition's leader checks and appends the marker that ends a transaction there."""

import asyncio

from floodmark.host.interface import Clock
from floodmark.log.log import Log
from floodmark.protocol.batch import read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.markers import Marker, build_marker
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.leader import Leader

UNKNOWN_DECISION = -1


def check_marker(log: Log, marker: Marker, *, version: int) -> None:
    producer = log.producers.by_id.get(marker.producer_id)
    if producer is None:
        return
    # In transaction version 2 (KIP-890), a marker carries the next transaction's epoch. If a
    # transaction is already open in that epoch, the marker is a late copy and must not end it.
    is_late = version >= 2 and marker.producer_id in log.transactions.open
    if marker.producer_epoch < producer.epoch + is_late:
        raise ApiError(ErrorCode.INVALID_PRODUCER_EPOCH)
    if marker.coordinator_epoch < producer.coordinator_epoch:
        raise ApiError(ErrorCode.TRANSACTION_COORDINATOR_FENCED)


def write_marker(
    leader: Leader, marker: Marker, *, version: int, decided_at: int, wall_ms: int
) -> int:
    """Return the offset that the high watermark must reach to commit the marker.

    `decided_at` is the offset of the coordinator's Prepare record. Raises `ApiError`.
    """
    log = leader.log
    leader.check_can_append(ACKS_ALL)
    check_marker(log, marker, version=version)
    producer = log.producers.by_id.get(marker.producer_id)
    # A delayed copy of a marker must not end the next transaction of the same epoch.
    is_repeat = (
        producer is not None
        and producer.coordinator_epoch == marker.coordinator_epoch
        and UNKNOWN_DECISION < decided_at <= producer.decided_at
    )
    if not is_repeat:
        batch = build_marker(marker, wall_ms)
        leader.append_own(memoryview(batch), read_header(batch))
        log.producers.by_id[marker.producer_id].decided_at = decided_at
    return log.producers.by_id[marker.producer_id].marker_offset + 1


async def await_commit(
    leader: Leader, end_offset: int, clock: Clock, deadline_ms: int
) -> ErrorCode:
    if end_offset > leader.high_watermark and leader.resigned:
        return ErrorCode.NOT_LEADER_OR_FOLLOWER
    outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
    if not leader.add_waiting_write(end_offset, ACKS_ALL, outcome.put_nowait):
        return ErrorCode.NONE
    try:
        async with clock.timeout(max(deadline_ms - clock.monotonic_ms(), 0)):
            return await outcome.get()
    except TimeoutError:
        leader.remove_waiting_write(outcome.put_nowait)
        return ErrorCode.REQUEST_TIMED_OUT
