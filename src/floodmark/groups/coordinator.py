"""The groups that this broker coordinates: those of the offsets partitions that it leads."""

from functools import partial

from floodmark.groups.shard import Shard
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.replication.context import Context
from floodmark.replication.manager import ReplicaManager
from floodmark.replication.state_log import Shards

GROUPS_PER_TURN = 200


class Coordinator(Shards[Shard]):
    def __init__(self, context: Context, replicas: ReplicaManager) -> None:
        super().__init__(context, replicas, OFFSETS_TOPIC, partial(Shard, context))

    async def expire_offsets(self) -> None:
        clock = self._context.host.clock
        while True:
            await clock.sleep(self._context.config.offsets_retention_check_interval_ms)
            for shard in self.update().values():
                for number, group in enumerate(list(shard.entries) if shard.is_loaded else ()):
                    shard.expire(group)
                    if number % GROUPS_PER_TURN == 0:
                        await clock.sleep(0)
