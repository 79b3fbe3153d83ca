"""The groups that this broker coordinates: those of the offsets partitions that it leads."""

from floodmark.groups.records import partition_for
from floodmark.groups.shard import Shard
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.replication.context import Context
from floodmark.replication.manager import ReplicaManager

GROUPS_PER_TURN = 200


class Coordinator:
    def __init__(self, context: Context, replicas: ReplicaManager) -> None:
        self._context = context
        self._replicas = replicas
        self._shards: dict[int, Shard] = {}
        self.update()

    def update(self) -> dict[int, Shard]:
        """Follow the leaderships. Loading starts now, so that members' sessions run."""
        topic = self._context.journal.image.topics_by_name.get(OFFSETS_TOPIC)
        held = self._replicas.by_topic.get(topic.id, {}) if topic else {}
        old = self._shards
        self._shards = {
            index: old[index]
            if index in old and old[index].leader is leader
            else Shard(self._context, leader)
            for index, replica in held.items()
            if (leader := replica.leader)
        }
        return self._shards

    def shard(self, group: str) -> Shard:
        topic = self._context.journal.image.topics_by_name.get(OFFSETS_TOPIC)
        index = partition_for(group, len(topic.partitions)) if topic else -1
        shard = self._shards.get(index)
        if shard is None or shard.leader.resigned:
            shard = self.update().get(index)
        if shard is None:
            raise ApiError(ErrorCode.NOT_COORDINATOR)
        if not shard.is_loaded:
            raise ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        return shard

    async def expire_offsets(self) -> None:
        clock = self._context.host.clock
        while True:
            await clock.sleep(self._context.config.offsets_retention_check_interval_ms)
            for shard in self.update().values():
                for number, group in enumerate(list(shard.entries) if shard.is_loaded else ()):
                    shard.expire(group)
                    if number % GROUPS_PER_TURN == 0:
                        await clock.sleep(0)
