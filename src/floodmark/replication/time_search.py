"""Answering ListOffsets by time without holding the event loop, however far the search must go."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from floodmark.host.broker_host import BrokerHost
from floodmark.log import search
from floodmark.log.log import Log
from floodmark.protocol.batch import read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.replication.leader import Leader
from floodmark.replication.offsets import MAX_TIMESTAMP, FoundOffset, latest_offset

T = TypeVar("T")

_STEP_COST = 100
_BYTES_PER_COST = 4096
_MAX_RECORDS_ON_LOOP = 200


async def find_by_time(
    host: BrokerHost, leader: Leader, time: int, *, read_committed: bool
) -> FoundOffset | None:
    """Search what is committed now. `time` is a timestamp, or `MAX_TIMESTAMP`."""
    below = latest_offset(leader, read_committed=read_committed)
    seeking = TimeSearch(host, leader.log, below, lambda: leader.resigned)
    knows_latest_offset, found = leader.knows_latest_offset, None
    try:
        if time != MAX_TIMESTAMP:
            found = await seeking.first_at_or_after(time)
        elif knows_latest_offset:
            found = await seeking.first_with_max_timestamp()
    except OSError as error:
        raise leader.handle_disk_error(error) from error
    if found is None and not knows_latest_offset:
        raise ApiError(ErrorCode.OFFSET_NOT_AVAILABLE)
    return found


class TimeSearch:
    def __init__(
        self, host: BrokerHost, log: Log, below: int, has_resigned: Callable[[], bool]
    ) -> None:
        self._host = host
        self._log = log
        self._below = below
        self._has_resigned = has_resigned

    async def first_at_or_after(self, timestamp: int) -> FoundOffset | None:
        log = self._log
        for batch in search.batches_reaching(log, timestamp, below=self._below):
            while batch:
                find = partial(search.first_in_batch, batch, timestamp, log.start_offset)
                record = await self._read_records(batch, find)
                if record is None:
                    break
                if record.offset >= log.start_offset:  # It may have been deleted meanwhile.
                    epoch = log.epochs.epoch_at(record.offset)
                    return FoundOffset(record.timestamp, record.offset, epoch)
            await self._pace()
        return None

    async def first_with_max_timestamp(self) -> FoundOffset | None:
        """Return the first record with the greatest timestamp (KIP-734)."""
        log, use_indexes = self._log, True
        while True:
            before = log.start_offset, list(log.segments)
            timestamp = await self._max_timestamp(use_indexes=use_indexes)
            if timestamp < 0:
                return None
            found = await self.first_at_or_after(timestamp)
            # If nothing has the timestamp, its record was removed, before or during the search.
            if found or (not use_indexes and before == (log.start_offset, log.segments)):
                return found
            use_indexes = False

    async def _max_timestamp(self, *, use_indexes: bool) -> int:
        log, below, greatest = self._log, self._below, -1
        for timestamp in search.greatest_timestamps(log, below=below, use_indexes=use_indexes):
            greatest = max(greatest, timestamp)
            await self._pace()
        if batch := search.partly_deleted_batch(log, below=below):
            find = partial(search.greatest_in_batch, batch, log.start_offset)
            greatest = max(greatest, await self._read_records(batch, find))
        return greatest

    async def _read_records(self, batch: bytes, read: Callable[[], T]) -> T:
        """A compressed batch goes to a worker, since only decompressing it shows its size."""
        header = read_header(batch)
        if header.compression or header.record_count > _MAX_RECORDS_ON_LOOP:
            async with self._host.seek_lock:
                result = await self._host.workers.run(read)
            self._check_leadership()
        else:
            result = read()
            await self._pace(header.record_count + header.size // _BYTES_PER_COST)
        return result

    async def _pace(self, cost: int = _STEP_COST) -> None:
        await self._host.pacer.pace(cost)
        self._check_leadership()

    def _check_leadership(self) -> None:
        # A worker may be truncating the log of a leader that has resigned.
        if self._has_resigned():
            raise ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
