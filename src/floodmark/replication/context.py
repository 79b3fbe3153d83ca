"""What the replicas of one broker share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath

from floodmark.client.connection import Connection
from floodmark.config.broker import BrokerConfig
from floodmark.config.throttles import FOLLOWER_RATE, LEADER_RATE
from floodmark.events import EventSink
from floodmark.host.interface import Host
from floodmark.host.tasks import Tasks
from floodmark.metadata.journal import Journal
from floodmark.metadata.model import BrokerInfo
from floodmark.replication.disk_space import DiskSpace
from floodmark.replication.progress import NEVER
from floodmark.replication.throttle import Throttle
from floodmark.security.authorizer import Authorizer


@dataclass(slots=True)
class Context:
    config: BrokerConfig
    host: Host
    journal: Journal
    tasks: Tasks
    emit: EventSink
    fail: Callable[[BaseException], None]  # Ends the broker.
    expiry_ms: Callable[[], int]  # The wall time by which data expires. See `SteadyClock`.
    # Until then this broker's session holds, so nobody has fenced it for silence.
    lease_until_ms: int = NEVER
    stopping: bool = False
    sending: Throttle = field(init=False)
    receiving: Throttle = field(init=False)
    authorizer: Authorizer = field(init=False)
    disk_space: dict[PurePath, DiskSpace] = field(init=False)  # By data directory.

    def __post_init__(self) -> None:
        shared = self.host.clock, self.journal, self.config.broker_id
        self.sending = Throttle(*shared, LEADER_RATE)
        self.receiving = Throttle(*shared, FOLLOWER_RATE)
        self.authorizer = Authorizer(self.config.security, self.journal)
        self.disk_space = {
            path: DiskSpace(self.host, path, self.config.disk_reserve_bytes)
            for path in self.config.log_dirs
        }

    async def connect(self, peer: BrokerInfo, purpose: str, timeout_ms: int) -> Connection:
        """Raises `OSError`."""
        # Our own choice of listener, which our credentials fit, so a rolling restart can change it.
        address = peer.listeners.get(self.config.inter_broker_listener, peer.peer_address)
        return await Connection.open(
            self.host,
            address.host,
            address.port,
            client_id=f"broker-{self.config.broker_id}-{purpose}",
            timeout_ms=timeout_ms,
            credentials=self.config.security.as_peer,
        )
