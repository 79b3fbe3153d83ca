"""The follower role: it tells the leader where its log ends, and applies what the leader answers.

A `Follower` ends with its leader epoch, or when it truncates its log. `fetcher.py` carries the
requests of all the followers of one leader. Nothing here awaits.
"""

from floodmark.log.log import Log
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.model import PartitionState
from floodmark.protocol.batch import BatchHeader, gap_batch, intact_headers, read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import FetchRequest, FetchResponse
from floodmark.protocol.records import split_batches
from floodmark.replication.rules import high_watermark
from floodmark.replication.rules.truncation import (
    EpochEnd,
    LogStart,
    truncate_fully_after,
    truncate_fully_to_follow,
    truncate_to_leader,
)
from floodmark.replication.rules.trust import Trust
from floodmark.storage.failures import FULL_DISK
from floodmark.storage.replica_log import ReplicaLog

_NOTHING_DELETED = LogStart()


class Follower:
    def __init__(
        self, metadata_log: MetadataLog, replica_log: ReplicaLog, log: Log, state: PartitionState
    ) -> None:
        self.replica_log, self.log, self.key = replica_log, log, replica_log.key
        self.state, self.epoch = state, state.leader_epoch
        self._metadata_log = metadata_log
        self._has_resigned = False

    # The role

    def resign(self) -> None:
        self._has_resigned = True

    @property
    def resigned(self) -> bool:
        """A response that arrives after this must be ignored, or it could fork the log."""
        return self._has_resigned or self.replica_log.log is not self.log

    # Fetching

    @property
    def must_flush_before_fetch(self) -> bool:
        """A fetch tells the leader that all before its offset is safe here."""
        return self.replica_log.confirmable_end_offset(self.log) < self.log.end_offset

    def next_fetch(self, max_bytes: int) -> FetchRequest.FetchPartition:
        log = self.log
        return FetchRequest.FetchPartition(
            partition=self.key[1],
            current_leader_epoch=self.epoch,
            fetch_offset=log.end_offset,
            last_fetched_epoch=log.epochs.last_epoch,
            log_start_offset=log.start_state.start_offset,
            partition_max_bytes=max_bytes,
        )

    def handle_response(self, response: FetchResponse.PartitionData) -> bool:
        """False if the records were declined for lack of space. Raises `ApiError` or `OSError`."""
        if response.error_code:
            raise ApiError(ErrorCode(response.error_code), ErrorCode(response.error_code).name)
        if diverging := response.diverging_epoch:
            self._truncate(
                EpochEnd(diverging.epoch, diverging.end_offset), _leaders_start(response)
            )
            return True
        replica_log, log, records = self.replica_log, self.log, response.records
        # Without a notice from the leader, only a copy that was broken off leaves anything to do.
        is_purged_ahead = log.start_state.purged_through > log.end_offset
        may_lack_records = response.snapshot_id or replica_log.purge_offset_at_copy
        if (may_lack_records or is_purged_ahead) and self._maybe_truncate_fully(
            _leaders_start(response)
        ):
            return True
        has_room = not records or self._check_disk_space()
        if has_room:
            if records:
                self._append(memoryview(records))
            self._advance_high_watermark(response.high_watermark)
        # The leader's retention frees this replica's disk too, even while that is full.
        if response.log_start_offset > log.start_offset:
            replica_log.advance_log_start(response.log_start_offset)
        return has_room

    # Truncating

    def _truncate(self, diverging: EpochEnd, leader: LogStart) -> None:
        log, committed = self.log, self.replica_log.high_watermark
        marks = self.state.loss_marks
        truncation = truncate_to_leader(
            log.epochs, log.end_offset, diverging, high_watermark=committed, loss_marks=marks
        )
        if full := truncate_fully_after(truncation, leader):
            self.replica_log.truncate_fully_and_start_at(log, full, first=truncation)
        else:
            self.replica_log.truncate(log, truncation)

    def _maybe_truncate_fully(self, leader: LogStart) -> bool:
        """True if the log is now being changed, so that the rest of the response does not apply."""
        replica_log, log = self.replica_log, self.log
        copied = min(replica_log.purge_offset_at_copy, leader.purged_through)
        replica_log.purge_offset_at_copy = copied
        if full := truncate_fully_to_follow(log.end_offset, leader, purge_offset_at_copy=copied):
            replica_log.truncate_fully_and_start_at(log, full)
            return True
        return replica_log.maybe_lower_purge_offset(log, leader.purged_through)

    # Appending

    def _check_disk_space(self) -> bool:
        replica_log = self.replica_log
        leader = self._metadata_log.image.brokers[self.state.leader]
        space = replica_log.log_dir.space
        if replica_log.is_internal or space.has_room_to_copy(leader_is_full=leader.has_full_disk):
            return True
        # Leave the ISR at once. Otherwise writes would wait until this replica had lagged enough.
        if replica_log.status.trust is Trust.IN_SYNC:
            replica_log.fail(FULL_DISK)
        return False

    def _append(self, batches: memoryview) -> None:
        """Append the batches with one write, up to any that is damaged or out of place."""
        log, headers = self.log, intact_headers(batches)
        if headers and _is_gap_across(headers[0], log.end_offset):
            first = headers.pop(0)
            batches = batches[first.size :]
            rest = _rest_of_gap(first, log.end_offset)
            if not self._append_in_order(rest, [read_header(rest)]):
                raise self._damage()
        size = self._append_in_order(batches, headers)
        # A response may end with a part of a batch.
        if size < len(batches) and next(split_batches(batches[size:]), None):
            raise self._damage()

    def _append_in_order(self, batches: memoryview, headers: list[BatchHeader]) -> int:
        """Append the leading batches that continue this log, and return their size."""
        log, size = self.log, 0
        offset, epoch = log.end_offset, log.epochs.last_epoch
        for count, header in enumerate(headers):
            if header.base_offset != offset or not epoch <= header.leader_epoch <= self.epoch:
                del headers[count:]
                break
            offset, epoch = offset + header.last_offset_delta + 1, header.leader_epoch
            size += header.size
        if size:
            self.replica_log.append(log, batches[:size], headers)
        return size

    def _damage(self) -> ApiError:
        message = f"its batch at offset {self.log.end_offset} is damaged"
        return ApiError(ErrorCode.CORRUPT_MESSAGE, message)

    # Committing

    def _advance_high_watermark(self, leaders: int) -> None:
        current, end = self.replica_log.high_watermark, self.log.end_offset
        committed = high_watermark.on_follower(current, leader_high_watermark=leaders, log_end=end)
        if committed > current:
            self.replica_log.raise_high_watermark(self.log, committed)


def _leaders_start(response: FetchResponse.PartitionData) -> LogStart:
    """The leader fills `snapshot_id` while this follower has yet to pass records that it lacks."""
    if (gone := response.snapshot_id) is None:
        return _NOTHING_DELETED
    return LogStart(response.log_start_offset, gone.epoch, gone.end_offset)


def _is_gap_across(header: BatchHeader, offset: int) -> bool:
    """The leader's compaction has merged batches that this log holds with some that it lacks."""
    return not header.record_count and header.base_offset < offset <= header.last_offset


def _rest_of_gap(header: BatchHeader, offset: int) -> memoryview:
    header.base_offset, header.last_offset_delta = offset, header.last_offset - offset
    return memoryview(gap_batch(header))
