"""Members of a classic group commit offsets. Some let their session expire, and then commit."""

from contextlib import suppress
from itertools import count

from floodmark.protocol import generated as wire
from floodmark.protocol.errors import ErrorCode
from floodmark.sim.checks.commits import CommitChecker, signature
from floodmark.sim.client import Client, Refused, check
from floodmark.sim.cluster import SimCluster
from floodmark.sim.group_members import sync_request
from floodmark.sim.run_config import MAIN_TOPIC

GROUP = "g"
SESSION_MS = 6000
_FORGOTTEN = (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_INSTANCE_ID)
_MUST_JOIN = (*_FORGOTTEN, ErrorCode.ILLEGAL_GENERATION, ErrorCode.REBALANCE_IN_PROGRESS)


class CommittingGroup:
    def __init__(self, cluster: SimCluster) -> None:
        self._cluster = cluster
        self._rng = cluster.rng
        self._clock = cluster.clients.clock
        self._commits = CommitChecker(cluster.checker, GROUP)
        self._offsets = count()
        self._topic_id = cluster.checker.image.topics_by_name[MAIN_TOPIC].id

    async def run_member(self, instance_id: str | None) -> None:
        client, member_id, generation, broker = self._cluster.client(), "", -1, -1
        while True:
            try:
                if broker < 0:
                    broker = await client.find_coordinator(GROUP)
                if generation < 0:
                    joined = await self._join(client, broker, member_id, instance_id)
                    if joined.error_code == ErrorCode.MEMBER_ID_REQUIRED or not joined.error_code:
                        member_id = joined.member_id
                    check(joined.error_code)
                    await self._sync(client, broker, joined, instance_id)
                    generation = joined.generation_id
                    await self._fetch(client, broker)
                longest_ms = self._rng.choice([2500] * 6 + [25_000])
                await self._clock.sleep(self._rng.randint(1, longest_ms))
                await self._commit(client, broker, generation, member_id, instance_id)
                beat = wire.HeartbeatRequest(GROUP, generation, member_id, instance_id)
                check((await client.ask(wire.HEARTBEAT, beat, broker)).error_code)
                if self._rng.random() < 0.05:
                    member_id, generation = "", -1  # The member restarts.
            except (OSError, Refused) as error:
                code = error.code if isinstance(error, Refused) else None
                member_id = "" if code in _FORGOTTEN else member_id
                if code in _MUST_JOIN:
                    generation = -1
                elif code != ErrorCode.MEMBER_ID_REQUIRED:
                    broker = -1
                    await self._clock.sleep(self._rng.randint(1, 2000))

    async def _join(
        self, client: Client, broker: int, member_id: str, instance_id: str | None
    ) -> wire.JoinGroupResponse:
        protocols = [wire.JoinGroupRequest.JoinGroupRequestProtocol("any")]
        request = wire.JoinGroupRequest(
            GROUP, SESSION_MS, 5000, member_id, instance_id, "sim", protocols
        )
        return await client.ask(wire.JOIN_GROUP, request, broker)

    async def _sync(
        self, client: Client, broker: int, joined: wire.JoinGroupResponse, instance_id: str | None
    ) -> None:
        request = sync_request(GROUP, joined, instance_id)
        check((await client.ask(wire.SYNC_GROUP, request, broker)).error_code)

    async def _commit(
        self, client: Client, broker: int, generation: int, member_id: str, instance_id: str | None
    ) -> None:
        shapes, offset = wire.OffsetCommitRequest, next(self._offsets)
        author = signature(generation, member_id)
        partition = shapes.OffsetCommitRequestPartition(0, offset, -1, author)
        topics = [shapes.OffsetCommitRequestTopic("", self._topic_id, [partition])]
        request = shapes(GROUP, generation, member_id, instance_id, topics=topics)
        reply = await client.ask(wire.OFFSET_COMMIT, request, broker)
        code = reply.topics[0].partitions[0].error_code
        if code in (*_FORGOTTEN, ErrorCode.ILLEGAL_GENERATION):
            self._cluster.trace.count("commit of a stale member refused")
        check(ErrorCode.UNKNOWN_MEMBER_ID if code == ErrorCode.GROUP_ID_NOT_FOUND else code)
        self._cluster.trace.count("acknowledged commit")
        self._commits.acknowledged(offset)

    async def _fetch(self, client: Client, broker: int) -> None:
        shapes, before = wire.OffsetFetchRequest, self._commits.before_fetch()
        request = shapes(groups=[shapes.OffsetFetchRequestGroup(GROUP, topics=None)])
        (found,) = (await client.ask(wire.OFFSET_FETCH, request, broker)).groups
        check(found.error_code)
        offset = found.topics[0].partitions[0].committed_offset if found.topics else -1
        self._commits.fetched(offset, before)

    async def watch(self) -> None:
        """Fetch the committed offset again and again, even from a newly elected coordinator."""
        client = self._cluster.client(2000)
        while True:
            await self._clock.sleep(self._rng.randint(1, 4000))
            with suppress(OSError, Refused):
                await self._fetch(client, await client.find_coordinator(GROUP))
