"""Requests from this broker to any broker of the cluster, including itself."""

from floodmark.config.broker import BrokerConfig
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.model import BrokerInfo
from floodmark.network.connection import Connection
from floodmark.network.pool import ConnectionPool
from floodmark.protocol.schema import Api, Req, Resp


class InterBrokerClient:
    """Each kind of request has a client of its own, named by `purpose`.

    A connection's replies come in order, so two kinds that may wait for each other would deadlock
    if they shared a connection.
    """

    def __init__(
        self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog, purpose: str
    ) -> None:
        self._config = config
        self._host = host
        self._metadata_log = metadata_log
        self._purpose = purpose
        self._pool = ConnectionPool(self._connect_if_running, host.tasks.spawn)

    async def connect(self, peer: BrokerInfo, timeout_ms: int) -> Connection:
        """Open a connection outside the pool, which the caller must close, or raise `OSError`."""
        # This broker's credentials are for its own inter-broker listener. During a rolling restart
        # that changes the listener, the peer may name a different listener.
        address = peer.listeners.get(self._config.inter_broker_listener, peer.peer_address)
        return await Connection.open(
            self._host,
            address.host,
            address.port,
            client_id=f"broker-{self._config.broker_id}-{self._purpose}",
            timeout_ms=timeout_ms,
            credentials=self._config.security.inter_broker_credentials,
        )

    async def ask(self, broker: int, api: Api[Req, Resp], request: Req) -> Resp:
        """Send a request on the pooled connection, and return the reply or raise `OSError`."""
        connection = await self._pool.get(broker)
        timeout_ms = self._config.offsets_commit_timeout_ms + 1000
        return await connection.request(api, request, timeout_ms=timeout_ms)

    async def _connect_if_running(self, broker: int) -> Connection:
        image = self._metadata_log.image
        if not image.is_running(broker):
            raise ConnectionError(f"broker {broker} is not running")
        return await self.connect(image.brokers[broker], self._config.session_timeout_ms // 2)
