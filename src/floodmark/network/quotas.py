"""Limits the number of incoming connections, and closes those that are idle or stalled."""

from collections import Counter

from floodmark.config.broker import BrokerConfig
from floodmark.host.interface import Clock
from floodmark.network.memory_pool import (
    HOLDS_MEMORY,
    LARGE_REQUEST_BYTES,
    SMALL_BYTES,
    ConnectionUsage,
    LimitedConnection,
    MemoryPool,
)

MAX_IDLE_WHEN_MEMORY_IS_SHORT_MS = 1000
KEEP_BUFFER_MS = 5000
SWEEP_MS = 1000
PEER_CONNECTIONS = 1000  # A separate inter-broker listener may exceed max.connections by so many.


class ConnectionQuotas(MemoryPool):
    def __init__(self, config: BrokerConfig, clock: Clock) -> None:
        super().__init__(config.max_queued_bytes)
        self.cached_partitions = 0  # This counts the partitions in all consumers' fetch sessions.
        self._config = config
        self._clock = clock
        self._count_by_host: Counter[str] = Counter()

    def register(self, connection: LimitedConnection, host: str, listener: str) -> str:
        """Count a new connection. Return the reason to refuse it, or "" to accept it."""
        config = self._config
        self.connections[connection] = ConnectionUsage(host)
        self._count_by_host[host] += 1
        is_peer = listener == config.inter_broker_listener and len(config.listeners) > 1
        if len(self.connections) > config.max_connections + is_peer * PEER_CONNECTIONS:
            limit = config.max_connections
            return f"{limit} connections are open already; raise max.connections or ulimit -n"
        if self._count_by_host[host] > config.max_connections_per_ip and not is_peer:
            return "its address has too many connections; raise max.connections.per.ip"
        return ""

    def unregister(self, connection: LimitedConnection) -> None:
        self.stop_waiting(connection)
        self.set_held_bytes(connection, 0)
        host = self.connections.pop(connection).host
        self._count_by_host[host] -= 1
        if not self._count_by_host[host]:
            del self._count_by_host[host]
        if self._exempt is connection:
            self._end_exemption()

    async def close_stalled_connections(self) -> None:
        config = self._config
        interval_ms = max(min(SWEEP_MS, config.max_idle_ms // 4, config.max_stall_ms // 4), 10)
        while True:
            # Time is counted in sweeps and not by the clock, so that a pause of this process does
            # not make its clients look idle.
            await self._clock.sleep(step_ms := interval_ms // (4 if self.is_memory_short else 1))
            is_short = self.is_memory_short
            for connection, usage in list(self.connections.items()):
                self._advance_timers(connection, usage, step_ms)
                if usage.held_bytes:
                    connection.report_memory(shrink=is_short or usage.idle_ms > KEEP_BUFFER_MS)
                self._close_if_stalled(connection, usage, is_memory_short=is_short)

    def _advance_timers(
        self, connection: LimitedConnection, usage: ConnectionUsage, step_ms: int
    ) -> None:
        usage.age_ms += step_ms
        usage.idle_ms += step_ms
        is_blocking = connection is self._exempt and bool(self._waiting)
        usage.blocking_ms = (
            usage.blocking_ms + step_ms if is_blocking and not connection.is_appending else 0
        )
        if (
            connection.transferred_bytes - usage.bytes_at_last_progress >= SMALL_BYTES
            or (connection.is_mid_request and not usage.was_mid_request)
            or connection.requests != usage.requests_at_last_progress
            or connection in self._waiting  # Waiting for memory is not the client's fault.
            or connection.is_appending
        ):
            usage.bytes_at_last_progress = connection.transferred_bytes
            usage.requests_at_last_progress = connection.requests
            usage.idle_ms = 0
        usage.was_mid_request = connection.is_mid_request

    def _close_if_stalled(
        self, connection: LimitedConnection, usage: ConnectionUsage, *, is_memory_short: bool
    ) -> None:
        stall_ms, idle_ms = self._config.max_stall_ms, usage.idle_ms
        holds_needed_memory = is_memory_short and usage.held_bytes > SMALL_BYTES
        if connection.is_unauthenticated and usage.age_ms > stall_ms:
            connection.abort(f"it has not logged in after {stall_ms} ms")
        elif connection.is_mid_request and idle_ms > stall_ms:
            connection.abort(f"it has stood still for {stall_ms} ms in the middle of a request")
        elif usage.blocking_ms > stall_ms:
            connection.abort(f"others have waited {stall_ms} ms for the memory of its request")
        elif connection.is_waiting and usage.held_bytes < LARGE_REQUEST_BYTES:
            return
        elif holds_needed_memory and idle_ms > MAX_IDLE_WHEN_MEMORY_IS_SHORT_MS:
            connection.abort(HOLDS_MEMORY)
        elif idle_ms > self._config.max_idle_ms and not connection.is_waiting:
            connection.abort("it does not read its replies" if connection.backlog_bytes else "")
