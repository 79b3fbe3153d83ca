"""A transactional producer speaks version 1 of the protocol, or version 2 (KIP-890)."""

from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

from floodmark.protocol import generated as wire
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.ids import TopicIdPartition
from floodmark.protocol.records import BatchRecord, build_batch
from floodmark.protocol.schema import NEVER, Api, Req, Resp
from floodmark.sim.checks.transactions import Attempt
from floodmark.sim.client import Client, Refused, check, produce_request
from floodmark.sim.cluster import SimCluster
from floodmark.sim.group_members import GROUP, SimMember
from floodmark.sim.run_config import KEYS, MAIN_TOPIC

TRIES = 4
_TRANSACTION = 1  # This is FindCoordinator's key type for a transactional id.
_FINAL = (
    ErrorCode.PRODUCER_FENCED,
    ErrorCode.INVALID_PRODUCER_EPOCH,
    ErrorCode.INVALID_PRODUCER_ID_MAPPING,
    ErrorCode.INVALID_TXN_STATE,
    ErrorCode.TRANSACTION_ABORTABLE,
    ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
    ErrorCode.ILLEGAL_GENERATION,
    ErrorCode.UNKNOWN_MEMBER_ID,
    ErrorCode.FENCED_INSTANCE_ID,
)


class TransactionalProducer:
    """Every method may raise `OSError` or `Refused`. The producer then needs a new epoch."""

    def __init__(self, cluster: SimCluster, client: Client, id: str, version: int) -> None:
        self.id_and_epoch = -1, -1
        # In version 1, only a new epoch keeps a delayed request out of the next transaction.
        self.needs_new_epoch = True
        self._cluster = cluster
        self._rng = cluster.rng
        self._client = client
        self._id = id
        self._is_old = version < 2
        self._coordinator = -1
        self._sequences: dict[TopicIdPartition, int] = {}

    async def _retry(self, attempt: Callable[[], Awaitable[int]]) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                check(await attempt())
                return
            except (OSError, Refused) as error:
                self.needs_new_epoch |= self._is_old and isinstance(error, OSError)
                if not tries_left or (isinstance(error, Refused) and error.code in _FINAL):
                    raise
            self._coordinator = -1
            await self._client.host.clock.sleep(self._rng.randint(1, 1500))
            await self._client.refresh()

    async def _ask_coordinator(
        self, api: Api[Req, Resp], request: Req, newest: int = NEVER, client: Client | None = None
    ) -> Resp:
        if self._coordinator < 0:
            self._coordinator = await self._client.find_coordinator(self._id, _TRANSACTION)
        return await (client or self._client).ask(api, request, self._coordinator, newest)

    async def initialise(self) -> None:
        async def attempt() -> int:
            request = wire.InitProducerIdRequest(self._id, self._rng.choice([3000, 20_000]))
            reply = await self._ask_coordinator(wire.INIT_PRODUCER_ID, request)
            self.id_and_epoch = reply.producer_id, reply.producer_epoch
            return reply.error_code

        await self._retry(attempt)
        self._sequences, self.needs_new_epoch = {}, False

    async def write(
        self, transaction: Attempt, key: TopicIdPartition, *, delayed: bool = False
    ) -> None:
        """Write one record. With `delayed`, the producer gives up at once, and it arrives late."""
        if self._is_old:
            await self._retry(partial(self._add_partition, key))
        record = BatchRecord(
            timestamp=self._client.host.clock.wall_ms(),
            key=b"key %d" % self._rng.randrange(KEYS),
            value=b"%d" % transaction.number,
        )
        sequence = self._sequences[key] = self._sequences.get(key, -1) + 1
        batch = build_batch(
            [record],
            producer_id=self.id_and_epoch[0],
            producer_epoch=self.id_and_epoch[1],
            base_sequence=sequence,
            flags=TRANSACTIONAL_BIT,
        )
        request = produce_request(key, bytes(batch), acks=-1, timeout_ms=3000)
        request.transactional_id, request.topic_data[0].name = self._id, MAIN_TOPIC

        async def send(client: Client) -> int:
            leader, _ = self._client.leaders.get(key, (-1, -1))
            if leader < 0:
                return ErrorCode.LEADER_NOT_AVAILABLE
            reply = await client.ask(wire.PRODUCE, request, leader, 11 if self._is_old else NEVER)
            return reply.responses[0].partition_responses[0].error_code

        if delayed:
            self.needs_new_epoch |= self._is_old
            self._later(send, "late write refused")
        else:
            await self._retry(partial(send, self._client))
            transaction.acknowledged.append(key)

    async def _add_partition(self, key: TopicIdPartition) -> int:
        shapes = wire.AddPartitionsToTxnRequest
        topics = [shapes.AddPartitionsToTxnTopic(MAIN_TOPIC, [key[1]])]
        request = shapes([], self._id, *self.id_and_epoch, topics)
        reply = await self._ask_coordinator(wire.ADD_PARTITIONS_TO_TXN, request, newest=3)
        return reply.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code

    async def commit_offset(
        self, transaction: Attempt, member: SimMember, partition: int, offset: int
    ) -> None:
        async def add() -> int:
            request = wire.AddOffsetsToTxnRequest(self._id, *self.id_and_epoch, GROUP)
            return (await self._ask_coordinator(wire.ADD_OFFSETS_TO_TXN, request)).error_code

        async def commit() -> int:
            shapes, text = wire.TxnOffsetCommitRequest, str(transaction.number)
            commits = [shapes.TxnOffsetCommitRequestPartition(partition, offset, -1, text)]
            request = shapes(
                *(self._id, GROUP, *self.id_and_epoch, member.epoch, member.id, member.instance_id),
                [shapes.TxnOffsetCommitRequestTopic(MAIN_TOPIC, commits)],
            )
            broker = await self._client.find_coordinator(GROUP)
            newest = 4 if self._is_old else NEVER
            reply = await self._client.ask(wire.TXN_OFFSET_COMMIT, request, broker, newest)
            return reply.topics[0].partitions[0].error_code

        if self._is_old:
            await self._retry(add)
        await self._retry(commit)

    async def end(self, transaction: Attempt, *, commit: bool) -> None:
        request = wire.EndTxnRequest(self._id, *self.id_and_epoch, commit)

        async def send(client: Client) -> int:
            newest = 4 if self._is_old else NEVER
            reply = await self._ask_coordinator(wire.END_TXN, request, newest, client)
            if client is self._client and not (reply.error_code or self._is_old):
                self.id_and_epoch, self._sequences = (reply.producer_id, reply.producer_epoch), {}
            return reply.error_code

        transaction.asked_to_commit = commit
        await self._retry(partial(send, self._client))
        transaction.is_confirmed = True
        if not self._is_old and self._rng.random() < 0.3:
            self._later(send, "late end of a transaction refused")

    def _later(self, send: Callable[[Client], Awaitable[int]], if_refused: str) -> None:
        async def arrive_late() -> None:
            with suppress(OSError, Refused), closing(self._cluster.client()) as client:
                limit_ms = self._rng.choice([5, 40, 1000, 6000])
                await client.host.clock.sleep(self._rng.randint(0, limit_ms))
                if await send(client) in _FINAL:
                    self._cluster.trace.count(if_refused)

        self._cluster.spawn(arrive_late())
