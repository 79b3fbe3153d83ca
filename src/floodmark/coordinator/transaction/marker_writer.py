"""A partition's leader checks and appends the marker that ends a transaction there."""

from collections.abc import Callable, Sequence
from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.host.interface import Clock
from floodmark.log.log import Log
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.extensions import (
    WriteFencedTxnMarkersRequest,
    WriteFencedTxnMarkersResponse,
)
from floodmark.protocol.markers import Marker, marker_batch
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.leader import Leader
from floodmark.replication.waiting import WriteDone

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
        leader.append_own(*marker_batch(marker, wall_ms))
        log.producers.by_id[marker.producer_id].decided_at = decided_at
    return log.producers.by_id[marker.producer_id].marker_offset + 1


def write_markers(
    config: BrokerConfig,
    clock: Clock,
    leaders: Sequence[Leader | ApiError],
    marker: Marker,
    version: int,
    decided_at: int,
    done: Callable[[list[int]], None],
) -> None:
    """Write the marker to each leader. `done` gets their error codes once all of them are known."""
    codes: list[int] = [ErrorCode.NONE] * len(leaders)
    waiting: dict[int, tuple[Leader, WriteDone]] = {}
    timer, wall_ms = None, clock.wall_ms()

    def settle(index: int, error: ErrorCode) -> None:
        del waiting[index]
        codes[index] = error
        # There is no timer while later markers are still being appended.
        if timer and not waiting:
            timer.cancel()
            done(codes)

    def time_out() -> None:
        for leader, on_commit in list(waiting.values()):
            leader.remove_waiting_write(on_commit)
            on_commit(ErrorCode.REQUEST_TIMED_OUT)

    for index, leader in enumerate(leaders):
        if isinstance(leader, ApiError):
            codes[index] = leader.code
            continue
        try:
            end_offset = write_marker(
                leader, marker, version=version, decided_at=decided_at, wall_ms=wall_ms
            )
        except ApiError as error:
            codes[index] = error.code
            continue
        on_commit = partial(settle, index)
        if leader.add_waiting_write(end_offset, ACKS_ALL, on_commit):
            waiting[index] = leader, on_commit
    if waiting:
        timer = clock.call_later(config.offsets_commit_timeout_ms, time_out)
    else:
        done(codes)


def write_fenced_markers(
    config: BrokerConfig,
    clock: Clock,
    request: WriteFencedTxnMarkersRequest,
    leaders: Sequence[Leader | ApiError],
    done: Callable[[WriteFencedTxnMarkersResponse], None],
) -> None:
    marker = Marker(
        request.producer_id, request.producer_epoch, request.commit, request.coordinator_epoch
    )

    def respond(codes: list[int]) -> None:
        done(WriteFencedTxnMarkersResponse(codes))

    write_markers(config, clock, leaders, marker, request.version, request.decided_at, respond)
