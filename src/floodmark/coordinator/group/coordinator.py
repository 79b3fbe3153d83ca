"""The groups that this broker coordinates: those of the offsets partitions that it leads."""

from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.runtime import CoordinatorRuntime
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.replication.context import Context
from floodmark.replication.manager import ReplicaManager
from floodmark.security.authorizer import Authorizer

GROUPS_PER_TURN = 200


class GroupCoordinator(CoordinatorRuntime[GroupCoordinatorShard]):
    def __init__(
        self,
        config: BrokerConfig,
        host: BrokerHost,
        metadata_log: MetadataLog,
        replicas: ReplicaManager,
        authorizer: Authorizer,
    ) -> None:
        context = Context(config, host, metadata_log)
        context.authorizer = authorizer
        super().__init__(context, replicas, OFFSETS_TOPIC, partial(GroupCoordinatorShard, context))

    async def expire_offsets(self) -> None:
        clock = self._context.host.clock
        while True:
            await clock.sleep(self._context.config.offsets_retention_check_interval_ms)
            for shard in self.update().values():
                for number, group in enumerate(list(shard.entries) if shard.is_loaded else ()):
                    shard.expire(group)
                    if number % GROUPS_PER_TURN == 0:
                        await clock.sleep(0)
