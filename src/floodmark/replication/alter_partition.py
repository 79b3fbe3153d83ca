"""Takes the partitions' proposals to the metadata log, many in one entry.

In Kafka this is the AlterPartition request to the controller (KIP-497).
"""

from contextlib import suppress
from itertools import islice

from floodmark.host.interface import Clock
from floodmark.host.tasks import Wakeup
from floodmark.metadata.elections import MAX_PARTITIONS_PER_ENTRY
from floodmark.metadata.metadata_log import MetadataLog, OutcomeUnknownError
from floodmark.replication.partition import Partition


class AlterPartitionManager:
    def __init__(self, clock: Clock, metadata_log: MetadataLog) -> None:
        self._metadata_log = metadata_log
        self._queue: dict[Partition, None] = {}
        self._wakeup = Wakeup(clock)

    def enqueue(self, partition: Partition) -> None:
        self._queue[partition] = None
        self._wakeup.ring()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            while self._queue:
                await self._propose(list(islice(self._queue, MAX_PARTITIONS_PER_ENTRY)))

    async def _propose(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            del self._queue[partition]
        # Partitions follow the image in step, so they propose from the very state that their
        # records will be applied to. There is no timeout: until a leader knows the outcome, it must
        # go on waiting for the followers that it has proposed.
        with suppress(OutcomeUnknownError):
            await self._metadata_log.propose(lambda _: [r for p in partitions for r in p.propose()])
        for partition in partitions:
            if partition.leader:
                partition.leader.on_proposal_resolved()
