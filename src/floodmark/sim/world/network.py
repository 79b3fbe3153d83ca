"""The network simulates TCP between machines: in order and without loss, until a reset.

A blocked route holds bytes back in one direction until it heals, as retransmission would.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from random import Random

from floodmark.host.interface import Bytes
from floodmark.sim.world.scheduler import MS, Loop, Scheduler
from floodmark.sim.world.trace import Trace

Route = tuple[str, str]
_SYN_RETRY = 1000 * MS


class _Signal(Enum):
    END = 1
    RESET = 2


@dataclass
class _SimListener:
    sockets: Sockets
    port: int
    accept: Callable[[], asyncio.BufferedProtocol]

    def close(self) -> None:
        listeners, key = self.sockets.network.listeners, (self.sockets.name, self.port)
        if listeners.get(key) is self:
            del listeners[key]


@dataclass
class SimNetwork:
    scheduler: Scheduler
    rng: Random
    trace: Trace
    latency: int = MS
    blocked: dict[Route, None] = field(default_factory=dict)
    firewalls: dict[Route, None] = field(default_factory=dict)  # These routes refuse connections.
    delays: dict[Route, int] = field(default_factory=dict)
    powered_off: dict[str, None] = field(default_factory=dict)  # These machines answer nothing.
    listeners: dict[tuple[str, int], _SimListener] = field(default_factory=dict)
    open_ends: dict[SimTransport, None] = field(default_factory=dict)
    held: dict[SimTransport, None] = field(default_factory=dict)

    def is_blocked(self, route: Route) -> bool:
        return route in self.blocked or route[1] in self.powered_off

    def delay(self, route: Route) -> int:
        return int((self.latency + self.delays.get(route, 0)) * (0.2 + self.rng.random()))

    def retransmit(self) -> None:
        """Deliver the bytes that were held back. Call this when a blocked route has healed."""
        held, self.held = self.held, {}
        for end in held:
            self.scheduler.after(self.delay(end.route), end.deliver)

    def heal(self, routes: Iterable[Route]) -> None:
        """End every fault on these routes."""
        for route in routes:
            for faults in (self.blocked, self.firewalls, self.delays):
                faults.pop(route, None)
        self.retransmit()

    def reset(self, chosen: Callable[[Route], bool]) -> None:
        for end in list(self.open_ends):
            if chosen(end.route) or chosen(end.peer.route):
                end.outbox.clear()
                end.receive(_Signal.RESET)


class SimTransport(asyncio.Transport):
    """This is one end of a connection."""

    peer: SimTransport

    def __init__(self, sockets: Sockets, other: str, protocol: asyncio.BufferedProtocol) -> None:
        super().__init__({"peername": (other, 0)})
        self.sockets = sockets
        self.route = (sockets.name, other)
        self.outbox: deque[tuple[int, bytes | _Signal]] = deque()  # Items carry their arrival time.
        self._network = sockets.network
        self._protocol = protocol
        self._inbox: deque[bytes | _Signal] = deque()
        self._reading = True
        self._closed = False
        self._network.open_ends[self] = None

    def write(self, data: Bytes) -> None:
        if self._closed:
            return
        data = bytes(data)
        self._network.trace.add_to_digest(data)
        if self._network.rng.random() < 0.02:
            split = self._network.rng.randrange(len(data))
            self._send(data[:split])
            data = data[split:]
        self._send(data)

    def _send(self, item: bytes | _Signal) -> None:
        scheduler, delay = self._network.scheduler, self._network.delay(self.route)
        self.outbox.append((scheduler.now + delay, item))
        scheduler.after(delay, self.deliver)

    def deliver(self) -> None:
        network, outbox = self._network, self.outbox
        if outbox and network.is_blocked(self.route):
            network.held[self] = None
            return
        while outbox and outbox[0][0] <= network.scheduler.now:
            self.peer.receive(outbox.popleft()[1])

    def receive(self, item: bytes | _Signal) -> None:
        if not self._closed:
            self._inbox.append(item)
            self.sockets.loop.call_soon(self._read)
        elif isinstance(item, bytes):
            self._send(_Signal.RESET)

    def _read(self) -> None:
        if not self._inbox or self._closed or not self._reading:
            return
        item = self._inbox.popleft()
        if item is _Signal.RESET:
            self._end(None, ConnectionResetError("the connection was reset"))
        elif item is _Signal.END:
            if not self._protocol.eof_received():
                self.close()
        else:
            while self._inbox and isinstance(following := self._inbox[0], bytes):
                item += following
                self._inbox.popleft()
            space = memoryview(self._protocol.get_buffer(-1))
            size = min(len(item), len(space))
            space[:size] = item[:size]
            if size < len(item):
                self._inbox.appendleft(item[size:])
            self._protocol.buffer_updated(size)
        if self._inbox:
            self.sockets.loop.call_soon(self._read)

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        self.sockets.loop.call_soon(self._read)

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        self._end(_Signal.END)

    abort = close

    def drop_silently(self) -> None:
        self.outbox.clear()
        self._end(None)

    def _end(self, signal: _Signal | None, error: OSError | None = None) -> None:
        if not self._closed:
            self._closed = True
            del self._network.open_ends[self]
            if signal:
                self._send(signal)
            self.sockets.loop.call_soon(self._protocol.connection_lost, error)


class Sockets:
    """This is the interface through which one process uses the network."""

    def __init__(self, network: SimNetwork, name: str, loop: Loop) -> None:
        self.network = network
        self.name = name
        self.loop = loop
        self._is_disconnected = False

    def host_name(self) -> str:
        return self.name

    async def listen(
        self, host: str, port: int, accept: Callable[[], asyncio.BufferedProtocol]
    ) -> _SimListener:
        listener = _SimListener(self, port, accept)
        if not self._is_disconnected:
            self.network.listeners[self.name, port] = listener
        return listener

    async def connect(self, host: str, port: int, protocol: asyncio.BufferedProtocol) -> None:
        network, route, back = self.network, (self.name, host), (host, self.name)
        await self.loop.sleep(network.delay(route))
        while self._is_disconnected or network.is_blocked(route) or network.is_blocked(back):
            await self.loop.sleep(_SYN_RETRY)
        listener = network.listeners.get((host, port))
        if listener is None or route in network.firewalls:
            raise ConnectionRefusedError(f"{host}:{port} refused the connection")
        accepted = listener.accept()
        ours = SimTransport(self, host, protocol)
        theirs = SimTransport(listener.sockets, self.name, accepted)
        ours.peer, theirs.peer = theirs, ours
        listener.sockets.loop.call_soon(accepted.connection_made, theirs)
        protocol.connection_made(ours)

    def disconnect(self, *, silently: bool) -> None:
        """A kernel closes a dead process's connections; a machine without power does not."""
        self._is_disconnected = True
        for listener in list(self.network.listeners.values()):
            if listener.sockets is self:
                listener.close()
        for end in list(self.network.open_ends):
            if end.sockets is self:
                end.drop_silently() if silently else end.close()
