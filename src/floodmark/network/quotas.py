"""Holds all connections together to their limits: of number, of time and of memory.

Memory is what receive buffers have grown to, what waiting requests hold, and replies that nobody
has read. When it is short, requests that need more are not read from, the smallest going first, and
connections that hold some and stand still are closed. One request may always go on, so that
half-received ones cannot block each other for ever.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Protocol

from floodmark.config.broker import BrokerConfig
from floodmark.host.interface import Clock

SMALL_BYTES = 64 * 1024  # Too little to close anyone for, and the least that counts as progress.
LARGE_REQUEST_BYTES = 2 << 20  # Such requests leave a quarter of the memory to the others.
SLACK_BYTES = 32 << 20  # This far over the limit, nobody gets time to read.
PATIENCE_MS = 1000
KEEP_BUFFER_MS = 5000
SWEEP_MS = 1000
PEER_CONNECTIONS = 1000  # Beyond max.connections, where brokers have a listener of their own.


@dataclass(slots=True)
class ConnectionUsage:
    host: str
    held: int = 0
    moved: int = 0  # Bytes in and out, when it last made progress.
    requests: int = 0
    quiet_ms: int = 0
    age_ms: int = 0
    was_mid_request: bool = False
    blocking_ms: int = 0  # How long others have waited for its present request.


class LimitedConnection(Protocol):
    requests: int

    @property
    def moved(self) -> int: ...

    @property
    def backlog(self) -> int:
        """The memory of its waiting requests and unread replies."""

    @property
    def is_unauthenticated(self) -> bool: ...

    @property
    def is_mid_request(self) -> bool: ...

    @property
    def is_waiting(self) -> bool:
        """For the broker."""

    def pump(self) -> None: ...

    def take_stock(self, *, shrink: bool = False) -> None: ...

    def expel(self, reason: str) -> None: ...

    def close(self) -> None: ...


class ConnectionQuotas:
    def __init__(self, config: BrokerConfig, clock: Clock) -> None:
        self.accounts: dict[LimitedConnection, ConnectionUsage] = {}
        self.used = 0
        self.session_slots = 0  # The partitions in all consumers' fetch sessions.
        self._config = config
        self._limit = config.max_queued_bytes
        self._by_host: Counter[str] = Counter()
        self._queue: dict[LimitedConnection, int] = {}  # With the size of the request.
        self._favoured: LimitedConnection | None = None
        self._favoured_requests = 0
        self._is_review_due = False
        self._clock = clock

    def admit(self, ward: LimitedConnection, host: str, listener: str) -> str:
        """Why it must go again, if so."""
        config = self._config
        self.accounts[ward] = ConnectionUsage(host)
        self._by_host[host] += 1
        is_peer = listener == config.inter_broker_listener and len(config.listeners) > 1
        if len(self.accounts) > config.max_connections + is_peer * PEER_CONNECTIONS:
            limit = config.max_connections
            return f"{limit} connections are open already; raise max.connections or ulimit -n"
        if self._by_host[host] > config.max_connections_per_ip and not is_peer:
            return "its address has too many connections; raise max.connections.per.ip"
        return ""

    def forget(self, ward: LimitedConnection) -> None:
        self.stop_waiting(ward)
        self.note(ward, 0)
        host = self.accounts.pop(ward).host
        self._by_host[host] -= 1
        if not self._by_host[host]:
            del self._by_host[host]
        if self._favoured is ward:
            self._favoured = None
            self._review_soon()

    # Memory

    def note(self, ward: LimitedConnection, held: int) -> None:
        account = self.accounts[ward]
        change, account.held = held - account.held, held
        self.used += change
        if self._favoured is ward and ward.requests != self._favoured_requests:
            self._favoured = None
            self._review_soon()
        if (change < 0 and self._queue) or (change > 0 and self._room < -SLACK_BYTES):
            self._review_soon()

    @property
    def _room(self) -> int:
        exempt = self.accounts[self._favoured].held if self._favoured else 0
        return self._limit - self.used + exempt

    @property
    def is_pressed(self) -> bool:
        return bool(self._queue) or self.used > self._limit

    @property
    def is_half_full(self) -> bool:
        return self.used > self._limit // 2

    @property
    def reply_allowance(self) -> int:
        return max(self._room // 2, SMALL_BYTES)

    def may_grow(self, ward: LimitedConnection, growth: int, request_bytes: int) -> bool:
        """If not, it is pumped when it may ask again."""
        reserve = self._limit // 4 if request_bytes > LARGE_REQUEST_BYTES else 0
        if growth > self._room - reserve and self._favoured is not ward:
            if self._favoured is not None:
                self._queue[ward] = request_bytes
                return False
            self._favoured, self._favoured_requests = ward, ward.requests
        self.stop_waiting(ward)
        return True

    def stop_waiting(self, ward: LimitedConnection) -> None:
        self._queue.pop(ward, None)

    def _review_soon(self) -> None:
        if not self._is_review_due:
            self._is_review_due = True
            asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        self._is_review_due = False
        for ward in sorted(self._queue, key=self._queue.__getitem__):
            ward.pump()
        self.enforce()

    def enforce(self) -> None:
        if self._room >= -SLACK_BYTES:
            return
        for ward in list(self.accounts):
            ward.take_stock(shrink=True)
        holders = [ward for ward in self.accounts if ward.backlog > SMALL_BYTES]
        for ward in sorted(holders, key=lambda w: (-self.accounts[w].quiet_ms, -w.backlog)):
            if self._room < 0:
                ward.expel(_HOLDS_MEMORY)

    # Time

    async def keep_watch(self) -> None:
        config = self._config
        interval_ms = max(min(SWEEP_MS, config.max_idle_ms // 4, config.max_stall_ms // 4), 10)
        while True:
            # Time in which this process stood still is nobody's fault, so only sweeps count.
            await self._clock.sleep(step_ms := interval_ms // (4 if self.is_pressed else 1))
            is_pressed = self.is_pressed
            for ward, account in list(self.accounts.items()):
                account.age_ms += step_ms
                account.quiet_ms += step_ms
                has_moved = ward.moved - account.moved >= SMALL_BYTES
                has_begun = ward.is_mid_request and not account.was_mid_request
                account.was_mid_request = ward.is_mid_request
                is_blocking = ward is self._favoured and bool(self._queue)
                account.blocking_ms = account.blocking_ms + step_ms if is_blocking else 0
                if (
                    has_moved
                    or has_begun
                    or ward.requests != account.requests
                    or ward in self._queue
                ):
                    account.moved, account.requests, account.quiet_ms = ward.moved, ward.requests, 0
                if account.held:
                    ward.take_stock(shrink=is_pressed or account.quiet_ms > KEEP_BUFFER_MS)
                self._judge(ward, account, is_pressed=is_pressed)

    def _judge(
        self, ward: LimitedConnection, account: ConnectionUsage, *, is_pressed: bool
    ) -> None:
        stall_ms, quiet_ms = self._config.max_stall_ms, account.quiet_ms
        if ward.is_unauthenticated and account.age_ms > stall_ms:
            ward.expel(f"it has not logged in after {stall_ms} ms")
        elif ward.is_mid_request and quiet_ms > stall_ms:
            ward.expel(f"it has stood still for {stall_ms} ms in the middle of a request")
        elif account.blocking_ms > stall_ms:
            ward.expel(f"others have waited {stall_ms} ms for the memory of its request")
        elif ward.is_waiting and account.held < LARGE_REQUEST_BYTES:
            return
        elif is_pressed and account.held > SMALL_BYTES and quiet_ms > PATIENCE_MS:
            ward.expel(_HOLDS_MEMORY)
        elif quiet_ms > self._config.max_idle_ms and not ward.is_waiting:
            ward.expel("it does not read its replies" if ward.backlog else "")


_HOLDS_MEMORY = "it stands still with memory that others need; see queued.max.request.bytes"
