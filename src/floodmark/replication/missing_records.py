"""Getting back the records of segments that somebody removed from one replica.

Such a replica serves what it has, as Kafka's would. If it leads, and a follower in the ISR has the
missing records, it hands over to that follower. If it follows a leader that has them, it copies the
log again. If no replica has them, nothing changes.
"""

from contextlib import suppress
from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.host.broker_host import BrokerHost
from floodmark.host.tasks import Wakeup
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog, OutcomeUnknownError
from floodmark.metadata.model import NO_LEADER, PartitionState
from floodmark.metadata.records import MetadataRecord, RequestLeader
from floodmark.protocol.extensions import READ_COPY, ReadCopyRequest
from floodmark.protocol.records import split_batches
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.partition import Partition
from floodmark.storage.failures import MISSING_SEGMENTS

CHECK_INTERVAL_MS = 1000


class MissingRecords:
    def __init__(self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog) -> None:
        self._metadata_log = metadata_log
        self._me = config.broker_id
        self._wakeup = Wakeup(host.clock)
        self._peers = InterBrokerClient(config, host, metadata_log, "missing-records")
        # The value is the last state of the partition in which no peer had the missing records.
        self._incomplete: dict[Partition, PartitionState | None] = {}

    def notice(self, partition: Partition) -> None:
        """Call when a replica may have a new log."""
        if (
            (log := partition.replica_log.log)
            and log.missing_ranges
            and partition not in self._incomplete
        ):
            self._incomplete[partition] = None
            self._wakeup.ring()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait(CHECK_INTERVAL_MS if self._incomplete else None)
            for partition, searched_in in list(self._incomplete.items()):
                log = partition.replica_log.log
                if log is None or not log.missing_ranges:
                    del self._incomplete[partition]
                elif partition.state != searched_in:
                    with suppress(OSError, OutcomeUnknownError):
                        await self._search(partition, log.missing_ranges)

    async def _search(self, partition: Partition, ranges: list[tuple[int, int]]) -> None:
        replica_log = partition.replica_log
        state, log = partition.state, replica_log.log
        peers = state.isr if state.leader == self._me else (state.leader,)
        for peer in (each for each in peers if each not in (self._me, NO_LEADER)):
            if not any([await self._holds(peer, partition, *each) for each in ranges]):
                continue
            if state.leader == self._me:
                await self._metadata_log.propose(partial(_hand_over, partition.key, state, peer))
            elif (
                replica_log.status.can_be_spared
                and partition.state == state
                and replica_log.log is log
            ):
                replica_log.fail(MISSING_SEGMENTS)
            return
        self._incomplete[partition] = state

    async def _holds(self, peer: int, partition: Partition, first: int, end: int) -> bool:
        reply = await self._peers.ask(peer, READ_COPY, ReadCopyRequest(*partition.key, first))
        # A peer with gaps of its own sends an error too. Copying its log would lose other records.
        return not reply.error_code and any(
            header.record_count and header.base_offset < end
            for header, _ in split_batches(reply.records)
        )


def _hand_over(
    key: tuple[bytes, int], seen: PartitionState, peer: int, image: Image
) -> list[MetadataRecord]:
    topic = image.topics.get(key[0])
    is_current = topic is not None and topic.partitions[key[1]] == seen
    return [RequestLeader(*key, peer)] if is_current and seen.wanted_leader != peer else []
