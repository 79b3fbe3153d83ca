"""One request being served, and the table of who serves what."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from floodmark.broker.auth_session import AuthSession
from floodmark.broker.fetch_session import FetchSession
from floodmark.broker.services import Services
from floodmark.coordinator.group.classic_group import ClassicGroup
from floodmark.coordinator.group.migration import ClassicMemberAdapter
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.runtime import CoordinatorRuntime
from floodmark.coordinator.transaction.coordinator import TransactionShard
from floodmark.events import AccessDenied
from floodmark.host.interface import Bytes
from floodmark.metadata.model import Topic
from floodmark.metadata.topics import find_partition, find_topic
from floodmark.protocol.acls import CLUSTER_NAME, OPERATIONS_ON, Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_FOR_LEADER_EPOCH, WRITE_TXN_MARKERS
from floodmark.protocol.refusal import refusal
from floodmark.protocol.schema import Api, Req, Resp
from floodmark.protocol.wire import encode_response
from floodmark.replication.confirmation import await_confirmation
from floodmark.replication.leader import Leader
from floodmark.security.authorizer import Identity

COMPLAINT_INTERVAL_MS = 5000  # Between two logged denials of one connection.

# Errors that this broker would not give if it had read what the client already knows.
_PERHAPS_BEHIND = (
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.NOT_COORDINATOR,
)
_DENIED = {
    Kind.TOPIC: ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    Kind.GROUP: ErrorCode.GROUP_AUTHORIZATION_FAILED,
    Kind.CLUSTER: ErrorCode.CLUSTER_AUTHORIZATION_FAILED,
    Kind.TRANSACTIONAL_ID: ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_ALSO_FOR_BROKERS = (OFFSET_FOR_LEADER_EPOCH, WRITE_TXN_MARKERS)  # As in Kafka.

Needs = Mapping[Kind, Operation]
OPEN: Needs = {}


class StaleMetadata(Exception):
    """The connection catches up with the store and runs the handler again from its start."""

    def __init__(self, *, after_ms: int = 0) -> None:
        self.after_ms = after_ms


class Node(NamedTuple):
    id: int
    host: str
    port: int
    rack: str | None


class Channel(Protocol):
    """The connection, as a call sees it."""

    services: Services
    listener: str
    peer: str
    auth: AuthSession
    fetch_session: FetchSession | None

    def call_finished(self, call: "RequestContext") -> None: ...

    def note_uncommitted(
        self, call: "RequestContext", size: int, *, is_window_full: bool
    ) -> None: ...

    def drop(self, reason: str) -> None: ...

    def turn_away(self, reason: str) -> None: ...


@dataclass(slots=True, eq=False)
class RequestContext:
    line: Channel
    broker: Services
    api: Api[Any, Any]
    version: int
    correlation_id: int
    needs: Needs
    began_ms: int = 0
    weight: int = 0  # The memory that it holds while it waits, roughly.
    uncommitted_bytes: int = 0  # What it has appended with acks=all, and waits for.
    client_id: str = ""
    refreshed: bool = False
    awaits_new_logs: bool = True  # When it is refreshed.
    # Set for a read of a coordinator's state, which must be at least as new as this time.
    as_of_ms: int | None = None
    chunks: list[Bytes] | None = None  # The reply, once there is one.
    # Later requests wait for this one's reply, unless a handler has done all its effects.
    holds_back_later: bool = True
    on_abandon: Callable[[], None] | None = None

    def reply(self, response: Struct) -> None:
        self.finish(encode_response(self.api, self.version, self.correlation_id, response))

    def finish(self, chunks: list[Bytes]) -> None:
        """Without any, there is no reply."""
        self.chunks, self.on_abandon = chunks, None
        self.line.call_finished(self)

    def let_later_ones_start(self) -> None:
        self.holds_back_later = False
        self.line.call_finished(self)

    # Rights

    def may(self, kind: Kind, name: str = CLUSTER_NAME, operation: Operation | None = None) -> bool:
        """The operation is the one that the API declares for this kind, unless given."""
        if operation is None and kind not in self.needs and Kind.CLUSTER in self.needs:
            return True  # A right to the cluster, which has been checked, covers its parts.
        allows = partial(self.broker.context.authorizer.allows, self.who)
        return allows(operation or self.needs[kind], kind, name) or (
            self.api in _ALSO_FOR_BROKERS
            and allows(Operation.CLUSTER_ACTION, Kind.CLUSTER, CLUSTER_NAME)
        )

    @property
    def who(self) -> Identity:
        return self.line.auth.identity

    def require(
        self, kind: Kind, name: str = CLUSTER_NAME, operation: Operation | None = None
    ) -> None:
        """Raises `ApiError`."""
        if error := self.denial(kind, name, operation):
            raise error

    def denial(
        self, kind: Kind, name: str = CLUSTER_NAME, operation: Operation | None = None
    ) -> ApiError | None:
        if self.may(kind, name, operation):
            return None
        right = (operation or self.needs[kind]).name
        denied = AccessDenied(self.who.principal, self.who.host, right, kind.name, name[:255])
        auth, now_ms = self.line.auth, self.broker.clock.monotonic_ms()
        if now_ms >= auth.next_complaint_ms:
            auth.next_complaint_ms = now_ms + COMPLAINT_INTERVAL_MS
            self.broker.context.host.emit(denied)
        return ApiError(_DENIED[kind], f"{denied.describe()}. `floodmark acl add` can allow it.")

    def operations(self, kind: Kind, name: str = CLUSTER_NAME) -> int:
        """One bit for each that this client may do."""
        return sum(1 << each for each in OPERATIONS_ON[kind] if self.may(kind, name, each))

    def refuse(self, request: Struct, error: ApiError) -> Any:
        return refusal(self.api.response, request, error.code)

    def require_topic(self, topic: str | bytes) -> None:
        """Rights come before existence, which is a secret too. An id gives nothing away."""
        if not self.broker.config.security.checks_acls:
            return
        if isinstance(topic, str):
            self.require(Kind.TOPIC, topic)
        elif found := self.broker.image.topics.get(topic):
            self.require(Kind.TOPIC, found.name)

    # What requests name. Each of these checks the right that the API declares.

    def leader(self, topic: str | bytes, partition: int, epoch: int = -1) -> Leader | ApiError:
        """May raise `StaleMetadata`, so look up every partition before changing anything."""
        try:
            self.require_topic(topic)
            return self.broker.replicas.leader(topic, partition, epoch)
        except ApiError as error:
            return self.unless_behind(error)

    async def confirm_leader(self, partitions: Collection[tuple[str, int]]) -> int:
        """Call before telling offsets. Returns the time as of which a leader must have led."""
        as_of_ms, self.refreshed = self.broker.clock.monotonic_ms(), True
        await self.broker.refresh()
        if not all(isinstance(self.leader(*each), Leader) for each in partitions):
            await self.broker.await_new_logs()
        leaders = [found for each in partitions if isinstance(found := self.leader(*each), Leader)]
        await await_confirmation(self.broker.clock, leaders, as_of_ms)
        return as_of_ms

    async def confirm_coordinator(
        self, coordinator: CoordinatorRuntime[Any], keys: Collection[str] | None = None
    ) -> None:
        """Call before a read, so that it shows all that was acknowledged before it arrived.

        A write needs no such step, since a deposed coordinator cannot commit it.
        """
        self.as_of_ms, self.refreshed = self.broker.clock.monotonic_ms(), True
        await self.broker.refresh()
        if not all(map(coordinator.find, keys or ())):
            await self.broker.await_new_logs()
        await coordinator.await_confirmation(keys, self.as_of_ms)

    def group(self, id: str) -> ClassicGroup | ClassicMemberAdapter:
        """Whoever answers its classic requests. Raises `ApiError` or `StaleMetadata`."""
        if not id:
            raise ApiError(ErrorCode.INVALID_GROUP_ID)
        if id not in (shard := self.shard(id)).entries:
            raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
        return shard.classic_side(id)

    async def transactions(self, id: str) -> TransactionShard:
        """Raises `ApiError`."""
        self.require(Kind.TRANSACTIONAL_ID, id)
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
        return f"/{self.who.host}"

    def shard(self, group: str) -> GroupCoordinatorShard:
        """Raises `ApiError` or `StaleMetadata`."""
        self.require(Kind.GROUP, group)
        try:
            return self.broker.groups.shard(group, self.as_of_ms)
        except ApiError as error:
            raise self.unless_behind(error) from None

    def partition_of(self, topic: str | bytes, partition: int) -> Topic | ApiError:
        """The topic, if it has such a partition. May raise `StaleMetadata`."""
        try:
            self.require_topic(topic)
            find_partition(found := find_topic(self.broker.image, topic), partition)
        except ApiError as error:
            return self.unless_behind(error)
        return found

    def reply_later(self) -> None:
        """The request has had its effect, and the client may leave before its reply."""
        self.on_abandon = lambda: None

    def unless_behind(self, error: ApiError) -> ApiError:
        if error.code in _PERHAPS_BEHIND and not self.refreshed:
            raise StaleMetadata from None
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
Serve = Callable[[RequestContext, Req], Resp | Awaitable[Resp | None] | None]


class Handler(NamedTuple):
    api: Api[Any, Any]
    serve: Serve[Any, Any]
    needs: Needs
    before_serving: bool  # Needs nothing but the process, so it answers during start-up too.


HANDLERS: dict[int, Handler] = {}


def handles(
    api: Api[Req, Resp], needs: Needs, *, before_serving: bool = False
) -> Callable[[Serve[Req, Resp]], Serve[Req, Resp]]:
    """Serve and advertise every version that the codec has.

    A right to the cluster is checked before the handler runs; the others, as it looks things up.
    """

    def register(serve: Serve[Req, Resp]) -> Serve[Req, Resp]:
        HANDLERS[api.key] = Handler(api, serve, needs, before_serving)
        return serve

    return register
