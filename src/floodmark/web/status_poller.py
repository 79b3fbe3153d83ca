"""The poller asks every Floodmark broker for a partition's status, and waits for no slow one."""

import asyncio
from contextlib import suppress

from floodmark.config.credentials import Credentials
from floodmark.host.interface import Host
from floodmark.metadata.model import Address
from floodmark.network.connection import Connection
from floodmark.network.pool import ConnectionPool
from floodmark.protocol.extensions import (
    HARNESS_CLIENT_ID,
    PARTITION_STATUS,
    PartitionStatus,
    PartitionStatusRequest,
)
from floodmark.protocol.ids import TopicPartition
from floodmark.web.frames import StatusReport

WAIT_FOR_REPLIES_S = 0.2
TIMEOUT_MS = 30_000
FRESH_MS = 1500
REMEMBERED_PARTITIONS = 100


class StatusPoller:
    def __init__(self, host: Host, credentials: Credentials) -> None:
        self._credentials = credentials
        self._host = host
        self._pool = ConnectionPool(self._open)
        self._in_flight: dict[Address, asyncio.Task[None]] = {}
        # Each broker's last reply is kept with its time, so the page can draw a dead broker's log.
        self._replies: dict[TopicPartition, dict[int, tuple[PartitionStatus, int]]] = {}

    async def poll(
        self, brokers: dict[int, Address], partition: TopicPartition
    ) -> dict[int, StatusReport]:
        replies = self._replies[partition] = self._replies.pop(partition, {})
        if len(self._replies) > REMEMBERED_PARTITIONS:
            del self._replies[next(iter(self._replies))]

        async def ask(address: Address) -> None:
            with suppress(OSError):
                connection = await self._pool.get(address)
                request = PartitionStatusRequest(*partition)
                status = await connection.request(PARTITION_STATUS, request, timeout_ms=TIMEOUT_MS)
                replies[status.broker] = status, self._host.clock.monotonic_ms()
            del self._in_flight[address]

        # A broker has at most one request in flight, so a frozen broker delays only one poll.
        idle = (address for address in brokers.values() if address not in self._in_flight)
        asked = {address: asyncio.create_task(ask(address)) for address in idle}
        self._in_flight |= asked
        if asked:
            await asyncio.wait(asked.values(), timeout=WAIT_FOR_REPLIES_S)
        now_ms = self._host.clock.monotonic_ms()
        return {
            id: StatusReport(status, now_ms - at_ms, now_ms - at_ms < FRESH_MS)
            for id, (status, at_ms) in replies.items()
        }

    async def _open(self, address: Address) -> Connection:
        return await Connection.open(
            self._host,
            address.host,
            address.port,
            client_id=HARNESS_CLIENT_ID,
            timeout_ms=TIMEOUT_MS,
            credentials=self._credentials,
        )
