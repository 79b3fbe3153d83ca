"""The ports that a broker listens on, and the addresses that it tells clients."""

import asyncio
import errno

from floodmark.broker.broker import Broker
from floodmark.broker.connection import ClientConnection
from floodmark.config.listeners import ALL_INTERFACES, Endpoint
from floodmark.errors import FloodmarkError, describe_os_error
from floodmark.host.interface import Listener
from floodmark.metadata.model import Address
from floodmark.network.tls import TlsLayer


class Listeners:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._open: list[Listener] = []

    async def open(self) -> dict[str, Address]:
        """Start listening, and return the advertised addresses by listener name."""
        config, network = self._broker.config, self._broker.host.network
        given = {endpoint.name: endpoint for endpoint in config.advertised_listeners}
        advertised = {}
        for endpoint in config.listeners:
            listener = await self._listen(endpoint)
            self._open.append(listener)
            shown = given.get(endpoint.name, endpoint)
            host = network.host_name() if shown.host in ALL_INTERFACES else shown.host
            advertised[endpoint.name] = Address(host, shown.port or listener.port)
        return advertised

    async def _listen(self, endpoint: Endpoint) -> Listener:
        tls = self._broker.config.security.by_listener[endpoint.name].tls

        def accept() -> asyncio.BufferedProtocol:
            connection = ClientConnection(self._broker, endpoint.name)
            return TlsLayer(connection, tls.as_server) if tls else connection

        network = self._broker.host.network
        try:
            return await network.listen(endpoint.host or "0.0.0.0", endpoint.port, accept)
        except OSError as error:
            address = Address(endpoint.host, endpoint.port)
            if error.errno == errno.EADDRINUSE:
                raise FloodmarkError(
                    f"Cannot listen on {address}: the port is already in use. Stop what is using "
                    "it, or choose another port."
                ) from None
            raise FloodmarkError(
                f"Cannot listen on {address}: {describe_os_error(error)}. Set listeners to an "
                "address of this machine and a port that this user may open."
            ) from None

    def close(self) -> None:
        while self._open:
            self._open.pop().close()
        for connection in list(self._broker.quotas.connections):
            connection.close()
