"""Reading every log slowly in the background, to find damage while a good copy still exists."""

from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.host.interface import Host
from floodmark.log.damage import BatchPosition, verify_next_chunk
from floodmark.log.log import Log
from floodmark.log.segment import Segment
from floodmark.protocol.ids import TopicIdPartition
from floodmark.storage.replica_log import ReplicaLog

FIRST_SCRUB_MS = 600_000


class Scrubber:
    def __init__(self, config: BrokerConfig, host: Host) -> None:
        self.checked_bytes = 0
        self._config = config
        self._host = host

    async def run(self, logs: dict[TopicIdPartition, ReplicaLog]) -> None:
        config = self._config
        await self._host.clock.sleep(min(config.scrub_interval_ms, FIRST_SCRUB_MS))
        while True:
            for each in list(logs.values()):
                for segment in list(each.log.segments) if each.log else ():
                    start = BatchPosition(0, segment.base_offset)
                    if await self.find_damage(each, segment, start, config.scrub_bytes_per_second):
                        each.report_damage(segment.base_offset)
            await self._host.clock.sleep(config.scrub_interval_ms)

    async def find_damage(
        self,
        replica_log: ReplicaLog,
        segment: Segment,
        at: BatchPosition,
        bytes_per_second: int = 0,
    ) -> BatchPosition | None:
        """Return the first damaged batch from that position on. A rate of 0 sets no limit."""
        if segment.awaits_index:
            await self.rebuild_index(replica_log, segment)
        size = segment.summary.size
        while at.position < size:
            reached = None
            async with replica_log.disk_lock:
                if log := log_holding(replica_log, segment):
                    with replica_log.catching_disk_errors():
                        check = partial(
                            verify_next_chunk, log.disk, segment.path, at, size, log.epochs
                        )
                        reached = await self._host.workers.run(check)
            if reached is None or reached == at:
                return reached
            checked, at = reached.position - at.position, reached
            self.checked_bytes += checked
            await self._host.clock.sleep(bytes_per_second and checked * 1000 // bytes_per_second)
        return None

    async def rebuild_index(self, replica_log: ReplicaLog, segment: Segment) -> None:
        """This takes no `disk_lock`, so that the partition's fsyncs go on meanwhile."""
        if not log_holding(replica_log, segment):
            return
        size = segment.summary.size
        try:
            index = await self._host.workers.run(segment.index_builder())
        except OSError:
            return  # If the segment is still in use, the check that follows finds the cause.
        if (log := log_holding(replica_log, segment)) and segment.summary.size == size:
            log.use(segment).adopt_index(index)
            log.checkpoint_is_stale = True
            replica_log.flush_if_due()


def log_holding(replica_log: ReplicaLog, segment: Segment) -> Log | None:
    """None if truncation, retention or compaction has replaced the segment meanwhile."""
    log = replica_log.log
    return log if log and log.segments[log.segment_number(segment.base_offset)] is segment else None
