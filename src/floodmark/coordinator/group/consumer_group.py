"""One group's membership by the consumer protocol, in which the broker assigns.

Any change of members, subscriptions or topics raises the group's epoch and gives a new target. Each
member then moves towards it by its own heartbeats, and nobody else has to stop. What a member is
told has been committed first. The target is not stored: a new coordinator works it out again.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from floodmark.coordinator.group.assignors import ASSIGNORS, Target
from floodmark.coordinator.group.classic_group import State
from floodmark.coordinator.group.consumers import AWAY, JOINING, Consumer, Owners
from floodmark.coordinator.group.records import (
    Change,
    Commit,
    ConsumerGroupKey,
    ConsumerKey,
    OffsetKey,
    StoredConsumerGroup,
)
from floodmark.coordinator.group.targets import preferred_assignor, wishes_of
from floodmark.coordinator.runtime import Done
from floodmark.events import GroupChanged
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.consumer import PROTOCOL_TYPE
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import TopicIdPartition
from floodmark.replication.context import Context
from floodmark.security.authorizer import Identity

FIRST_EPOCH = 1


class HeartbeatResult(NamedTuple):
    """What a member is told."""

    error: ErrorCode
    epoch: int = 0
    partitions: list[TopicIdPartition] | None = None  # None if it knows them.


class ConsumerGroup:
    type = "consumer"
    protocol_type = PROTOCOL_TYPE

    def __init__(
        self,
        context: Context,
        id: str,
        write: Callable[[list[Change], Done], bool],
        check_protocol: Callable[[], None],
    ) -> None:
        """`write` says whether the changes were appended. `check_protocol` is for when the last
        member of this protocol may have gone."""
        self.id = id
        self.epoch = self.assignment_epoch = FIRST_EPOCH
        self.since_ms = context.host.clock.wall_ms()  # Of the last departure.
        self.members: dict[str, Consumer] = {}
        self.by_instance: dict[str, Consumer] = {}
        self.owners = Owners()
        self.target: Target = {}
        self._context = context
        self._clock = context.host.clock
        self._write = write
        self.check_protocol = check_protocol
        # How many partitions and readers each topic has.
        self._sizes: Mapping[bytes, tuple[int, int]] | None = None
        self._position = -1  # Of the image that they were last compared with.
        self._unwritten: dict[str, None] = {}
        self._written_epoch = -1

    @property
    def state(self) -> State:
        if not self.members:
            return State.EMPTY
        if self.epoch > self.assignment_epoch:
            return State.ASSIGNING
        is_done = all(self.can_complete_reassignment(member) for member in self.members.values())
        return State.STABLE if is_done else State.RECONCILING

    def can_complete_reassignment(self, member: Consumer) -> bool:
        is_current = member.epoch == self.assignment_epoch and not member.revoking
        return is_current and member.assigned.keys() == self.target.get(member.id, set())

    # Storage

    def restore(self, epoch: int, members: Iterable[Consumer], *, is_written: bool) -> None:
        for member in members:
            self._enter(member)
            self.hear(member)
            self.watch_revocation(member)
            if not is_written:
                self._unwritten[member.id] = None
        self.epoch = self.assignment_epoch = max([epoch, *(m.epoch for m in self.members.values())])
        self._written_epoch = self.epoch if is_written else -1

    def drop_records(self, member_ids: Iterable[str]) -> None:
        """Left by a change of protocol that a coordinator did not finish."""
        self._unwritten |= dict.fromkeys(id for id in member_ids if id not in self.members)

    def save(self, member: Consumer | None, done: Done) -> None:
        """Calls `done` once the log has committed the member as it is now, and all before that."""
        stored = member.stored() if member else None
        if member and stored == member.confirmed and not self._unwritten:
            done(ErrorCode.NONE)
            return
        if member:
            member.confirmed = None
            self._unwritten[member.id] = None
        # Departures first, or a prefix of these could give one partition two owners.
        ids = sorted(self._unwritten, key=self.members.__contains__)
        changes: list[Change] = [
            (ConsumerKey(self.id, id), self.members[id].stored() if id in self.members else None)
            for id in ids
        ]
        if self._written_epoch != self.epoch:
            changes.append(
                (ConsumerGroupKey(self.id), StoredConsumerGroup(self.epoch, self.since_ms))
            )

        def committed(error: ErrorCode) -> None:
            if member and not error and member.stored() == stored:
                member.confirmed = stored
            done(error)

        if self._write(changes, committed):
            self._unwritten, self._written_epoch = {}, self.epoch

    def close(self) -> None:
        for member in self.members.values():
            _stop_timers(member)

    # Members

    def find(self, member_id: str, instance_id: str | None) -> Consumer:
        member = (
            self.members.get(member_id)
            if instance_id is None
            else self.by_instance.get(instance_id)
        )
        if member is None:
            raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID, "The group has no such member.")
        if member.id != member_id:
            raise ApiError(ErrorCode.FENCED_INSTANCE_ID, "Another member has this instance id.")
        return member

    def admit(self, member_id: str, instance_id: str | None) -> Consumer:
        """A static member takes the place, and the partitions, of the last with its instance id."""
        known = self.members.get(member_id)
        if known and known.instance_id == instance_id:
            return known
        old = None if instance_id is None else self.by_instance.get(instance_id)
        if not (old or known) and len(self.members) >= self._context.config.group_max_size:
            raise ApiError(ErrorCode.GROUP_MAX_SIZE_REACHED, "Raise group.max.size.")
        if known:
            self._remove(known, "joined again under another instance id")
        member = Consumer(member_id, instance_id)
        if old is None:
            self._raise_epoch(f"{member_id!r} joined")
            self._enter(member)
            return member
        target = self.target.get(old.id, set())
        self._take_out(old)
        member.topics, member.pattern, member.assignor = old.topics, old.pattern, old.assignor
        member.assigned = dict.fromkeys(old.assigned, JOINING)
        self._enter(member)
        self.target[member.id] = target
        return member

    def _enter(self, member: Consumer) -> None:
        self.members[member.id] = member
        if member.instance_id is not None:
            self.by_instance[member.instance_id] = member
        self.owners.take(member, filter(self.owners.is_free, member.revoking))
        self.owners.take(member, member.assigned)
        self.target[member.id] = set(member.assigned)

    def _take_out(self, member: Consumer) -> None:
        del self.members[member.id]
        self.by_instance.pop(member.instance_id or "", None)
        self.target.pop(member.id, None)
        self.owners.release(member, [*member.assigned, *member.revoking])
        self._unwritten[member.id] = None
        _stop_timers(member)

    def _remove(self, member: Consumer, why: str) -> None:
        self._take_out(member)
        self.since_ms = self._clock.wall_ms()
        self._raise_epoch(f"{member.id!r} {why}")

    def dismiss(self, member: Consumer, why: str, done: Done = lambda error: None) -> None:
        self._remove(member, why)
        self.save(None, done)
        self.check_protocol()

    def step_away(self, member: Consumer, done: Done) -> None:
        self.owners.release(member, member.revoking)
        member.epoch, member.revoking = AWAY, {}
        self.watch_revocation(member)
        self.save(member, done)

    def subscribe(
        self, member: Consumer, topics: list[str], pattern: str, assignor: str | None
    ) -> None:
        wanted = sorted(set(topics)), pattern, assignor
        if wanted != (member.topics, member.pattern, member.assignor):
            member.topics, member.pattern, member.assignor = wanted
            if self.epoch == self.assignment_epoch:
                self._raise_epoch(f"{member.id!r} changed its subscription")

    # Epochs and targets

    def _raise_epoch(self, reason: str) -> None:
        self.epoch += 1
        self._context.host.emit(GroupChanged(self.id, f"epoch {self.epoch}, since {reason}"))

    def may_see(self, member: Consumer, topic: str) -> bool:
        who = Identity(member.principal, member.client_host.removeprefix("/"))
        return self._context.authorizer.allows(who, Operation.DESCRIBE, Kind.TOPIC, topic)

    def refresh_target(self) -> None:
        image, members = self._context.metadata_log.image, self.members.values()
        is_due = self.epoch > self.assignment_epoch
        if not is_due and self._position == image.position:
            return
        wishes = wishes_of(members, image, self.may_see, self.target)
        self._position = image.position
        sizes = {id: (size, len(wishes.subscribers[id])) for id, size in wishes.sizes.items()}
        if is_due or sizes != self._sizes:
            target = ASSIGNORS[preferred_assignor(members)](wishes)
            if not is_due and (self._sizes is not None or target != self.target):
                self._raise_epoch("its topics or its coordinator changed")
            self.target, self._sizes, self.assignment_epoch = target, sizes, self.epoch

    def advance(self, member: Consumer, owned: Collection[TopicIdPartition] | None) -> None:
        self.refresh_target()
        was_revoking = member.revoking
        self.owners.reconcile(member, self.target[member.id], self.assignment_epoch, owned)
        self.hear(member)
        if member.revoking is not was_revoking:
            self.watch_revocation(member)

    def heartbeat(
        self,
        member: Consumer,
        epoch: int,
        owned: Collection[TopicIdPartition] | None,
        *,
        wants_all: bool,
        done: Callable[[HeartbeatResult], None],
    ) -> None:
        """After `check_epoch`."""
        # Unless all before was committed, the member may have missed a reply.
        is_informed = member.confirmed and epoch == member.epoch and not wants_all
        known = set(member.assigned) if is_informed else None
        self.advance(member, owned)
        if JOINING < epoch < member.epoch:
            member.previous_epoch = epoch
        has_news = member.assigned.keys() != known
        standing = HeartbeatResult(
            ErrorCode.NONE, member.epoch, list(member.assigned) if has_news else None
        )
        self.save(member, lambda error: done(HeartbeatResult(error) if error else standing))

    # Timers

    def hear(self, member: Consumer) -> None:
        if member.session:
            member.session.cancel()
        is_classic = member.protocols is not None
        limit_ms = (
            member.session_timeout_ms if is_classic else self._context.config.consumer_session_ms
        )
        member.session = self._clock.call_later(
            limit_ms, partial(self.dismiss, member, "fell silent")
        )

    def watch_revocation(self, member: Consumer) -> None:
        if member.deadline:
            member.deadline.cancel()
            member.deadline = None
        if member.revoking:
            self.set_deadline(member)

    def set_deadline(self, member: Consumer) -> None:
        late = partial(self.dismiss, member, "did not follow its assignment in time")
        member.deadline = member.deadline or self._clock.call_later(
            member.rebalance_timeout_ms, late
        )

    # Offsets

    def check_reader(self, member_id: str | None, epoch: int) -> None:
        is_named = member_id is not None or epoch >= 0
        if is_named and self.find(member_id or "", None).epoch != epoch:
            raise ApiError(ErrorCode.STALE_MEMBER_EPOCH)

    def check_committer(
        self,
        member_id: str,
        instance_id: str | None,
        epoch: int,
        commits: Mapping[OffsetKey, Commit],
    ) -> None:
        if epoch < 0 and not self.members:
            return
        member = self.find(member_id, None)
        # Its epoch also rises when only others are affected. That takes none of its partitions.
        held = member.assigned | member.revoking
        given_in = (
            held.get((commit.topic_id, key.partition), epoch + 1) for key, commit in commits.items()
        )
        if epoch != member.epoch and not (
            JOINING < epoch < member.epoch and max(given_in, default=0) <= epoch
        ):
            is_classic = member.protocols is not None
            raise ApiError(
                ErrorCode.ILLEGAL_GENERATION if is_classic else ErrorCode.STALE_MEMBER_EPOCH
            )

    def check_transactional_committer(
        self,
        member_id: str,
        instance_id: str | None,
        epoch: int,
        commits: Mapping[OffsetKey, Commit],
    ) -> None:
        if epoch < 0 and not member_id and instance_id is None:
            return  # An old client, or one that is no member, cannot be checked.
        try:
            self.check_committer(member_id, instance_id, epoch, commits)
        except ApiError as error:
            is_stale = error.code == ErrorCode.STALE_MEMBER_EPOCH
            raise ApiError(ErrorCode.ILLEGAL_GENERATION if is_stale else error.code) from None


def check_epoch(member: Consumer, epoch: int, owned: Collection[TopicIdPartition] | None) -> None:
    """The epoch before is fine too, if only the reply that ended it can have been lost."""
    missed_reply = epoch == member.previous_epoch and owned is not None and member.epoch > epoch
    if epoch != member.epoch and not (
        missed_reply and all(p in member.assigned for p in owned or ())
    ):
        raise ApiError(
            ErrorCode.FENCED_MEMBER_EPOCH,
            f"The member's epoch is {member.epoch}, not {epoch}. Drop all partitions and rejoin.",
        )


def _stop_timers(member: Consumer) -> None:
    for timer in filter(None, (member.session, member.deadline)):
        timer.cancel()
