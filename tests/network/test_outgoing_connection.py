import asyncio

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
        outcome = asyncio.get_running_loop().create_future()

        def break_the_read(count):
            request = METADATA, MetadataRequest([]), 60_000, outcome.set_result
            asyncio.get_running_loop().call_soon(connection.call, *request)
            raise ConnectionResetError

        connection._frames.received = break_the_read
        connection.call(METADATA, MetadataRequest([]), 60_000, lambda _: None)
        assert isinstance(await asyncio.wait_for(outcome, 10), ConnectionResetError)

    uvloop.run(main())
