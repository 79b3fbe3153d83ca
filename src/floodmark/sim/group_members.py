"""An application joins its consumer group with the classic protocol or with that of KIP-848."""

from abc import ABC, abstractmethod

from floodmark.coordinator.group.consumer_member import JOIN_EPOCH, LEAVE_EPOCH, STATIC_LEAVE_EPOCH
from floodmark.protocol import consumer
from floodmark.protocol import generated as wire
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.schema import Api, Req, Resp
from floodmark.sim.client import Client, Refused, check
from floodmark.sim.run_config import MAIN_TOPIC
from floodmark.sim.world.network import SimTransport

GROUP = "h"
REBALANCE_MS = 8000
_EXPELLED = (
    ErrorCode.UNKNOWN_MEMBER_ID,
    ErrorCode.FENCED_MEMBER_EPOCH,
    ErrorCode.FENCED_INSTANCE_ID,
    ErrorCode.GROUP_ID_NOT_FOUND,
)


def sync_request(
    group: str, joined: wire.JoinGroupResponse, instance_id: str | None
) -> wire.SyncGroupRequest:
    member = joined.generation_id, joined.member_id, instance_id
    return wire.SyncGroupRequest(group, *member, joined.protocol_type, joined.protocol_name)


class SimMember(ABC):
    """Every request of a member may raise `OSError` or `Refused`."""

    def __init__(self, client: Client, topic_id: bytes, instance_id: str | None) -> None:
        self.id = ""
        self.epoch = JOIN_EPOCH
        self.instance_id = instance_id
        # Each owned partition maps to the offset to resume from, once that has been fetched.
        self.owned: dict[int, int | None] = {}
        # For each request that the member gave up on, this has the connection and the partitions.
        self._abandoned: dict[SimTransport, list[int]] = {}
        self._client = client
        self._topic_id = topic_id

    def may_have_disowned(self, partition: int) -> bool:
        """True if the coordinator may have got an abandoned request that omits this partition."""
        return any(partition not in named for named in self._abandoned.values())

    async def _send_owned(self, api: Api[Req, Resp], request: Req, broker: int) -> Resp:
        """Send a request from which the coordinator learns what this member owns."""
        end, named = await self._client.broker_end(broker), list(self.owned)
        try:
            return await self._client.ask(api, request, broker)
        except OSError:
            self._abandoned[end] = named
            raise

    def _requests_that_cannot_arrive(self) -> list[SimTransport]:
        return [end for end in self._abandoned if end.is_closing()]

    def _forget(self, requests: list[SimTransport]) -> None:
        """Forget requests that could no longer arrive when the assignment was asked for."""
        for end in requests:
            del self._abandoned[end]

    async def heartbeat(self, broker: int) -> None:
        try:
            await self._step(broker)
        except Refused as refusal:
            if refusal.code in _EXPELLED:
                self.id, self.epoch, self.owned = "", JOIN_EPOCH, {}
            raise

    @abstractmethod
    async def _step(self, broker: int) -> None: ...

    @abstractmethod
    async def leave(self, broker: int) -> None: ...


class SimConsumerMember(SimMember):
    async def _step(self, broker: int) -> None:
        self.id = self.id or f"m{self._client.host.random.getrandbits(32):x}"
        while True:
            ended = self._requests_that_cannot_arrive()
            reply = await self._send_heartbeat(broker, self.epoch)
            self._forget(ended)
            self.epoch, had = reply.member_epoch, self.owned
            if reply.assignment is not None:
                given = (i for topic in reply.assignment.topic_partitions for i in topic.partitions)
                self.owned = {index: had.get(index) for index in given}
            if had.keys() <= self.owned.keys():
                return

    async def _send_heartbeat(self, broker: int, epoch: int) -> wire.ConsumerGroupHeartbeatResponse:
        shapes = wire.ConsumerGroupHeartbeatRequest
        held = [shapes.TopicPartitions(self._topic_id, list(self.owned))] if self.owned else []
        request = shapes(GROUP, self.id, epoch, self.instance_id, topic_partitions=held)
        if epoch == JOIN_EPOCH or self._abandoned:
            request.rebalance_timeout_ms = REBALANCE_MS
            request.subscribed_topic_regex = MAIN_TOPIC
        reply = await self._send_owned(wire.CONSUMER_GROUP_HEARTBEAT, request, broker)
        check(reply.error_code)
        return reply

    async def leave(self, broker: int) -> None:
        self.owned = {}
        await self._send_heartbeat(broker, STATIC_LEAVE_EPOCH if self.instance_id else LEAVE_EPOCH)


class SimClassicMember(SimMember):
    """This member uses the eager protocol: it revokes all its partitions in each rebalance."""

    async def _step(self, broker: int) -> None:
        if self.epoch != JOIN_EPOCH:
            beat = wire.HeartbeatRequest(GROUP, self.epoch, self.id, self.instance_id)
            code = (await self._client.ask(wire.HEARTBEAT, beat, broker)).error_code
            if code not in (ErrorCode.REBALANCE_IN_PROGRESS, ErrorCode.ILLEGAL_GENERATION):
                check(code)
                return
        self.epoch, self.owned = JOIN_EPOCH, {}
        ended = self._requests_that_cannot_arrive()
        joined = await self._join(broker)
        if joined.error_code == ErrorCode.MEMBER_ID_REQUIRED:
            self.id = joined.member_id
            joined = await self._join(broker)
        check(joined.error_code)
        self.id = joined.member_id
        request = sync_request(GROUP, joined, self.instance_id)
        request.assignments = await self._assign(joined.members)
        synced = await self._client.ask(wire.SYNC_GROUP, request, broker)
        check(synced.error_code)
        self._forget(ended)
        self.epoch = joined.generation_id
        self.owned = {index: None for _, index in consumer.assigned_partitions(synced.assignment)}

    async def _join(self, broker: int) -> wire.JoinGroupResponse:
        subscription = consumer.encode_subscription(consumer.Subscription(1, [MAIN_TOPIC]))
        protocols = [wire.JoinGroupRequest.JoinGroupRequestProtocol("deal", subscription)]
        request = wire.JoinGroupRequest(
            GROUP, 9000, REBALANCE_MS, self.id, self.instance_id, consumer.PROTOCOL_TYPE, protocols
        )
        return await self._send_owned(wire.JOIN_GROUP, request, broker)

    async def _assign(
        self, members: list[wire.JoinGroupResponse.JoinGroupResponseMember]
    ) -> list[wire.SyncGroupRequest.SyncGroupRequestAssignment]:
        if members:
            await self._client.refresh()
        indexes = [index for topic, index in self._client.leaders if topic == self._topic_id]
        shuffled, count = self._client.host.random.sample(members, len(members)), len(members)
        shares = (consumer.encode_assignment({MAIN_TOPIC: indexes[i::count]}) for i in range(count))
        assignment = wire.SyncGroupRequest.SyncGroupRequestAssignment
        return [assignment(m.member_id, share) for m, share in zip(shuffled, shares, strict=True)]

    async def leave(self, broker: int) -> None:
        self.owned = {}
        leaving = [wire.LeaveGroupRequest.MemberIdentity(self.id, self.instance_id)]
        await self._client.ask(wire.LEAVE_GROUP, wire.LeaveGroupRequest(GROUP, "", leaving), broker)
