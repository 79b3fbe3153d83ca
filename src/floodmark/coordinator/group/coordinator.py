"""A broker coordinates the groups of each `__consumer_offsets` partition that it leads."""

from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.runtime import CoordinatorRuntime
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.topics import OFFSETS_TOPIC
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
        self._config = config
        new = partial(GroupCoordinatorShard, config, host, metadata_log, authorizer)
        super().__init__(host.clock, metadata_log, replicas, OFFSETS_TOPIC, new)

    async def expire_offsets(self) -> None:
        while True:
            await self._clock.sleep(self._config.offsets_retention_check_interval_ms)
            for shard in self.update().values():
                for number, group in enumerate(list(shard.entries) if shard.is_loaded else ()):
                    shard.expire(group)
                    if number % GROUPS_PER_TURN == 0:
                        await self._clock.sleep(0)
