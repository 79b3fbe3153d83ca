"""Connections from this broker to the brokers, itself too, for one kind of request."""

import asyncio
from contextlib import suppress

from floodmark.config.broker import BrokerConfig
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.model import BrokerInfo
from floodmark.network.connection import Connection
from floodmark.protocol.schema import Api, Req, Resp


class InterBrokerClient:
    """Replies come in order, so kinds that may wait for each other must not share one."""

    def __init__(
        self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog, purpose: str
    ) -> None:
        self._config = config
        self._host = host
        self._metadata_log = metadata_log
        self._purpose = purpose
        self._opening: dict[int, asyncio.Task[object]] = {}
        self._open: dict[int, Connection] = {}

    async def connect(self, peer: BrokerInfo, timeout_ms: int) -> Connection:
        """Open a connection that the caller owns. Raises `OSError`."""
        # Our credentials fit the listener that we name, which a rolling restart can change.
        address = peer.listeners.get(self._config.inter_broker_listener, peer.peer_address)
        return await Connection.open(
            self._host,
            address.host,
            address.port,
            client_id=f"broker-{self._config.broker_id}-{self._purpose}",
            timeout_ms=timeout_ms,
            credentials=self._config.security.as_peer,
        )

    async def ask(self, broker: int, api: Api[Req, Resp], request: Req) -> Resp:
        """Raises `OSError`."""
        if broker not in self._open or self._open[broker].is_closed:
            if broker not in self._opening:
                self._opening[broker] = self._host.tasks.spawn(self._connect(broker))
            await asyncio.shield(self._opening[broker])
        if broker not in self._open:
            raise ConnectionError(f"broker {broker} cannot be reached")
        timeout_ms = self._config.offsets_commit_timeout_ms + 1000
        return await self._open[broker].request(api, request, timeout_ms=timeout_ms)

    async def _connect(self, broker: int) -> None:
        image = self._metadata_log.image
        self._open.pop(broker, None)
        with suppress(OSError):
            if image.is_running(broker):
                timeout_ms = self._config.session_timeout_ms // 2
                self._open[broker] = await self.connect(image.brokers[broker], timeout_ms)
        del self._opening[broker]
