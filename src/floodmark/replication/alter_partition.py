"""Takes the changes that replicas wish for to the metadata log, many in one entry."""

from contextlib import suppress
from itertools import islice

from floodmark.host.tasks import Wakeup
from floodmark.metadata.elections import MAX_PARTITIONS_PER_ENTRY
from floodmark.metadata.metadata_log import OutcomeUnknownError
from floodmark.replication.context import Context
from floodmark.replication.partition import Partition


class Proposer:
    def __init__(self, context: Context) -> None:
        self._metadata_log = context.metadata_log
        self._wishing: dict[Partition, None] = {}
        self._wakeup = Wakeup(context.host.clock)

    def wish(self, replica: Partition) -> None:
        self._wishing[replica] = None
        self._wakeup.ring()

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            while self._wishing:
                await self._propose(list(islice(self._wishing, MAX_PARTITIONS_PER_ENTRY)))

    async def _propose(self, replicas: list[Partition]) -> None:
        for replica in replicas:
            del self._wishing[replica]
        # Replicas follow the image in step, so they decide on the very state that their records
        # will be applied to. There is no timeout: a leader must know the outcome before it settles.
        with suppress(OutcomeUnknownError):
            await self._metadata_log.propose(
                lambda _: [r for each in replicas for r in each.decide()]
            )
        for replica in replicas:
            if replica.leader:
                replica.leader.settle()
