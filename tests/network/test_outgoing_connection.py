import pytest
import uvloop

from floodmark.host.system import system_host
from floodmark.network.connection import Connection
from floodmark.protocol.generated import METADATA, MetadataRequest


def test_a_request_on_a_socket_that_has_just_broken_fails_like_any_other(shared):
    """uvloop closes the transport at once, but tells the protocol only in its next turn."""

    async def main():
        address, port = shared.address(1).split(":")
        options = {"client_id": "test", "timeout_ms": 60_000}
        connection = await Connection.open(system_host(), address, int(port), **options)
        connection._transport.abort()
        with pytest.raises(ConnectionError, match="closed the connection"):
            await connection.request(METADATA, MetadataRequest([]), timeout_ms=60_000)

    uvloop.run(main())
