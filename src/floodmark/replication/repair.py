"""Finding damage in this broker's logs, and mending it from another replica.

Two replicas that have one offset in one leader epoch have the same record there, so any replica's
sound batches can be written over damaged ones in place, and the replica keeps its role meanwhile.
Only compaction makes copies differ; then the log is copied afresh, if the partition can spare it.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from floodmark.events import DamageFound, DamageRepaired
from floodmark.host.tasks import Wakeup
from floodmark.log.damage import BatchPosition, check_some, skip_valid_batches
from floodmark.log.log import Log
from floodmark.log.segment import Segment
from floodmark.protocol.extensions import READ_COPY, ReadCopyRequest
from floodmark.protocol.records import split_batches
from floodmark.replication.context import Context
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.partition import DAMAGED_LOG, Partition

FIRST_SCRUB_MS = 600_000
RETRY_MS = 2000
STEP_ASIDE_PAUSE_MS = 20_000
MAX_PATCH_BYTES = 64 << 20


class _Differs(Exception):
    pass


class Repairs:
    def __init__(self, context: Context) -> None:
        # By the base offset of a segment: that segment, and how far it is known to be sound.
        self.suspects: dict[tuple[Partition, int], tuple[Segment, BatchPosition] | None] = {}
        self.checked_bytes = 0
        self._context = context
        self._clock = context.host.clock
        self._in_worker = context.host.workers.run
        self._peers = InterBrokerClient(
            context.config, context.host, context.metadata_log, "repair"
        )
        self._wakeup = Wakeup(self._clock)
        self._next_step_aside_ms = self._clock.monotonic_ms()

    def suspect(self, replica: Partition, base: int) -> None:
        if (replica, base) not in self.suspects:
            self.suspects[replica, base] = None
            self._wakeup.ring()

    async def scrub(self, replicas: Callable[[], list[Partition]]) -> None:
        config = self._context.config
        await self._clock.sleep(min(config.scrub_interval_ms, FIRST_SCRUB_MS))
        while True:
            for replica in replicas():
                for segment in list(replica.log.segments) if replica.log else ():
                    start = BatchPosition(0, segment.base_offset)
                    if await self._find(replica, segment, start, config.scrub_bytes_per_second):
                        self.suspect(replica, segment.base_offset)
            await self._clock.sleep(config.scrub_interval_ms)

    async def _find(
        self, replica: Partition, segment: Segment, at: BatchPosition, pace: int = 0
    ) -> BatchPosition | None:
        """The first damaged batch from there on."""
        size = segment.summary.size
        while at.position < size:
            reached = None
            async with replica.disk:
                if log := _log_with(replica, segment):
                    with replica.using_disk():
                        check = partial(check_some, log.disk, segment.path, at, size, log.epochs)
                        reached = await self._in_worker(check)
            if reached is None or reached == at:
                return reached
            checked, at = reached.position - at.position, reached
            self.checked_bytes += checked
            await self._clock.sleep(pace and checked * 1000 // pace)
        return None

    async def run(self) -> None:
        while True:
            await self._wakeup.wait(RETRY_MS if self.suspects else None)
            for replica, base in list(self.suspects):
                if await self._treat(replica, base):
                    del self.suspects[replica, base]

    async def _treat(self, replica: Partition, base: int) -> bool:
        """False while damage remains."""
        segments = replica.live_log.segments if replica.live_log else []
        segment = next((each for each in segments if each.base_offset == base), None)
        checked, known = self.suspects[replica, base] or (None, None)
        if checked is not segment:
            known = None  # In a segment that took its place, other batches lie at that position.
        while segment and (
            at := await self._find(replica, segment, known or BatchPosition(0, base))
        ):
            if at != known:
                self._context.host.emit(DamageFound(str(segment.path), at.offset, at.position))
            self.suspects[replica, base], known = (segment, at), at
            if not await self._mend(replica, segment, at):
                return False
        return True

    async def _mend(self, replica: Partition, segment: Segment, at: BatchPosition) -> bool:
        differs = False
        for broker in replica.state.replicas:
            try:
                is_other = broker != self._context.config.broker_id
                patch = await self._patch_from(broker, replica, segment, at) if is_other else None
            except _Differs:
                differs, patch = differs or broker in replica.state.isr, None
            async with replica.disk:
                if patch and (log := _log_with(replica, segment)):
                    with replica.using_disk():
                        log.use(segment).file.write(at.position, patch)
                        await self._in_worker(partial(log.disk.sync, segment.path))
                        path = str(segment.path)
                        self._context.host.emit(DamageRepaired(path, at.offset, len(patch), broker))
                        return True
        is_beyond_repair = differs and _log_with(replica, segment)
        if is_beyond_repair and (replica.is_dispensable or self._may_step_aside(replica)):
            replica.fail(DAMAGED_LOG)
        return False

    def _may_step_aside(self, replica: Partition) -> bool:
        """No follower gets past a leader's damage, so the ISR could never grow to spare it.

        The replica keeps its log and follows. The pause keeps two damaged ones from flapping.
        """
        now_ms = self._clock.monotonic_ms()
        if not replica.leader or now_ms < self._next_step_aside_ms:
            return False
        self._next_step_aside_ms = now_ms + STEP_ASIDE_PAUSE_MS
        return True

    async def _patch_from(
        self, broker: int, replica: Partition, segment: Segment, at: BatchPosition
    ) -> bytearray | None:
        """As many of its batches as it takes to meet our own again."""
        patch, end = bytearray(), at
        with suppress(OSError):
            while len(patch) < MAX_PATCH_BYTES:
                request = ReadCopyRequest(*replica.key, end.offset)
                data = (await self._peers.ask(broker, READ_COPY, request)).records
                log = _log_with(replica, segment)
                if log and not data and end.offset < log.start_offset:
                    raise _Differs  # It has deleted them. Ours would stop a new follower's copy.
                if not (data and log):
                    return None
                for _, batch in split_batches(data):
                    before, end = end, skip_valid_batches(batch, end, log.epochs)
                    if end == before or end.position > segment.summary.size:
                        raise _Differs
                    patch += batch
                    if _is_boundary(log, segment, end):
                        return patch
                    if end.offset >= dict(log.segments_with_ends())[segment]:
                        raise _Differs  # Its batches for these offsets are shorter than ours.
            raise _Differs
        return None


def _log_with(replica: Partition, segment: Segment) -> Log | None:
    log = replica.live_log
    return log if log and log.segments[log.segment_number(segment.base_offset)] is segment else None


def _is_boundary(log: Log, segment: Segment, place: BatchPosition) -> bool:
    if place.position == segment.summary.size:
        return place.offset == dict(log.segments_with_ends())[segment]
    return log.use(segment).file.read(place.position, 8) == place.offset.to_bytes(8)
