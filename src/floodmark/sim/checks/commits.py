"""Holds consumer groups to the committed log of their offsets partition."""

from floodmark.groups.records import Commit, StoredGroup, decode
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol.records import read_records
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.guarantees import Guarantee
from floodmark.sim.checks.partition import PartitionTruth


def signature(generation: int, member_id: str) -> str:
    """The text of a commit, which tells in the log who made it."""
    return f"{generation} {member_id}"


class Commits:
    """For one group that commits unique offsets for one partition."""

    def __init__(self, checker: Checker, group: str) -> None:
        self._group = group
        self._checker = checker
        self._fork_epoch = -1
        self._read = 0
        self._stored: StoredGroup | None = None
        self._positions: dict[int, int] = {}  # In the log, by committed offset.
        self._acknowledged = -1  # The position of the last.

    @property
    def truth(self) -> PartitionTruth:
        return self._checker.only_partition(OFFSETS_TOPIC)

    def catch_up(self) -> None:
        truth = self.truth
        if truth.fork_epoch != self._fork_epoch:
            self._fork_epoch, self._read, self._stored = truth.fork_epoch, 0, None
            self._positions, self._acknowledged = {}, -1
        for batch in truth.committed[self._read :]:
            for record in () if batch.header.is_control else read_records(batch.data):
                key, value = decode(record.key or b"", record.value)
                if key.group != self._group:
                    continue
                if isinstance(value, Commit):
                    self._check_author(value)
                    self._positions[value.offset] = record.offset
                elif isinstance(value, StoredGroup):
                    self._stored = value
        self._read = len(truth.committed)

    def _check_author(self, commit: Commit) -> None:
        generation, member_id = commit.metadata.split()
        # After a loss, a generation can be issued again.
        if (stored := self._stored) is None or self._fork_epoch >= 0:
            return
        is_member = any(member.id == member_id for member in stored.members)
        if int(generation) < stored.generation or (
            int(generation) == stored.generation and not is_member
        ):
            self.truth.broke(
                Guarantee.GROUPS,
                f"{member_id} committed for generation {generation} in {stored.generation}",
            )

    def acknowledged(self, offset: int) -> None:
        self.catch_up()
        if offset in self._positions:
            self._acknowledged = max(self._acknowledged, self._positions[offset])
        elif self._fork_epoch < 0:
            self.truth.broke(
                Guarantee.GROUPS, f"the commit of {offset} is not in the committed log"
            )

    def before_fetch(self) -> tuple[int, int]:
        self.catch_up()
        return self.truth.stored.leader_epoch, self._acknowledged

    def fetched(self, broker: int, offset: int, before: tuple[int, int]) -> None:
        self.catch_up()
        epoch, acknowledged = before
        # A deposed coordinator may not know of later commits.
        if (self.truth.stored.leader, self.truth.stored.leader_epoch) != (broker, epoch):
            return
        if self._positions.get(offset, -1) < acknowledged or offset not in (-1, *self._positions):
            self.truth.broke(Guarantee.GROUPS, f"the group's offset was read as {offset}")
