"""One request being served, and the table of who serves what."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from floodmark.broker.services import Services
from floodmark.groups.group import Group
from floodmark.groups.migration import Guests
from floodmark.groups.shard import Shard
from floodmark.host.interface import Bytes
from floodmark.metadata.model import Topic
from floodmark.metadata.topics import find_partition, find_topic
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.schema import Api, Req, Resp
from floodmark.protocol.wire import encode_response
from floodmark.replication.leader import Leader
from floodmark.transactions.coordinator import TransactionShard

# Errors that this broker would not give if it had read what the client already knows.
_PERHAPS_BEHIND = (
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.NOT_COORDINATOR,
)


class RefreshFirst(Exception):
    """The connection catches up with the store and runs the handler again from its start."""

    def __init__(self, *, after_ms: int = 0) -> None:
        self.after_ms = after_ms


class Node(NamedTuple):
    id: int
    host: str
    port: int
    rack: str | None


class Line(Protocol):
    """The connection, as a call sees it."""

    services: Services
    listener: str
    peer: str

    def call_finished(self) -> None: ...

    def drop(self, reason: str) -> None: ...


@dataclass(slots=True, eq=False)
class Call:
    line: Line
    broker: Services
    api: Api[Any, Any]
    version: int
    correlation_id: int
    client_id: str = ""
    refreshed: bool = False
    awaits_new_logs: bool = True  # When it is refreshed.
    chunks: list[Bytes] | None = None  # The reply, once there is one.
    # Later requests wait for this one's reply, unless a handler has done all its effects.
    holds_back_later: bool = True
    on_abandon: Callable[[], None] | None = None

    def reply(self, response: Struct) -> None:
        self.chunks = encode_response(self.api, self.version, self.correlation_id, response)
        self.on_abandon = None
        self.line.call_finished()

    def end_without_reply(self) -> None:
        self.chunks = []
        self.line.call_finished()

    def leader(self, topic: str | bytes, partition: int, epoch: int = -1) -> Leader | ApiError:
        """May raise `RefreshFirst`, so look up every partition before changing anything."""
        try:
            return self.broker.replicas.leader(topic, partition, epoch)
        except ApiError as error:
            return self.unless_behind(error)

    def group(self, id: str) -> Group | Guests:
        """Whoever answers its classic requests. Raises `ApiError` or `RefreshFirst`."""
        if not id:
            raise ApiError(ErrorCode.INVALID_GROUP_ID)
        if id not in (shard := self.shard(id)).entries:
            raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
        return shard.classic_side(id)

    async def transactions(self, id: str) -> TransactionShard:
        """Raises `ApiError`."""
        with suppress(ApiError):
            return self.broker.transactions.shard(id)
        await self.broker.refresh()
        await self.broker.await_new_logs()
        return self.broker.transactions.shard(id)

    def fenced_since(self, version: int, code: ErrorCode) -> ErrorCode:
        is_too_new = code == ErrorCode.PRODUCER_FENCED and self.version < version
        return ErrorCode.INVALID_PRODUCER_EPOCH if is_too_new else code

    @property
    def client_host(self) -> str:
        return f"/{self.line.peer.rpartition(':')[0]}"

    def shard(self, group: str) -> Shard:
        """Raises `ApiError` or `RefreshFirst`."""
        try:
            return self.broker.groups.shard(group)
        except ApiError as error:
            raise self.unless_behind(error) from None

    def partition_of(self, topic: str | bytes, partition: int) -> Topic | ApiError:
        """The topic, if it has such a partition. May raise `RefreshFirst`."""
        try:
            find_partition(found := find_topic(self.broker.image, topic), partition)
        except ApiError as error:
            return self.unless_behind(error)
        return found

    def reply_later(self) -> None:
        """The request has had its effect, and the client may leave before its reply."""
        self.on_abandon = lambda: None

    def unless_behind(self, error: ApiError) -> ApiError:
        if error.code in _PERHAPS_BEHIND and not self.refreshed:
            raise RefreshFirst from None
        return error.with_traceback(None)

    def nodes(self, *, fenced_too: bool = False) -> dict[int, Node]:
        """The brokers as this client can reach them."""
        name = self.line.listener
        return {
            info.id: Node(info.id, address.host, address.port, info.rack)
            for _, info in sorted(self.broker.image.brokers.items())
            if (fenced_too or not info.fenced) and (address := info.listeners.get(name))
        }

    def redirect(self, topic: str | bytes, partition: int) -> tuple[Node, int] | None:
        """The leader to try instead and its epoch, which spares the client a Metadata request."""
        try:
            state = find_partition(find_topic(self.broker.image, topic), partition)
        except ApiError:
            return None
        node = self.nodes().get(state.leader)
        return (node, state.leader_epoch) if node else None


# A handler returns its response or an awaitable of it; or None, if it replies through the call.
Serve = Callable[[Call, Req], Resp | Awaitable[Resp | None] | None]


class Handler(NamedTuple):
    api: Api[Any, Any]
    serve: Serve[Any, Any]
    before_serving: bool  # Needs nothing but the process, so it answers during start-up too.


HANDLERS: dict[int, Handler] = {}


def handles(
    api: Api[Req, Resp], *, before_serving: bool = False
) -> Callable[[Serve[Req, Resp]], Serve[Req, Resp]]:
    """Serve and advertise every version that the codec has."""

    def register(serve: Serve[Req, Resp]) -> Serve[Req, Resp]:
        HANDLERS[api.key] = Handler(api, serve, before_serving)
        return serve

    return register
