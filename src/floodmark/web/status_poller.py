"""Asking every Floodmark broker about one partition, without waiting for the silent ones."""

import asyncio
from contextlib import suppress

from floodmark.config.credentials import Credentials
from floodmark.host.interface import Host
from floodmark.local.messages import HARNESS_CLIENT_ID
from floodmark.metadata.model import Address
from floodmark.network.connection import Connection
from floodmark.protocol.extensions import SKETCH_PARTITION, PartitionStatus, PartitionStatusRequest
from floodmark.protocol.ids import TopicPartition
from floodmark.web.frames import Heard

PATIENCE_S = 0.2
GIVE_UP_MS = 30_000
FRESH_MS = 1500
REMEMBERED_PARTITIONS = 100


class StatusPoller:
    def __init__(self, host: Host, credentials: Credentials) -> None:
        self._credentials = credentials
        self._host = host
        self._connections: dict[Address, Connection] = {}
        self._asking: dict[Address, asyncio.Task[None]] = {}
        # What a broker last said, and when: a dead broker's log is still worth drawing.
        self._heard: dict[TopicPartition, dict[int, tuple[PartitionStatus, int]]] = {}

    async def take(
        self, brokers: dict[int, Address], partition: TopicPartition
    ) -> dict[int, Heard]:
        heard = self._heard[partition] = self._heard.pop(partition, {})
        if len(self._heard) > REMEMBERED_PARTITIONS:
            del self._heard[next(iter(self._heard))]
        # One question at a time for each, so a frozen broker costs one wait and no more.
        asked = {
            address: asyncio.create_task(self._ask(address, partition, heard))
            for address in brokers.values()
            if address not in self._asking
        }
        self._asking |= asked
        if asked:
            await asyncio.wait(asked.values(), timeout=PATIENCE_S)
        now_ms = self._host.clock.monotonic_ms()
        return {
            id: Heard(sketch, now_ms - at_ms, now_ms - at_ms < FRESH_MS)
            for id, (sketch, at_ms) in heard.items()
        }

    async def _ask(
        self,
        address: Address,
        partition: TopicPartition,
        heard: dict[int, tuple[PartitionStatus, int]],
    ) -> None:
        with suppress(OSError):
            connection = self._connections.get(address)
            if connection is None or connection.is_closed:
                connection = self._connections[address] = await Connection.open(
                    self._host,
                    address.host,
                    address.port,
                    client_id=HARNESS_CLIENT_ID,
                    timeout_ms=GIVE_UP_MS,
                    credentials=self._credentials,
                )
            request = PartitionStatusRequest(*partition)
            sketch = await connection.request(SKETCH_PARTITION, request, timeout_ms=GIVE_UP_MS)
            heard[sketch.broker] = sketch, self._host.clock.monotonic_ms()
        del self._asking[address]
