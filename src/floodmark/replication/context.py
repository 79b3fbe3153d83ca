"""What the replicas of one broker share."""

from dataclasses import dataclass, field
from pathlib import PurePath

from floodmark.config.broker import BrokerConfig
from floodmark.config.throttles import FOLLOWER_RATE, LEADER_RATE
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.replication.broker_session import BrokerSession
from floodmark.replication.throttle import Throttle
from floodmark.security.authorizer import Authorizer
from floodmark.storage.disk_space import DiskSpace


@dataclass(slots=True)
class Context:
    config: BrokerConfig
    host: BrokerHost
    metadata_log: MetadataLog
    session: BrokerSession = field(default_factory=BrokerSession)
    sending: Throttle = field(init=False)
    receiving: Throttle = field(init=False)
    authorizer: Authorizer = field(init=False)
    disk_space: dict[PurePath, DiskSpace] = field(init=False)  # By data directory.

    def __post_init__(self) -> None:
        shared = self.host.clock, self.metadata_log, self.config.broker_id
        self.sending = Throttle(*shared, LEADER_RATE)
        self.receiving = Throttle(*shared, FOLLOWER_RATE)
        self.authorizer = Authorizer(self.config.security, self.metadata_log)
        self.disk_space = {
            path: DiskSpace(self.host, path, self.config.disk_reserve_bytes)
            for path in self.config.log_dirs
        }
