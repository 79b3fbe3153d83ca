"""A connection to a real ZooKeeper that drops in the middle of long reads."""

import asyncio
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from floodmark.metadata.stores.interface import (
    MAX_ENTRIES_PER_READ,
    Snapshot,
    StoreUnavailableError,
)
from floodmark.metadata.stores.zookeeper import ZooKeeperStore
from tests.support.programs import wait_until

RESCUE_S = 30  # An event loop that is blocked cannot end the outage, so a timer does.


class OutageProxy(socketserver.ThreadingTCPServer):
    """Once armed, this proxy drops all connections, old and new, at the next request for an
    entry."""

    daemon_threads = True

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), None)
        host, port = address.split(":")
        self._target = host, int(port)
        self.is_armed = self.is_down = self.was_rescued = False

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(self._target) as server:
            while not self.is_down:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(1 << 16)
                    if self.is_armed and b"/log/" in data:
                        self.is_armed, self.is_down = False, True
                    if self.is_down or not data:
                        return
                    (server if source is client else client).sendall(data)

    def rescue(self):
        self.is_down, self.was_rescued = False, True


@contextmanager
def proxy_to(address):
    with OutageProxy(address) as proxy:
        rescue = threading.Timer(RESCUE_S, proxy.rescue)
        rescue.start()
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            rescue.cancel()
            proxy.shutdown()


async def assert_all_unavailable(*calls):
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(each) for each in outcomes} == {StoreUnavailableError}


def test_the_event_loop_runs_on_while_zookeeper_is_away(zookeeper, name):
    entries = [b"%d" % number for number in range(MAX_ENTRIES_PER_READ)]

    async def steps(proxy):
        store = ZooKeeperStore(f"127.0.0.1:{proxy.server_address[1]}/tests/{name}", 10_000)
        await store.open(lambda: None)
        try:
            for position, entry in enumerate(entries, start=1):
                assert await store.append(position, entry)

            proxy.is_armed = True
            reads = [asyncio.ensure_future(store.read(1)) for _ in range(8)]
            await asyncio.wait(reads)
            assert not proxy.was_rescued, "The event loop was blocked for the whole outage."
            await assert_all_unavailable(
                *reads,
                store.append(len(entries) + 1, b"never stored"),
                store.read(1),
                store.save_snapshot(Snapshot(1, b"x"), trim_through=0),
                store.load_snapshot(),
                store.renew_session("a"),
                store.list_sessions(),
            )

            proxy.is_down, found = False, None
            while found is None:
                await asyncio.sleep(0.05)
                with suppress(StoreUnavailableError):
                    found = await store.read(1)
            assert found == entries
            assert await store.read(len(entries) + 1) == []

            proxy.is_armed = True
            await assert_all_unavailable(store.read(1))
        finally:
            await store.close()

    with proxy_to(zookeeper.address) as proxy:
        before = set(threading.enumerate())
        asyncio.run(asyncio.wait_for(steps(proxy), 120))
        # Closing during an outage leaves no thread behind either.
        wait_until(lambda: set(threading.enumerate()) <= before, "the store's threads to end")
        assert not proxy.was_rescued
