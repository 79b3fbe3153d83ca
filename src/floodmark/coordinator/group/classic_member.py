"""The members of a classic group are indexed, so that a lookup does not scan the group."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from floodmark.host.interface import Timer
from floodmark.protocol.errors import ApiError, ErrorCode


class JoinResult(NamedTuple):
    error: ErrorCode
    member_id: str
    generation: int = -1
    protocol_type: str | None = None
    protocol: str | None = None
    leader: str = ""
    members: tuple[tuple[str, str | None, bytes], ...] = ()  # Only the leader gets this list.
    skip_assignment: bool = False


class SyncResult(NamedTuple):
    error: ErrorCode
    protocol_type: str | None = None
    protocol: str | None = None
    assignment: bytes = b""


@dataclass(slots=True, eq=False)
class ClassicMember:
    id: str
    instance_id: str | None  # A static member (KIP-345) keeps its assignment across restarts.
    client_id: str
    client_host: str
    rebalance_timeout_ms: int
    session_timeout_ms: int
    protocols: dict[str, bytes]  # The member's favourite comes first.
    assignment: bytes = b""
    last_heartbeat_ms: int = 0
    timer: Timer | None = None
    awaiting_sync: Callable[[SyncResult], None] | None = None


@dataclass(slots=True)
class ClassicMembers:
    by_id: dict[str, ClassicMember] = field(default_factory=dict)
    by_instance: dict[str, ClassicMember] = field(default_factory=dict)
    _support: dict[str, int] = field(default_factory=dict)  # This counts each protocol's members.

    def __len__(self) -> int:
        return len(self.by_id)

    def all(self) -> list[ClassicMember]:
        return list(self.by_id.values())

    def add(self, member: ClassicMember) -> None:
        self.by_id[member.id] = member
        if member.instance_id is not None:
            self.by_instance[member.instance_id] = member
        self._add_support(member)

    def remove(self, member: ClassicMember) -> None:
        del self.by_id[member.id]
        if member.instance_id is not None:
            del self.by_instance[member.instance_id]
        self._remove_support(member)

    def update(self, member: ClassicMember, request: ClassicMember) -> None:
        self._remove_support(member)
        member.protocols = request.protocols
        member.rebalance_timeout_ms = request.rebalance_timeout_ms
        member.session_timeout_ms = request.session_timeout_ms
        self._add_support(member)

    def _add_support(self, member: ClassicMember) -> None:
        for name in member.protocols:
            self._support[name] = self._support.get(name, 0) + 1

    def _remove_support(self, member: ClassicMember) -> None:
        for name in member.protocols:
            self._support[name] -= 1
            if not self._support[name]:
                del self._support[name]

    def find(self, member_id: str, instance_id: str | None) -> ClassicMember:
        member = (
            self.by_id.get(member_id) if instance_id is None else self.by_instance.get(instance_id)
        )
        if member is None:
            raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
        if member.id != member_id:
            raise ApiError(ErrorCode.FENCED_INSTANCE_ID)
        return member

    def all_support(self, protocol: str) -> bool:
        return self._support.get(protocol, 0) == len(self.by_id)

    def vote(self) -> str:
        """Each member votes for its favourite among the protocols that all support."""
        votes = Counter(next(filter(self.all_support, m.protocols)) for m in self.by_id.values())
        return votes.most_common(1)[0][0]
