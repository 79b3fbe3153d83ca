"""Getting back the records of segments that somebody removed from one replica.

Such a replica serves what it has, as Kafka's would. If it leads, and a follower in the ISR has the
missing records, it hands over to that follower. If it follows a leader that has them, it copies the
log again. If no replica has them, nothing changes.
"""

from contextlib import suppress
from functools import partial

from floodmark.host.tasks import Wakeup
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import OutcomeUnknownError
from floodmark.metadata.model import NO_LEADER, PartitionState
from floodmark.metadata.records import Record, RequestLeader
from floodmark.protocol.extensions import READ_COPY, ReadCopyRequest
from floodmark.protocol.records import split_batches
from floodmark.replication.context import Context
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.partition import Failure, Partition

CHECK_INTERVAL_MS = 1000
_INCOMPLETE = Failure("segments were removed from its log", intact=False, start_afresh=True)


class MissingRecords:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._me = context.config.broker_id
        self._wakeup = Wakeup(context.host.clock)
        self._peers = InterBrokerClient(
            context.config, context.host, context.metadata_log, "missing-records"
        )
        # Each replica has the partition's state in which no peer had its records, if there was one.
        self._incomplete: dict[Partition, PartitionState | None] = {}

    def notice(self, replica: Partition) -> None:
        """Call when a replica may have a new log."""
        if replica.log and replica.log.missing_ranges and replica not in self._incomplete:
            self._incomplete[replica] = None
            self._wakeup.ring()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait(CHECK_INTERVAL_MS if self._incomplete else None)
            for replica, searched_in in list(self._incomplete.items()):
                log = replica.live_log
                if log is None or not log.missing_ranges:
                    del self._incomplete[replica]
                elif replica.state != searched_in:
                    with suppress(OSError, OutcomeUnknownError):
                        await self._search(replica, log.missing_ranges)

    async def _search(self, replica: Partition, ranges: list[tuple[int, int]]) -> None:
        state, log = replica.state, replica.log
        peers = state.isr if state.leader == self._me else (state.leader,)
        for peer in (each for each in peers if each not in (self._me, NO_LEADER)):
            if not any([await self._holds(peer, replica, *each) for each in ranges]):
                continue
            if state.leader == self._me:
                await self._context.metadata_log.propose(
                    partial(_hand_over, replica.key, state, peer)
                )
            elif replica.is_dispensable and replica.state == state and replica.live_log is log:
                replica.fail(_INCOMPLETE)
            return
        self._incomplete[replica] = state

    async def _holds(self, peer: int, replica: Partition, first: int, end: int) -> bool:
        reply = await self._peers.ask(peer, READ_COPY, ReadCopyRequest(*replica.key, first))
        # A peer with gaps of its own sends an error too. Copying its log would lose other records.
        return not reply.error_code and any(
            header.record_count and header.base_offset < end
            for header, _ in split_batches(reply.records)
        )


def _hand_over(
    key: tuple[bytes, int], seen: PartitionState, peer: int, image: Image
) -> list[Record]:
    topic = image.topics.get(key[0])
    is_current = topic is not None and topic.partitions[key[1]] == seen
    return [RequestLeader(*key, peer)] if is_current and seen.wanted_leader != peer else []
