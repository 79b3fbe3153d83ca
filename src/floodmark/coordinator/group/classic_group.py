"""A group that uses the classic rebalance protocol, in which one member computes the assignment.

    Empty -> PreparingRebalance -> CompletingRebalance -> Stable
             (members join)        (the leader assigns)

Any change of members leads back to PreparingRebalance, and from there to Empty if no member is
left. A generation is stored before any member gets its assignment. Nothing here awaits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from random import Random
from uuid import UUID

from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.group.classic_member import (
    ClassicMember,
    ClassicMembers,
    JoinResult,
    SyncResult,
)
from floodmark.coordinator.group.consumer_member import ConsumerMember
from floodmark.coordinator.group.records import Commits, StoredGroup
from floodmark.coordinator.runtime import Done
from floodmark.events import GroupChanged
from floodmark.host.broker_host import BrokerHost
from floodmark.host.interface import Timer
from floodmark.protocol.errors import ApiError, ErrorCode

MAX_ID_PREFIX = 255
ID_REQUIRED_SINCE = 4  # From this version of JoinGroup, a new member gets its id first (KIP-394).
_SKIP_ASSIGNMENT_SINCE = 9  # From this version, a leader can be told not to assign (KIP-814).

JoinDone = Callable[[JoinResult], None]


class GroupState(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"
    # Only a group of the consumer protocol has the next two states.
    ASSIGNING = "Assigning"
    RECONCILING = "Reconciling"


def new_member_id(random: Random, applicant: ClassicMember) -> str:
    suffix = UUID(bytes=random.randbytes(16), version=4)
    return f"{(applicant.instance_id or applicant.client_id)[:MAX_ID_PREFIX]}-{suffix}"


def stored_member(
    member: ClassicMember | ConsumerMember, protocol: str | None, assignment: bytes
) -> StoredGroup.Member:
    return StoredGroup.Member(
        *(member.id, member.instance_id, member.client_id, member.client_host),
        *(member.rebalance_timeout_ms, member.session_timeout_ms),
        (member.protocols or {})[protocol or ""],
        assignment,
    )


@dataclass(eq=False)
class ClassicGroup:
    type = "classic"

    id: str
    _config: BrokerConfig
    _host: BrokerHost
    _store: Callable[[str, StoredGroup, Done], None]

    def __post_init__(self) -> None:
        self.state = GroupState.EMPTY
        self.since_ms = -1  # The state last changed at this wall-clock time.
        self.generation = 0
        self.protocol_type = ""
        self.protocol: str | None = None
        self.members = ClassicMembers()
        # These member ids were handed out, but their clients have not joined with them yet.
        self.pending_members: dict[str, Timer] = {}
        self._clock = self._host.clock
        self._leader: str | None = None
        self._joining: dict[ClassicMember, JoinDone] = {}
        self._unsynced: dict[ClassicMember, None] = {}
        self._phase_timer: Timer | None = None
        self._initial_delay_until_ms: int | None = None  # An empty group waits for more members.

    # Storage

    def restore(self, stored: StoredGroup) -> None:
        self.state = GroupState.STABLE if stored.members else GroupState.EMPTY
        self.protocol_type, self.generation = stored.protocol_type, stored.generation
        self.protocol, self._leader, self.since_ms = stored.protocol, stored.leader, stored.since_ms
        for each in stored.members:
            member = ClassicMember(
                *(each.id, each.instance_id, each.client_id, each.client_host),
                each.rebalance_timeout_ms,
                each.session_timeout_ms,
                {stored.protocol or "": each.subscription},
                each.assignment,
            )
            self.members.add(member)

    def start_timers(self) -> None:
        """Call this after `restore`. A member that was heard from meanwhile keeps its timer."""
        for member in self.members.all():
            if member.timer is None:
                self._reset_session_timer(member)

    def _stored(self, assignments: Mapping[str, bytes]) -> StoredGroup:
        members = [
            stored_member(each, self.protocol, assignments.get(each.id, b""))
            for each in self.members.all()
        ]
        return StoredGroup(
            self.protocol_type, self.generation, self.protocol, self._leader, self.since_ms, members
        )

    def close(self) -> None:
        """Stop the timers and fail waiting requests, on resigning or changing protocol."""
        for timer in filter(None, (self._phase_timer, *self.pending_members.values())):
            timer.cancel()
        for member in self.members.all():
            self._remove(member, ErrorCode.NOT_COORDINATOR)
        self._transition_to(GroupState.EMPTY)

    def _transition_to(self, state: GroupState) -> None:
        self.state, self.since_ms = state, self._clock.wall_ms()

    # Joining

    def join(
        self, applicant: ClassicMember, protocol_type: str, version: int, done: JoinDone
    ) -> None:
        """Handle JoinGroup. This either raises `ApiError` or has `done` called once."""
        members, instance = self.members, applicant.instance_id
        is_new = not applicant.id and instance not in members.by_instance
        if is_new and len(members) + len(self.pending_members) >= self._config.group_max_size:
            raise ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED)
        fits_type = protocol_type == self.protocol_type if members else bool(protocol_type)
        if not (fits_type and any(map(members.all_support, applicant.protocols))):
            raise ApiError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)

        if applicant.id in self.pending_members and instance is None:
            self.pending_members.pop(applicant.id).cancel()
        elif applicant.id:
            self._rejoin(members.find(applicant.id, instance), applicant, done)
            return
        else:
            applicant.id = new_member_id(self._host.random, applicant)
            if instance is None and version >= ID_REQUIRED_SINCE:
                # Without this step, a client that times out and retries leaves a dead member.
                forget = partial(self._remove_pending_member, applicant.id)
                self.pending_members[applicant.id] = self._clock.call_later(
                    applicant.session_timeout_ms, forget
                )
                done(JoinResult(ErrorCode.MEMBER_ID_REQUIRED, applicant.id))
                return
            if instance in members.by_instance:
                self._replace_static_member(members.by_instance[instance], applicant, version, done)
                return
        self.protocol_type = protocol_type
        members.add(applicant)
        self._reset_session_timer(applicant)
        self._await_generation(applicant, done, f"{applicant.id!r} joined")

    def _remove_pending_member(self, member_id: str) -> None:
        self.pending_members.pop(member_id).cancel()
        self._complete_if_all_joined()

    def _rejoin(self, member: ClassicMember, request: ClassicMember, done: JoinDone) -> None:
        self._reset_session_timer(member)
        is_same = list(member.protocols.items()) == list(request.protocols.items())
        # A leader that joins again has seen a reason to reassign, such as a new partition.
        wants_rebalance = not is_same or (
            self.state == GroupState.STABLE and member.id == self._leader
        )
        if self.state != GroupState.PREPARING and not wants_rebalance:
            done(self._join_result(member))
            return
        self.members.update(member, request)
        self._await_generation(member, done, f"{member.id!r} asked for it")

    def _replace_static_member(
        self, old: ClassicMember, new: ClassicMember, version: int, done: JoinDone
    ) -> None:
        """A static member that restarts causes no rebalance if nothing else changed (KIP-345)."""
        self._remove(old, ErrorCode.FENCED_INSTANCE_ID)
        new.assignment = old.assignment
        self.members.add(new)
        self._reset_session_timer(new)
        if self._leader == old.id:
            self._leader = new.id
        if self.state != GroupState.STABLE or self.members.vote() != self.protocol:
            self._await_generation(new, done, f"{new.id!r} restarted")
            return
        joined = self._join_result(new)
        if joined.members:
            # A leader that cannot be told to skip the assignment must not learn that it leads.
            if version >= _SKIP_ASSIGNMENT_SINCE:
                joined = joined._replace(skip_assignment=True)
            else:
                joined = joined._replace(leader=old.id, members=())
        assignments = {member.id: member.assignment for member in self.members.all()}
        self._store(
            self.id,
            self._stored(assignments),
            lambda error: done(JoinResult(error, "") if error else joined),
        )

    def _join_result(self, member: ClassicMember) -> JoinResult:
        listed = self.members.all() if member.id == self._leader else []
        return JoinResult(
            *(ErrorCode.NONE, member.id, self.generation, self.protocol_type, self.protocol),
            self._leader or "",
            tuple((m.id, m.instance_id, m.protocols[self.protocol or ""]) for m in listed),
        )

    def _await_generation(self, member: ClassicMember, done: JoinDone, reason: str) -> None:
        if superseded := self._joining.get(member):
            superseded(JoinResult(ErrorCode.REBALANCE_IN_PROGRESS, member.id))
        self._joining[member] = done
        delay_ms = self._config.group_initial_delay_ms
        if self.state == GroupState.EMPTY and delay_ms:
            self._initial_delay_until_ms = self._clock.monotonic_ms() + member.rebalance_timeout_ms
        self.rebalance(reason)
        if self._initial_delay_until_ms is not None:
            left_ms = self._initial_delay_until_ms - self._clock.monotonic_ms()
            self._set_phase_timer(min(delay_ms, left_ms), self._complete_join)

    # Rebalancing

    def rebalance(self, reason: str) -> None:
        if self.state != GroupState.PREPARING:
            self._host.emit(GroupChanged(self.id, f"rebalancing, since {reason}"))
            if self.state == GroupState.COMPLETING:
                for member in self.members.all():
                    member.assignment = b""
            self._transition_to(GroupState.PREPARING)
            self._unsynced = {}
            self._answer_syncs(ErrorCode.REBALANCE_IN_PROGRESS)
            self._set_phase_timer(self._rebalance_timeout_ms(), self._complete_join)
        self._complete_if_all_joined()

    def _rebalance_timeout_ms(self) -> int:
        return max((member.rebalance_timeout_ms for member in self.members.all()), default=0)

    def _set_phase_timer(self, delay_ms: int, callback: Callable[[], None] | None) -> None:
        if self._phase_timer:
            self._phase_timer.cancel()
        self._phase_timer = self._clock.call_later(delay_ms, callback) if callback else None

    def _complete_if_all_joined(self) -> None:
        is_waiting = self.pending_members or self._initial_delay_until_ms is not None
        have_all_joined = len(self._joining) == len(self.members)
        if self.state == GroupState.PREPARING and have_all_joined and not is_waiting:
            self._complete_join()

    def _complete_join(self) -> None:
        self._initial_delay_until_ms = None
        for member in self.members.all():
            if member not in self._joining and member.instance_id is None:
                self._remove(member, ErrorCode.UNKNOWN_MEMBER_ID)
        if self.members and not self._joining:
            # Only absent static members are left. Wait until they rejoin or their sessions end.
            self._set_phase_timer(max(self._rebalance_timeout_ms(), 1000), self._complete_join)
            return
        self.generation += 1
        if not self.members:
            self.protocol = self._leader = None
            self._transition_to(GroupState.EMPTY)
            self._set_phase_timer(0, None)
            self._store(self.id, self._stored({}), lambda error: None)
            return
        joining, self._joining = self._joining, {}
        if self.members.by_id.get(self._leader or "") not in joining:
            self._leader = next(iter(joining)).id
        self.protocol = self.members.vote()
        self._transition_to(GroupState.COMPLETING)
        self._unsynced = dict.fromkeys(joining)
        self._set_phase_timer(self._rebalance_timeout_ms(), self._drop_unsynced)
        for member, done in joining.items():
            self._reset_session_timer(member)
            done(self._join_result(member))

    def _drop_unsynced(self) -> None:
        if late := list(self._unsynced):
            self._remove_and_rebalance(late, "did not ask for its assignment")

    # Assignments

    def sync(
        self,
        member_id: str,
        instance_id: str | None,
        generation: int,
        protocol: tuple[str | None, str | None],
        assignments: Mapping[str, bytes],
        done: Callable[[SyncResult], None],
    ) -> None:
        """Handle SyncGroup. `protocol` is the type and the name, each None if it was not sent."""
        member = self.current_member(member_id, instance_id, generation)
        kind, name = protocol
        if kind not in (None, self.protocol_type) or name not in (None, self.protocol):
            raise ApiError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        self._unsynced.pop(member, None)
        if self.state == GroupState.PREPARING:
            done(SyncResult(ErrorCode.REBALANCE_IN_PROGRESS))
        elif self.state == GroupState.STABLE:
            done(self._sync_result(member))
        else:
            superseded, member.awaiting_sync = member.awaiting_sync, done
            if superseded:
                superseded(SyncResult(ErrorCode.REBALANCE_IN_PROGRESS))
            elif member.id == self._leader:
                stored = partial(self._on_assignment_stored, self.generation, assignments)
                self._store(self.id, self._stored(assignments), stored)

    def _on_assignment_stored(
        self, generation: int, assignments: Mapping[str, bytes], error: ErrorCode
    ) -> None:
        if (self.state, self.generation) != (GroupState.COMPLETING, generation):
            return
        if error:
            self._answer_syncs(error)
            self.rebalance(f"its assignment could not be stored ({error.name})")
            return
        for member in self.members.all():
            member.assignment = assignments.get(member.id, b"")
        self._transition_to(GroupState.STABLE)
        what = f"generation {generation} is stable, with {len(self.members)} member(s)"
        self._host.emit(GroupChanged(self.id, what))
        self._answer_syncs(ErrorCode.NONE)

    def _sync_result(self, member: ClassicMember) -> SyncResult:
        return SyncResult(ErrorCode.NONE, self.protocol_type, self.protocol, member.assignment)

    def _answer_syncs(self, error: ErrorCode) -> None:
        for member in self.members.all():
            if done := member.awaiting_sync:
                member.awaiting_sync = None
                self._reset_session_timer(member)
                done(SyncResult(error) if error else self._sync_result(member))

    # Sessions

    def current_member(
        self, member_id: str, instance_id: str | None, generation: int
    ) -> ClassicMember:
        """Return the member if it names this generation. The request counts as a heartbeat."""
        member = self.members.find(member_id, instance_id)
        if generation != self.generation:
            raise ApiError(ErrorCode.ILLEGAL_GENERATION)
        self._reset_session_timer(member)
        return member

    def must_join(self, member_id: str, instance_id: str | None, generation: int) -> bool:
        self.current_member(member_id, instance_id, generation)
        return self.state == GroupState.PREPARING

    def check_transactional_committer(
        self, member_id: str, instance_id: str | None, generation: int, commits: Commits
    ) -> None:
        # KIP-447 fences by generation, but an old client or a non-member does not send one.
        is_named = generation >= 0 or member_id or instance_id is not None
        if is_named and not (generation < 0 and self.state == GroupState.EMPTY):
            self.current_member(member_id, instance_id, generation)

    def check_committer(
        self, member_id: str, instance_id: str | None, generation: int, commits: Commits
    ) -> None:
        if generation < 0 and self.state == GroupState.EMPTY:
            return  # The commit is from a consumer with a manual assignment, or an offset reset.
        self.current_member(member_id, instance_id, generation)
        # The member has the new generation but no assignment, so it may be losing the partition.
        if self.state == GroupState.COMPLETING:
            raise ApiError(ErrorCode.REBALANCE_IN_PROGRESS)

    def leave(self, member_id: str, instance_id: str | None) -> None:
        if member_id in self.pending_members:
            self._remove_pending_member(member_id)
            return
        if not member_id and instance_id in self.members.by_instance:
            member_id = self.members.by_instance[instance_id].id
        self._remove_and_rebalance([self.members.find(member_id, instance_id)], "left")

    def _reset_session_timer(self, member: ClassicMember) -> None:
        member.last_heartbeat_ms = self._clock.monotonic_ms()
        if member.timer is None:
            self._schedule_session_check(member, member.session_timeout_ms)

    def _schedule_session_check(self, member: ClassicMember, delay_ms: int) -> None:
        check = partial(self._check_session, member)
        member.timer = self._clock.call_later(max(delay_ms, 1), check)

    def _check_session(self, member: ClassicMember) -> None:
        left_ms = member.last_heartbeat_ms + member.session_timeout_ms - self._clock.monotonic_ms()
        if member in self._joining or member.awaiting_sync:
            # A member cannot send heartbeats while it waits for the coordinator's reply.
            self._schedule_session_check(member, max(member.session_timeout_ms, 1000))
        elif left_ms > 0:
            self._schedule_session_check(member, left_ms)
        else:
            self._remove_and_rebalance([member], "fell silent")

    def _remove_and_rebalance(self, members: list[ClassicMember], what: str) -> None:
        for member in members:
            self._remove(member, ErrorCode.UNKNOWN_MEMBER_ID)
        self.rebalance(f"{members[0].id!r} {what}")

    def _remove(self, member: ClassicMember, error: ErrorCode) -> None:
        self.members.remove(member)
        self._unsynced.pop(member, None)
        if member.timer:
            member.timer.cancel()
        if joining := self._joining.pop(member, None):
            joining(JoinResult(error, member.id))
        if syncing := member.awaiting_sync:
            member.awaiting_sync = None
            syncing(SyncResult(error))
