"""A supervised broker: the real one, on a host that does what its supervisor's faults say."""

import asyncio
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from floodmark.broker import process
from floodmark.broker.broker import Broker
from floodmark.config.broker import BrokerConfig
from floodmark.errors import FloodmarkError
from floodmark.events import AwaitingCopies, Event, Serving
from floodmark.host.system import system_host
from floodmark.local.faults.disk import WatchedDisk
from floodmark.local.faults.network import FaultyNetwork
from floodmark.local.faults.requests import Interceptor
from floodmark.local.faults.store import FaultyStore
from floodmark.local.messages import Faults, News, Orders, StartServing, as_line
from floodmark.local.topics import create_missing_topics
from floodmark.metadata.model import Address
from floodmark.protocol.errors import ApiError

MAX_LINE_BYTES = 1 << 24


def run_child(lifeline: socket.socket) -> int:
    """Returns the exit status. The broker stops when the other end of the lifeline closes."""
    try:
        asyncio.run(_run(lifeline))
    except FloodmarkError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


async def _run(lifeline: socket.socket) -> None:
    def tell(news: News) -> None:
        writer.write(as_line(news))

    lines, writer = await asyncio.open_connection(sock=lifeline.dup(), limit=MAX_LINE_BYTES)
    try:
        await _Child(msgspec.json.decode(await lines.readline(), type=Orders), tell).run(lines)
    except FloodmarkError as error:
        tell(News(failure=str(error).encode(errors="replace").decode()))
        raise
    finally:
        writer.close()


class _Child:
    def __init__(self, orders: Orders, tell: Callable[[News], None]) -> None:
        # The supervisor has shown the warnings, once for all brokers.
        config = process.prepare(replace(BrokerConfig.parse(orders.settings), warnings=()))
        host = system_host()
        self._config = config
        self._tell = tell
        self._network = FaultyNetwork(host.network, self._broker_at)
        self._store = FaultyStore(partial(process.new_store, config), config.session_timeout_ms)
        self._interceptor = Interceptor()
        disk = WatchedDisk(Path(orders.unsynced_file), has_own_machine=orders.has_own_machine)
        host = replace(host, network=self._network, disk=disk)
        self._start_orders: asyncio.Queue[StartServing] = asyncio.Queue()
        hold = self._hold_requests if orders.holds_requests else None
        self._broker = Broker(config, host, self._store, self._emit, before_requests=hold)
        self._apply(orders.faults)

    async def run(self, lines: asyncio.StreamReader) -> None:
        obeying = asyncio.create_task(self._obey(lines))
        try:
            await process.run_until_signal(self._broker)
        finally:
            obeying.cancel()

    async def _obey(self, lines: asyncio.StreamReader) -> None:
        with suppress(OSError):
            async for line in lines:
                message = msgspec.json.decode(line, type=Faults | StartServing)
                if isinstance(message, StartServing):
                    self._start_orders.put_nowait(message)
                else:
                    self._apply(message)
        self._broker.stop()

    async def _hold_requests(self) -> None:
        self._tell(News(registered=True))
        order = await self._start_orders.get()
        try:
            counts = await create_missing_topics(self._broker.services, order.topics)
        except ApiError as error:
            self._tell(News(topic_error=error.message))
            # Failing here would count as a crash. The supervisor stops the brokers cleanly.
            await asyncio.Event().wait()
        else:
            self._tell(News(partition_counts=counts))

    def _apply(self, faults: Faults) -> None:
        self._network.apply(faults)
        self._store.cut(faults.cut_from_store)
        self._interceptor.apply(faults.requests)
        self._tell(News(applied=faults.serial))

    def _emit(self, event: Event) -> None:
        process.log_event(self._config, event)
        if isinstance(event, AwaitingCopies):
            self._tell(News(awaited=event.brokers))
        if isinstance(event, Serving):
            self._tell(News(serving=True))

    def _broker_at(self, host: str, port: int) -> int | None:
        brokers = self._broker.services.image.brokers.values()
        return next((each.id for each in brokers if each.peer_address == Address(host, port)), None)
