"""Creating topics on first use: those that clients ask about, and the coordinators' own."""

from dataclasses import dataclass, replace

from floodmark.broker.metadata_access import MetadataAccess
from floodmark.config.broker import BrokerConfig
from floodmark.events import CoordinatorTrouble, Event
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.model import Topic
from floodmark.metadata.records import MetadataRecord
from floodmark.metadata.topics import OFFSETS_TOPIC, create_by_default, find_topic
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import new_id

CREATION_WAIT_MS = 2000


@dataclass(eq=False)
class AutoTopicCreator:
    _config: BrokerConfig
    _host: BrokerHost
    _metadata_log: MetadataLog
    _metadata: MetadataAccess
    _last_failure: Event | None = None

    async def ensure(self, name: str, deadline_ms: int, partitions: int | None = None) -> None:
        """Create the topic with the broker's defaults unless it exists, or raise `ApiError`."""
        config = replace(self._config, num_partitions=partitions) if partitions else self._config

        def decide(image: Image) -> list[MetadataRecord]:
            if name in image.topics_by_name:
                return []
            return [create_by_default(image, new_id(self._host.random), name, config)]

        await self._metadata.change(decide, deadline_ms)

    async def internal_topic(self, name: str) -> Topic:
        """Return a coordinator's topic, which is created if it is missing, or raise `ApiError`."""
        try:
            if name not in self._metadata_log.image.topics_by_name:
                await self.ensure(name, self._metadata.deadline(CREATION_WAIT_MS))
            return find_topic(self._metadata_log.image, name)
        except ApiError as error:
            settings = "offsets.topic.*" if name == OFFSETS_TOPIC else "transaction.state.log.*"
            reason = f"{name} cannot be created (see {settings}). {error.message}"
            self.log_failure(CoordinatorTrouble(reason))
            raise ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, reason) from None

    def log_failure(self, event: Event) -> None:
        """Log the event unless it repeats the last one, as each retry of a client would make it."""
        if event != self._last_failure:
            self._host.emit(event)
        self._last_failure = event
