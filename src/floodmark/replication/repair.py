"""Repairing a damaged segment with another replica's bytes.

Two replicas that have one offset in one leader epoch have the same batch there. So any replica's
valid batches can be written over damaged ones in place, and this replica keeps its role meanwhile.
Only compaction makes copies differ. The whole log is then copied again, if it can be spared.
"""

from contextlib import suppress
from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.events import DamageFound, DamageRepaired
from floodmark.host.broker_host import BrokerHost
from floodmark.host.tasks import Wakeup
from floodmark.log.damage import BatchPosition, skip_valid_batches
from floodmark.log.log import Log
from floodmark.log.segment import Segment
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.protocol.extensions import READ_COPY, ReadCopyRequest
from floodmark.protocol.records import split_batches
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.partition import Partition
from floodmark.storage.failures import DAMAGED_LOG
from floodmark.storage.scrubber import Scrubber, log_holding

RETRY_MS = 2000
STEP_ASIDE_PAUSE_MS = 20_000
MAX_PATCH_BYTES = 64 << 20


class _LogsDiffer(Exception):
    """The peer's batches for these offsets cannot take the place of ours."""


class Repairs:
    def __init__(
        self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog, scrubber: Scrubber
    ) -> None:
        # The key has a segment's base offset. The value is that segment and its first known damage.
        self.pending: dict[tuple[Partition, int], tuple[Segment, BatchPosition] | None] = {}
        self._scrubber = scrubber
        self._config = config
        self._host = host
        self._clock = host.clock
        self._in_worker = host.workers.run
        self._peers = InterBrokerClient(config, host, metadata_log, "repair")
        self._wakeup = Wakeup(self._clock)
        self._next_step_aside_ms = self._clock.monotonic_ms()

    def enqueue(self, partition: Partition, base: int) -> None:
        if (partition, base) not in self.pending:
            self.pending[partition, base] = None
            self._wakeup.ring()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait(RETRY_MS if self.pending else None)
            for partition, base in list(self.pending):
                if await self._repair_segment(partition, base):
                    del self.pending[partition, base]

    async def _repair_segment(self, partition: Partition, base: int) -> bool:
        """Return False while damage remains."""
        segments = log.segments if (log := partition.replica_log.log) else []
        segment = next((each for each in segments if each.base_offset == base), None)
        known = _known_damage(self.pending[partition, base], segment)
        while segment and (
            at := await self._scrubber.find_damage(
                partition.replica_log, segment, known or BatchPosition(0, base)
            )
        ):
            if at != known:
                self._host.emit(DamageFound(str(segment.path), at.offset, at.position))
            self.pending[partition, base], known = (segment, at), at
            if not await self._repair_batch(partition, segment, at):
                return False
        return True

    async def _repair_batch(
        self, partition: Partition, segment: Segment, at: BatchPosition
    ) -> bool:
        differs = False
        for broker in partition.state.replicas:
            try:
                is_other = broker != self._config.broker_id
                patch = await self._patch_from(broker, partition, segment, at) if is_other else None
            except _LogsDiffer:
                differs, patch = differs or broker in partition.state.isr, None
            async with partition.replica_log.disk_lock:
                if patch and (log := log_holding(partition.replica_log, segment)):
                    with partition.replica_log.catching_disk_errors():
                        log.use(segment).file.write(at.position, patch)
                        await self._in_worker(partial(log.disk.sync, segment.path))
                        path = str(segment.path)
                        self._host.emit(DamageRepaired(path, at.offset, len(patch), broker))
                        return True
        is_beyond_repair = differs and log_holding(partition.replica_log, segment)
        if is_beyond_repair and (
            partition.replica_log.status.can_be_spared or self._may_step_aside(partition)
        ):
            partition.replica_log.fail(DAMAGED_LOG)
        return False

    def _may_step_aside(self, partition: Partition) -> bool:
        """No follower gets past a leader's damage, so the ISR could never grow to spare it.

        The replica keeps its log and follows. The pause keeps two damaged ones from flapping.
        """
        now_ms = self._clock.monotonic_ms()
        if not partition.leader or now_ms < self._next_step_aside_ms:
            return False
        self._next_step_aside_ms = now_ms + STEP_ASIDE_PAUSE_MS
        return True

    async def _patch_from(
        self, broker: int, partition: Partition, segment: Segment, at: BatchPosition
    ) -> bytearray | None:
        """Read as many of the peer's batches as it takes to reach a valid batch of our own."""
        patch, end = bytearray(), at
        with suppress(OSError):
            while len(patch) < MAX_PATCH_BYTES:
                request = ReadCopyRequest(*partition.key, end.offset)
                data = (await self._peers.ask(broker, READ_COPY, request)).records
                log = log_holding(partition.replica_log, segment)
                if log and not data and _has_peer_deleted(log, end):
                    raise _LogsDiffer
                if not (data and log):
                    return None
                for _, batch in split_batches(data):
                    before, end = end, skip_valid_batches(batch, end, log.epochs)
                    if end == before or end.position > segment.summary.size:
                        raise _LogsDiffer
                    patch += batch
                    if _is_boundary(log, segment, end):
                        return patch
                    if _is_shorter_than_ours(log, segment, end):
                        raise _LogsDiffer
            raise _LogsDiffer
        return None


def _known_damage(
    found: tuple[Segment, BatchPosition] | None, segment: Segment | None
) -> BatchPosition | None:
    """In a segment that has replaced the damaged one, other batches lie at that position."""
    return found[1] if found and found[0] is segment else None


def _has_peer_deleted(log: Log, end: BatchPosition) -> bool:
    """No peer can repair deleted records, and their damage would stop a new follower's copy."""
    return end.offset < log.start_offset


def _is_shorter_than_ours(log: Log, segment: Segment, end: BatchPosition) -> bool:
    """The peer's batches have reached our segment's last offset, but not its last byte."""
    return end.offset >= dict(log.segments_with_ends())[segment]


def _is_boundary(log: Log, segment: Segment, place: BatchPosition) -> bool:
    if place.position == segment.summary.size:
        return place.offset == dict(log.segments_with_ends())[segment]
    return log.use(segment).file.read(place.position, 8) == place.offset.to_bytes(8)
