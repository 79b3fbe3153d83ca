"""Check that no partition has two owners, in the committed log or in the members' own view."""

from typing import NamedTuple

from floodmark.coordinator.group import records
from floodmark.coordinator.group.consumer_member import epochs_by_partition
from floodmark.protocol.consumer import assigned_partitions
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.copies import Batch, records_of
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.checks.verdicts import Excuse, Guarantee
from floodmark.sim.group_members import SimMember


class _StoredMember(NamedTuple):
    epoch: int
    is_classic: bool
    assigned: list[int]


def _members_in(key: records.Key, value: records.Value) -> dict[str, _StoredMember]:
    if isinstance(value, records.StoredGroup):
        given = {m.id: [i for _, i in assigned_partitions(m.assignment)] for m in value.members}
        return {id: _StoredMember(value.generation, True, each) for id, each in given.items()}
    if isinstance(key, records.ConsumerKey) and isinstance(value, records.StoredConsumer):
        assigned = [index for _, index in epochs_by_partition(value.assigned)]
        return {key.member: _StoredMember(value.epoch, value.protocols is not None, assigned)}
    return {}


def lost_assignment(log: PartitionModel, member_id: str, partition: int) -> bool:
    """True if a loss took a record that gave this partition to this member."""
    for _, record in log.losses.records():
        stored = _members_in(*records.decode(record.key or b"", record.value)).get(member_id)
        if stored and partition in stored.assigned:
            return True
    return False


class OwnershipChecker:
    """This checks one group, which divides the partitions of one topic."""

    def __init__(self, checker: Checker, group: str) -> None:
        self._checker = checker
        self._group = group
        self._views: dict[SimMember, None] = {}
        self._lossy_epoch = -1
        self._read = 0
        self._members: dict[records.Key, dict[str, _StoredMember]] = {}
        self._batches: dict[records.Key, Batch] = {}  # Each key has its last batch.

    def note(self, member: SimMember) -> None:
        """Check a member's partitions. Call this whenever its coordinator has answered it."""
        log = self._checker.offsets_log
        self._read_log(log)
        self._views = {each: None for each in (*self._views, member) if each.owned}
        for partition in member.owned:
            log.checking(Guarantee.GROUPS)
            for other in self._views:
                if other is not member and partition in other.owned:
                    log.broke(
                        Guarantee.GROUPS,
                        f"{member.id} and {other.id} both take partition {partition} for their own",
                        self._excuse(other, partition) or self._excuse(member, partition),
                    )

    def _excuse(self, member: SimMember, partition: int) -> Excuse | None:
        stored = self._current_members().get(member.id)
        if stored is None:
            return Excuse.EXPELLED_MEMBER
        if member.instance_id and stored.is_classic and stored.epoch > member.epoch:
            return Excuse.ABSENT_STATIC_MEMBER
        if partition not in stored.assigned and member.may_have_disowned(partition):
            return Excuse.LATE_REQUEST
        if lost_assignment(self._checker.offsets_log, member.id, partition):
            return Excuse.LOST_ASSIGNMENT
        return self._compaction_excuse(member.id)

    def _compaction_excuse(self, member_id: str) -> Excuse | None:
        """A coordinator does not know a member if its log lacks the member's or group's record."""
        group = self._group
        keys: list[records.Key] = [records.GroupKey(group), records.ConsumerGroupKey(group)]
        for key in (*keys, records.ConsumerKey(group, member_id)):
            batch = self._batches.get(key)
            if batch and self._checker.offsets_log.losses.displaced_key(batch, records.encode(key)):
                return Excuse.COMPACTED_FOR_LOST_RECORD
        return None

    def _current_members(self) -> dict[str, _StoredMember]:
        """A classic group's record does not count while the log has a consumer group's record."""
        is_consumer_group = records.ConsumerGroupKey(self._group) in self._members
        return {
            id: member
            for key, members in self._members.items()
            if isinstance(key, records.ConsumerKey) == is_consumer_group
            for id, member in members.items()
        }

    def _read_log(self, log: PartitionModel) -> None:
        if log.lossy_epoch != self._lossy_epoch:
            self._lossy_epoch, self._read, self._members, self._batches = log.lossy_epoch, 0, {}, {}
        for batch in log.committed[self._read :]:
            if not batch.header.is_transactional:
                self._apply(batch)
                self._check_stored_owners(log, batch)
        self._read = len(log.committed)

    def _apply(self, batch: Batch) -> None:
        for record in records_of(batch.data):
            key, value = records.decode(record.key or b"", record.value)
            if key.group == self._group and not isinstance(key, records.OffsetKey):
                self._batches[key], self._members[key] = batch, _members_in(key, value)
                if value is None:
                    del self._members[key]

    def _check_stored_owners(self, log: PartitionModel, batch: Batch) -> None:
        members, owners = self._current_members(), dict[int, str]()
        if len({each.is_classic for each in members.values()}) > 1:
            self._checker.trace.count("both protocols in one group")
        log.checking(Guarantee.GROUPS)
        for id, member in members.items():
            for partition in member.assigned:
                if (other := owners.setdefault(partition, id)) != id:
                    detail = f"after {batch}, {id} and {other} both own partition {partition}"
                    excuse = self._compaction_excuse(id) or self._compaction_excuse(other)
                    log.broke(Guarantee.GROUPS, detail, excuse)
