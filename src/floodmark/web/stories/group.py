"""A story's consumer group turns orders into invoices, one scripted action at a time.

Its members join, fetch and commit through the real group coordinator. The invoices are kept
outside Kafka, as in a database, so they outlive a member's crash.
"""

from itertools import chain

from msgspec import Struct

from floodmark.protocol import generated as wire
from floodmark.protocol.records import read_records, split_batches
from floodmark.sim.client import Client, check
from floodmark.sim.group_members import GROUP, SimClassicMember
from floodmark.sim.scenario.context import ScenarioContext

REQUEST_TIMEOUT_MS = 30_000  # A JoinGroup waits until the coordinator gives up on a dead member.


class Order(Struct):
    value: str
    invoices: int
    is_held: bool  # The consumer has fetched this order, and has yet to process it.
    is_lost: bool  # No consumer has processed this order, and none ever will.


class GroupShot(Struct):
    orders: list[Order]  # An order's index is its offset.
    committed: int
    consumer: str
    has_crashed: bool

    def facts(self) -> dict[str, object]:
        facts: dict[str, object] = {
            "consumer": self.consumer,
            "committed": self.committed,
            "orders": len(self.orders),
            "held": sum(each.is_held for each in self.orders),
            "invoiced": sum(each.invoices > 0 for each in self.orders),
        }
        # A count of zero is left out. The summary thus gets each count from the lane that has it,
        # and a caption fails to format if it tells of harm that the run did not show.
        if lost := sum(each.is_lost for each in self.orders):
            facts["orders_lost"] = lost
        if doubled := sum(each.invoices > 1 for each in self.orders):
            facts["orders_doubled"] = doubled
        return facts


class StoryGroup:
    def __init__(self, context: ScenarioContext) -> None:
        self._context = context
        self._observer = context.cluster.client()
        self._invoiced: list[int] = []  # This has the offset of an order for each invoice.
        self._name = ""
        self._client: Client
        self._member: SimClassicMember
        self._has_crashed = False
        self._position = 0
        self._held: list[int] = []

    async def act(self, action: str, *words: str) -> GroupShot:
        """Perform an action, and return what the brokers and the consumer then hold."""
        match action, *words:
            case "join", name:
                await self._join(name)
            case "poll", most:
                self._held += list(await self._read(self._client, self._position))[: int(most)]
                self._position = self._held[-1] + 1
            case "process", count:
                self._invoiced += [self._held.pop(0) for _ in range(int(count))]
            case ("commit",):
                await self._commit()
            case ("crash",):
                self._client.close()
                self._has_crashed, self._held = True, []
            case _:
                raise ValueError(f"a consumer cannot {action} {words}")
        return await self._shot()

    async def _join(self, name: str) -> None:
        self._client = client = self._context.cluster.client(REQUEST_TIMEOUT_MS)
        self._member = SimClassicMember(client, self._context.key[0], None)
        await self._member.heartbeat(await client.find_coordinator(GROUP))
        self._name, self._has_crashed = name, False
        self._position = await self._committed_offset(client)

    async def _commit(self) -> None:
        """Commit the position after the last poll, as a client's `commit()` does."""
        Request, client = wire.OffsetCommitRequest, self._client
        partition = Request.OffsetCommitRequestPartition(0, self._position)
        topics = [Request.OffsetCommitRequestTopic("", self._context.key[0], [partition])]
        request = Request(GROUP, self._member.epoch, self._member.id, topics=topics)
        reply = await client.ask(wire.OFFSET_COMMIT, request, await client.find_coordinator(GROUP))
        check(reply.topics[0].partitions[0].error_code)

    async def _committed_offset(self, client: Client) -> int:
        Request = wire.OffsetFetchRequest
        request = Request(groups=[Request.OffsetFetchRequestGroup(GROUP, topics=None)])
        reply = await client.ask(wire.OFFSET_FETCH, request, await client.find_coordinator(GROUP))
        (found,) = reply.groups
        check(found.error_code)
        return found.topics[0].partitions[0].committed_offset if found.topics else 0

    async def _read(self, client: Client, offset: int) -> dict[int, str]:
        data = await client.fetch(self._context.target_broker(None), self._context.key, offset)
        check(data.error_code)
        batches = (batch for _, batch in split_batches(bytes(data.records or b"")))
        records = chain.from_iterable(map(read_records, batches))
        return {r.offset: (r.value or b"").decode() for r in records if r.offset >= offset}

    async def _shot(self) -> GroupShot:
        committed, orders = await self._committed_offset(self._observer), []
        for offset, value in (await self._read(self._observer, 0)).items():
            invoices, is_held = self._invoiced.count(offset), offset in self._held
            is_lost = offset < committed and not invoices and not is_held
            orders.append(Order(value, invoices, is_held, is_lost))
        return GroupShot(orders, committed, self._name, self._has_crashed)
