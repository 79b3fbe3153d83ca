"""A broker coordinates the groups of each `__consumer_offsets` partition that it leads."""

from dataclasses import dataclass

from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.runtime import CoordinatorRuntime
from floodmark.coordinator.slices import STEPS_PER_TURN
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.replication.leader import Leader
from floodmark.security.authorizer import Authorizer


@dataclass(eq=False)
class GroupCoordinator(CoordinatorRuntime[GroupCoordinatorShard]):
    _topic = OFFSETS_TOPIC
    _authorizer: Authorizer

    def _new(self, leader: Leader) -> GroupCoordinatorShard:
        return GroupCoordinatorShard(
            self._config, self._host, leader, self._jobs, self._metadata_log, self._authorizer
        )

    async def expire_offsets(self) -> None:
        while True:
            await self._host.clock.sleep(self._config.offsets_retention_check_interval_ms)
            for shard in self.update().values():
                examined = 0
                for id in list(shard.entries) if shard.is_loaded else ():
                    if entry := shard.entries.get(id):
                        examined += 1 + len(entry.offsets) + len(entry.stored_keys)
                        shard.expire(id)
                    if examined >= STEPS_PER_TURN:
                        examined = 0
                        await self._host.clock.sleep(0)
                await self._host.clock.sleep(0)
