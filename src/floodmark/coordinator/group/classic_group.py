"""One group's membership, by Kafka's classic protocol.

    Empty -> PreparingRebalance -> CompletingRebalance -> Stable
             (members join)        (the leader assigns)

Any change of members leads back to PreparingRebalance, and from there to Empty if none is left. A
generation is stored before any member gets an assignment in it. Nothing here awaits.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial
from uuid import UUID

from floodmark.coordinator.group.members import Joined, Member, Roster, Synced
from floodmark.coordinator.group.records import Commit, OffsetKey, StoredGroup
from floodmark.coordinator.runtime import Done
from floodmark.events import GroupChanged
from floodmark.host.interface import Timer
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.replication.context import Context

MAX_ID_PREFIX = 255
# Versions of JoinGroup.
ID_REQUIRED_SINCE = 4
_SKIP_SINCE = 9

JoinDone = Callable[[Joined], None]


class State(StrEnum):
    EMPTY = "Empty"
    PREPARING = "PreparingRebalance"
    COMPLETING = "CompletingRebalance"
    STABLE = "Stable"
    # Of the consumer protocol.
    ASSIGNING = "Assigning"
    RECONCILING = "Reconciling"


def new_member_id(context: Context, applicant: Member) -> str:
    random = UUID(bytes=context.host.random.randbytes(16), version=4)
    return f"{(applicant.instance_id or applicant.client_id)[:MAX_ID_PREFIX]}-{random}"


class ClassicGroup:
    type = "classic"

    def __init__(
        self, context: Context, id: str, store: Callable[[StoredGroup, Done], None]
    ) -> None:
        self.id = id
        self.state = State.EMPTY
        self.since_ms = -1  # By the wall clock.
        self.generation = 0
        self.protocol_type = ""
        self.protocol: str | None = None
        self.members = Roster()
        # Ids given to members that have yet to join with them.
        self.pending_members: dict[str, Timer] = {}
        self._context = context
        self._clock = context.host.clock
        self._store = store
        self._leader: str | None = None
        self._joining: dict[Member, JoinDone] = {}
        self._unsynced: dict[Member, None] = {}
        self._phase_timer: Timer | None = None
        self._gathering_until_ms: int | None = None  # While a new group waits for more members.

    # Storage

    def restore(self, stored: StoredGroup) -> None:
        self.state = State.STABLE if stored.members else State.EMPTY
        self.protocol_type, self.generation = stored.protocol_type, stored.generation
        self.protocol, self._leader, self.since_ms = stored.protocol, stored.leader, stored.since_ms
        for each in stored.members:
            member = Member(
                *(each.id, each.instance_id, each.client_id, each.client_host),
                each.rebalance_timeout_ms,
                each.session_timeout_ms,
                {stored.protocol or "": each.subscription},
                each.assignment,
            )
            self.members.add(member)
            self._hear(member)

    def _stored(self, assignments: Mapping[str, bytes]) -> StoredGroup:
        members = [
            StoredGroup.Member(
                *(each.id, each.instance_id, each.client_id, each.client_host),
                each.rebalance_timeout_ms,
                each.session_timeout_ms,
                each.protocols[self.protocol or ""],
                assignments.get(each.id, b""),
            )
            for each in self.members.all()
        ]
        return StoredGroup(
            self.protocol_type, self.generation, self.protocol, self._leader, self.since_ms, members
        )

    def close(self) -> None:
        """This broker is no longer the coordinator."""
        for timer in filter(None, (self._phase_timer, *self.pending_members.values())):
            timer.cancel()
        for member in self.members.all():
            self._dismiss(member, ErrorCode.NOT_COORDINATOR)
        self._enter(State.EMPTY)

    def _enter(self, state: State) -> None:
        self.state, self.since_ms = state, self._clock.wall_ms()

    # Joining

    def join(self, applicant: Member, protocol_type: str, version: int, done: JoinDone) -> None:
        """Calls `done` once, unless it raises `ApiError`."""
        members, instance = self.members, applicant.instance_id
        is_new = not applicant.id and instance not in members.by_instance
        if (
            is_new
            and len(members) + len(self.pending_members) >= self._context.config.group_max_size
        ):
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
            applicant.id = new_member_id(self._context, applicant)
            if instance is None and version >= ID_REQUIRED_SINCE:
                # So that a client which gives up and asks again leaves no ghost in the group.
                forget = partial(self._break_promise, applicant.id)
                self.pending_members[applicant.id] = self._clock.call_later(
                    applicant.session_timeout_ms, forget
                )
                done(Joined(ErrorCode.MEMBER_ID_REQUIRED, applicant.id))
                return
            if instance in members.by_instance:
                self._take_over(members.by_instance[instance], applicant, version, done)
                return
        self.protocol_type = protocol_type
        members.add(applicant)
        self._hear(applicant)
        self._await_generation(applicant, done, f"{applicant.id!r} joined")

    def _break_promise(self, member_id: str) -> None:
        self.pending_members.pop(member_id).cancel()
        self._complete_if_all_joined()

    def _rejoin(self, member: Member, request: Member, done: JoinDone) -> None:
        self._hear(member)
        is_same = list(member.protocols.items()) == list(request.protocols.items())
        # A leader that joins again has seen a reason to reassign, such as a new partition.
        has_news = not is_same or (self.state == State.STABLE and member.id == self._leader)
        if self.state != State.PREPARING and not has_news:
            done(self._joined(member))
            return
        self.members.update(member, request)
        self._await_generation(member, done, f"{member.id!r} asked for it")

    def _take_over(self, old: Member, new: Member, version: int, done: JoinDone) -> None:
        """A static member has restarted. If nothing else changed, no one else need notice."""
        self._dismiss(old, ErrorCode.FENCED_INSTANCE_ID)
        new.assignment = old.assignment
        self.members.add(new)
        self._hear(new)
        if self._leader == old.id:
            self._leader = new.id
        if self.state != State.STABLE or self.members.vote() != self.protocol:
            self._await_generation(new, done, f"{new.id!r} restarted")
            return
        joined = self._joined(new)
        if joined.members:
            # A leader that cannot be told to skip the assignment must not learn that it leads.
            can_skip = version >= _SKIP_SINCE
            joined = (
                joined._replace(skip_assignment=True)
                if can_skip
                else joined._replace(leader=old.id, members=())
            )
        assignments = {member.id: member.assignment for member in self.members.all()}
        self._store(
            self._stored(assignments), lambda error: done(Joined(error, "") if error else joined)
        )

    def _joined(self, member: Member) -> Joined:
        told = self.members.all() if member.id == self._leader else []
        return Joined(
            *(ErrorCode.NONE, member.id, self.generation, self.protocol_type, self.protocol),
            self._leader or "",
            tuple((m.id, m.instance_id, m.protocols[self.protocol or ""]) for m in told),
        )

    def _await_generation(self, member: Member, done: JoinDone, reason: str) -> None:
        if superseded := self._joining.get(member):
            superseded(Joined(ErrorCode.REBALANCE_IN_PROGRESS, member.id))
        self._joining[member] = done
        delay_ms = self._context.config.group_initial_delay_ms
        if self.state == State.EMPTY and delay_ms:
            self._gathering_until_ms = self._clock.monotonic_ms() + member.rebalance_timeout_ms
        self.rebalance(reason)
        if self._gathering_until_ms is not None:
            left_ms = self._gathering_until_ms - self._clock.monotonic_ms()
            self._set_phase_timer(min(delay_ms, left_ms), self._complete_join)

    # Rebalancing

    def rebalance(self, reason: str) -> None:
        if self.state != State.PREPARING:
            self._context.host.emit(GroupChanged(self.id, f"rebalancing, since {reason}"))
            if self.state == State.COMPLETING:
                for member in self.members.all():
                    member.assignment = b""
            self._enter(State.PREPARING)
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
        is_waiting = self.pending_members or self._gathering_until_ms is not None
        if (
            self.state == State.PREPARING
            and len(self._joining) == len(self.members)
            and not is_waiting
        ):
            self._complete_join()

    def _complete_join(self) -> None:
        self._gathering_until_ms = None
        for member in self.members.all():
            if member not in self._joining and member.instance_id is None:
                self._dismiss(member, ErrorCode.UNKNOWN_MEMBER_ID)
        if self.members and not self._joining:
            # Only absent static members are left. They return, or their sessions end.
            self._set_phase_timer(max(self._rebalance_timeout_ms(), 1000), self._complete_join)
            return
        self.generation += 1
        if not self.members:
            self.protocol = self._leader = None
            self._enter(State.EMPTY)
            self._set_phase_timer(0, None)
            self._store(self._stored({}), lambda error: None)
            return
        joining, self._joining = self._joining, {}
        if self.members.by_id.get(self._leader or "") not in joining:
            self._leader = next(iter(joining)).id
        self.protocol = self.members.vote()
        self._enter(State.COMPLETING)
        self._unsynced = dict.fromkeys(joining)
        self._set_phase_timer(self._rebalance_timeout_ms(), self._drop_unsynced)
        for member, done in joining.items():
            self._hear(member)
            done(self._joined(member))

    def _drop_unsynced(self) -> None:
        if late := list(self._unsynced):
            self._remove(late, "did not ask for its assignment")

    # Assignments

    def sync(
        self,
        member_id: str,
        instance_id: str | None,
        generation: int,
        protocol: tuple[str | None, str | None],
        assignments: Mapping[str, bytes],
        done: Callable[[Synced], None],
    ) -> None:
        """`protocol` is its type and its name, as far as the member tells them."""
        member = self.current(member_id, instance_id, generation)
        kind, name = protocol
        if kind not in (None, self.protocol_type) or name not in (None, self.protocol):
            raise ApiError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        self._unsynced.pop(member, None)
        if self.state == State.PREPARING:
            done(Synced(ErrorCode.REBALANCE_IN_PROGRESS))
        elif self.state == State.STABLE:
            done(self._synced(member))
        else:
            superseded, member.awaiting_sync = member.awaiting_sync, done
            if superseded:
                superseded(Synced(ErrorCode.REBALANCE_IN_PROGRESS))
            elif member.id == self._leader:
                stored = partial(self._assign, self.generation, assignments)
                self._store(self._stored(assignments), stored)

    def _assign(self, generation: int, assignments: Mapping[str, bytes], error: ErrorCode) -> None:
        if (self.state, self.generation) != (State.COMPLETING, generation):
            return
        if error:
            self._answer_syncs(error)
            self.rebalance(f"its assignment could not be stored ({error.name})")
            return
        for member in self.members.all():
            member.assignment = assignments.get(member.id, b"")
        self._enter(State.STABLE)
        what = f"generation {generation} is stable, with {len(self.members)} member(s)"
        self._context.host.emit(GroupChanged(self.id, what))
        self._answer_syncs(ErrorCode.NONE)

    def _synced(self, member: Member) -> Synced:
        return Synced(ErrorCode.NONE, self.protocol_type, self.protocol, member.assignment)

    def _answer_syncs(self, error: ErrorCode) -> None:
        for member in self.members.all():
            if done := member.awaiting_sync:
                member.awaiting_sync = None
                self._hear(member)
                done(Synced(error) if error else self._synced(member))

    # Sessions

    def current(self, member_id: str, instance_id: str | None, generation: int) -> Member:
        """The member, if it is of this generation. That counts as a sign of life."""
        member = self.members.find(member_id, instance_id)
        if generation != self.generation:
            raise ApiError(ErrorCode.ILLEGAL_GENERATION)
        self._hear(member)
        return member

    def must_join(self, member_id: str, instance_id: str | None, generation: int) -> bool:
        self.current(member_id, instance_id, generation)
        return self.state == State.PREPARING

    def check_transactional_committer(
        self,
        member_id: str,
        instance_id: str | None,
        generation: int,
        commits: Mapping[OffsetKey, Commit],
    ) -> None:
        # An old client, or one that is no member, cannot be checked.
        is_named = generation >= 0 or member_id or instance_id is not None
        if is_named and not (generation < 0 and self.state == State.EMPTY):
            self.current(member_id, instance_id, generation)

    def check_committer(
        self,
        member_id: str,
        instance_id: str | None,
        generation: int,
        commits: Mapping[OffsetKey, Commit],
    ) -> None:
        if generation < 0 and self.state == State.EMPTY:
            return  # A consumer with assigned partitions, or a reset.
        self.current(member_id, instance_id, generation)
        # It has the new generation but no assignment, so it may be about to lose the partition.
        if self.state == State.COMPLETING:
            raise ApiError(ErrorCode.REBALANCE_IN_PROGRESS)

    def leave(self, member_id: str, instance_id: str | None) -> None:
        if member_id in self.pending_members:
            self._break_promise(member_id)
            return
        if not member_id and instance_id in self.members.by_instance:
            member_id = self.members.by_instance[instance_id].id
        self._remove([self.members.find(member_id, instance_id)], "left")

    def _hear(self, member: Member) -> None:
        member.heard_ms = self._clock.monotonic_ms()
        if member.timer is None:
            self._watch(member, member.session_timeout_ms)

    def _watch(self, member: Member, delay_ms: int) -> None:
        member.timer = self._clock.call_later(
            max(delay_ms, 1), partial(self._check_session, member)
        )

    def _check_session(self, member: Member) -> None:
        left_ms = member.heard_ms + member.session_timeout_ms - self._clock.monotonic_ms()
        if member in self._joining or member.awaiting_sync:
            self._watch(member, max(member.session_timeout_ms, 1000))  # It waits for us.
        elif left_ms > 0:
            self._watch(member, left_ms)
        else:
            self._remove([member], "fell silent")

    def _remove(self, members: list[Member], what: str) -> None:
        for member in members:
            self._dismiss(member, ErrorCode.UNKNOWN_MEMBER_ID)
        self.rebalance(f"{members[0].id!r} {what}")

    def _dismiss(self, member: Member, error: ErrorCode) -> None:
        self.members.remove(member)
        self._unsynced.pop(member, None)
        if member.timer:
            member.timer.cancel()
        if joining := self._joining.pop(member, None):
            joining(Joined(error, member.id))
        if syncing := member.awaiting_sync:
            member.awaiting_sync = None
            syncing(Synced(error))
