"""A simulated client's requests, over the real connection code."""

from contextlib import suppress
from typing import cast

from floodmark.host.interface import Host
from floodmark.network.connection import Connection
from floodmark.protocol import generated as wire
from floodmark.protocol.ids import TopicIdPartition
from floodmark.protocol.schema import NEVER, Api, Req, Resp
from floodmark.replication.offsets import LATEST
from floodmark.sim.world.machine import PORT
from floodmark.sim.world.network import End

CONNECT_TIMEOUT_MS = 1500


class Refused(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


def check(code: int) -> None:
    if code:
        raise Refused(code)


class Client:
    """Any request may raise `OSError`."""

    def __init__(self, host: Host, brokers: list[int], *, timeout_ms: int) -> None:
        self.host = host
        self.brokers = brokers
        self.timeout_ms = timeout_ms
        self.leaders: dict[
            TopicIdPartition, tuple[int, int]
        ] = {}  # With their epochs, as last heard.
        self.names: dict[bytes, str] = {}
        self._connections: dict[int, Connection] = {}

    async def connect(self, broker: int) -> Connection:
        connection = self._connections.get(broker)
        if connection is None or connection.is_closed:
            connection = self._connections[broker] = await Connection.open(
                self.host, f"broker-{broker}", PORT, client_id="sim", timeout_ms=CONNECT_TIMEOUT_MS
            )
        return connection

    async def far_end(self, broker: int) -> End:
        """The broker's end of the connection. A request can arrive until that is closed."""
        return cast(End, (await self.connect(broker))._transport).peer

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    async def ask(
        self, api: Api[Req, Resp], request: Req, broker: int | None = None, newest: int = NEVER
    ) -> Resp:
        connection = await self.connect(broker or self.host.random.choice(self.brokers))
        return await connection.request(api, request, timeout_ms=self.timeout_ms, newest=newest)

    async def coordinator(self, key: str, key_type: int = 0) -> int:
        request = wire.FindCoordinatorRequest("", key_type, [key])
        (found,) = (await self.ask(wire.FIND_COORDINATOR, request)).coordinators
        check(found.error_code)
        return found.node_id

    async def refresh(self) -> None:
        """Asks any broker, and believes it even if it is cut off and behind."""
        with suppress(OSError):
            topics = (await self.ask(wire.METADATA, wire.MetadataRequest(None))).topics
            self.names = {topic.topic_id: topic.name or "" for topic in topics}
            self.leaders = {
                (topic.topic_id, each.partition_index): (each.leader_id, each.leader_epoch)
                for topic in topics
                if not topic.is_internal
                for each in topic.partitions
            }

    async def fetch(
        self,
        broker: int,
        key: TopicIdPartition,
        offset: int,
        *,
        epoch: int = -1,
        wait_ms: int = 0,
        read_committed: bool = False,
    ) -> wire.FetchResponse.PartitionData:
        shapes, max_bytes = wire.FetchRequest, self.host.random.choice([300, 1 << 20, 1 << 20])
        wanted = shapes.FetchPartition(key[1], epoch, offset, partition_max_bytes=max_bytes)
        topics = [shapes.FetchTopic(topic_id=key[0], partitions=[wanted])]
        request = shapes(
            max_wait_ms=wait_ms, min_bytes=1, isolation_level=int(read_committed), topics=topics
        )
        return (await self.ask(wire.FETCH, request, broker)).responses[0].partitions[0]

    async def latest(
        self,
        broker: int,
        topic: str,
        partition: int,
        epoch: int = -1,
        *,
        read_committed: bool = False,
    ) -> wire.ListOffsetsResponse.ListOffsetsPartitionResponse:
        shapes = wire.ListOffsetsRequest
        topics = [
            shapes.ListOffsetsTopic(topic, [shapes.ListOffsetsPartition(partition, epoch, LATEST)])
        ]
        reply = await self.ask(wire.LIST_OFFSETS, shapes(-1, int(read_committed), topics), broker)
        return reply.topics[0].partitions[0]


def produce_request(
    key: TopicIdPartition, batch: bytes, *, acks: int, timeout_ms: int
) -> wire.ProduceRequest:
    shapes = wire.ProduceRequest
    data = [shapes.PartitionProduceData(key[1], batch)]
    return shapes(None, acks, timeout_ms, [shapes.TopicProduceData("", key[0], data)])
