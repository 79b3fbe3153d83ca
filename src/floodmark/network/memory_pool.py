"""Bounds the memory that all incoming connections hold together (queued.max.request.bytes, KIP-72).

A connection holds its receive buffer, its waiting requests, and the replies that its client has not
read. When memory is short, a request that needs more is not read from its socket until there is
room, and the smallest such request goes first. One request at a time is exempt from the limit, so
that half-received requests cannot block each other for ever.
"""

import asyncio
from dataclasses import dataclass
from typing import Protocol

SMALL_BYTES = 64 * 1024  # Holding less never gets a connection closed; moving less is no progress.
LARGE_REQUEST_BYTES = 2 << 20  # Larger requests must leave a quarter of the memory to the others.
SLACK_BYTES = 32 << 20  # This far over the limit, clients get no more time to read their replies.
HOLDS_MEMORY = "it stands still with memory that others need; see queued.max.request.bytes"


@dataclass(slots=True)
class ConnectionUsage:
    host: str
    held_bytes: int = 0
    bytes_at_last_progress: int = 0
    requests_at_last_progress: int = 0
    idle_ms: int = 0  # The time since the connection last made progress.
    age_ms: int = 0
    was_mid_request: bool = False
    blocking_ms: int = 0  # Other connections have waited this long for its exempt request.


class LimitedConnection(Protocol):
    requests: int

    @property
    def transferred_bytes(self) -> int:
        """The bytes that the connection has received and sent so far."""

    @property
    def backlog_bytes(self) -> int:
        """The memory that the connection's waiting requests and unread replies hold."""

    @property
    def is_unauthenticated(self) -> bool: ...

    @property
    def is_mid_request(self) -> bool: ...

    @property
    def is_waiting(self) -> bool:
        """True if the client is waiting for the broker to answer a request."""

    @property
    def is_appending(self) -> bool:
        """True while the broker works on a Produce request, whose memory it will soon free."""

    def process_requests(self) -> None: ...

    def report_memory(self, *, shrink: bool = False) -> None:
        """Tell the pool how much memory is held, after freeing spare buffer space if `shrink`."""

    def abort(self, reason: str) -> None: ...

    def close(self) -> None: ...


class MemoryPool:
    def __init__(self, limit_bytes: int) -> None:
        self.connections: dict[LimitedConnection, ConnectionUsage] = {}
        self.used_bytes = 0
        self._limit = limit_bytes
        self._waiting: dict[LimitedConnection, int] = {}  # Each value is the size of the request.
        self._exempt: LimitedConnection | None = None
        self._exempt_request_number = 0
        self._is_retry_scheduled = False

    def set_held_bytes(self, connection: LimitedConnection, held_bytes: int) -> None:
        usage = self.connections[connection]
        change, usage.held_bytes = held_bytes - usage.held_bytes, held_bytes
        self.used_bytes += change
        if (
            self._exempt is connection
            and connection.requests != self._exempt_request_number
            and not connection.is_appending
        ):
            self._end_exemption()
        if (change < 0 and self._waiting) or (change > 0 and self._free_bytes < -SLACK_BYTES):
            self._retry_waiting_soon()

    @property
    def _free_bytes(self) -> int:
        exempt_bytes = self.connections[self._exempt].held_bytes if self._exempt else 0
        return self._limit - self.used_bytes + exempt_bytes

    @property
    def is_memory_short(self) -> bool:
        return bool(self._waiting) or self.used_bytes > self._limit

    def has_room_for_reply(self, size: int) -> bool:
        """A batch cannot be split, so a large one waits while the limit is already exceeded."""
        return size <= LARGE_REQUEST_BYTES or self.used_bytes <= self._limit

    @property
    def is_half_full(self) -> bool:
        return self.used_bytes > self._limit // 2

    @property
    def reply_allowance(self) -> int:
        return max(self._free_bytes // 2, SMALL_BYTES)

    def may_grow(self, connection: LimitedConnection, growth: int, request_bytes: int) -> bool:
        """True if the buffer may grow. If not, the pool later calls `process_requests` again."""
        reserve = self._limit // 4 if request_bytes > LARGE_REQUEST_BYTES else 0
        if growth > self._free_bytes - reserve and self._exempt is not connection:
            if self._exempt is not None:
                self._waiting[connection] = request_bytes
                return False
            self._exempt, self._exempt_request_number = connection, connection.requests
        self.stop_waiting(connection)
        return True

    def stop_waiting(self, connection: LimitedConnection) -> None:
        self._waiting.pop(connection, None)

    def _end_exemption(self) -> None:
        self._exempt = None
        self._retry_waiting_soon()

    def _retry_waiting_soon(self) -> None:
        if not self._is_retry_scheduled:
            self._is_retry_scheduled = True
            asyncio.get_running_loop().call_soon(self._retry_waiting)

    def _retry_waiting(self) -> None:
        self._is_retry_scheduled = False
        for connection in sorted(self._waiting, key=self._waiting.__getitem__):
            connection.process_requests()
        self.enforce()

    def enforce(self) -> None:
        """When far over the limit, close connections that hold memory, the longest idle first."""
        if self._free_bytes >= -SLACK_BYTES:
            return
        for connection in list(self.connections):
            connection.report_memory(shrink=True)
        holders = [each for each in self.connections if each.backlog_bytes > SMALL_BYTES]
        for connection in sorted(
            holders, key=lambda c: (-self.connections[c].idle_ms, -c.backlog_bytes)
        ):
            if self._free_bytes < 0:
                connection.abort(HOLDS_MEMORY)
