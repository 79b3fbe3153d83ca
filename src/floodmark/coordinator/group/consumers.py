"""A member of a group that the broker assigns for, and its steps towards its target. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from floodmark.coordinator.group.records import StoredConsumer
from floodmark.host.interface import Timer
from floodmark.protocol.ids import TopicIdPartition

JOINING, LEAVING, AWAY = 0, -1, -2  # As epochs. A static member that is away keeps its partitions.


@dataclass(slots=True, eq=False)
class Consumer:
    id: str
    instance_id: str | None = None
    rack: str | None = None
    client_id: str = ""
    client_host: str = ""
    rebalance_timeout_ms: int = -1
    topics: list[str] = field(default_factory=list)
    pattern: str = ""
    assignor: str | None = None
    # Only for a member that speaks the classic protocol.
    protocols: dict[str, bytes] | None = None
    session_timeout_ms: int = -1

    epoch: int = JOINING
    previous_epoch: int = -1
    # Each with the member epoch in which it was given.
    assigned: dict[TopicIdPartition, int] = field(default_factory=dict)
    revoking: dict[TopicIdPartition, int] = field(default_factory=dict)
    principal: str = ""

    session: Timer | None = None
    deadline: Timer | None = None  # For giving up partitions.
    confirmed: StoredConsumer | None = None  # What the committed log is known to say of it.

    def stored(self) -> StoredConsumer:
        protocols = self.protocols
        return StoredConsumer(
            *(self.instance_id, self.rack, self.client_id, self.client_host),
            *(self.rebalance_timeout_ms, self.topics, self.pattern, self.assignor),
            None if protocols is None else [StoredConsumer.Protocol(*p) for p in protocols.items()],
            *(self.session_timeout_ms, self.epoch, self.previous_epoch),
            _packed(self.assigned),
            _packed(self.revoking),
            self.principal,
        )

    @classmethod
    def restored(cls, id: str, stored: StoredConsumer) -> Self:
        protocols = stored.protocols
        return cls(
            *(id, stored.instance_id, stored.rack, stored.client_id, stored.client_host),
            *(stored.rebalance_timeout_ms, stored.topics, stored.pattern, stored.assignor),
            None if protocols is None else {each.name: each.metadata for each in protocols},
            *(stored.session_timeout_ms, stored.epoch, stored.previous_epoch),
            unpacked(stored.assigned),
            unpacked(stored.revoking),
            stored.principal,
            confirmed=stored,
        )


def by_topic(partitions: Iterable[TopicIdPartition]) -> dict[bytes, list[int]]:
    found: dict[bytes, list[int]] = {}
    for topic, index in sorted(partitions):
        found.setdefault(topic, []).append(index)
    return found


def _packed(epochs: Mapping[TopicIdPartition, int]) -> list[StoredConsumer.Topic]:
    return [
        StoredConsumer.Topic(topic, indexes, [epochs[topic, index] for index in indexes])
        for topic, indexes in by_topic(epochs).items()
    ]


def unpacked(topics: list[StoredConsumer.Topic]) -> dict[TopicIdPartition, int]:
    return {
        (t.id, i): epoch for t in topics for i, epoch in zip(t.partitions, t.epochs, strict=True)
    }


class Owners:
    """A partition goes to another member only after its owner has let go of it, or is gone."""

    def __init__(self) -> None:
        self._by_partition: dict[TopicIdPartition, Consumer] = {}

    def is_free(self, partition: TopicIdPartition) -> bool:
        return partition not in self._by_partition

    def take(self, member: Consumer, partitions: Iterable[TopicIdPartition]) -> None:
        self._by_partition |= dict.fromkeys(partitions, member)

    def release(self, member: Consumer, partitions: Iterable[TopicIdPartition]) -> None:
        for each in partitions:
            if self._by_partition.get(each) is member:
                del self._by_partition[each]

    def reconcile(
        self,
        member: Consumer,
        target: set[TopicIdPartition],
        epoch: int,
        owned: Collection[TopicIdPartition] | None,
    ) -> None:
        """One step. `owned` is what the member says it has; None if that has not changed."""
        if _still_has(owned, member.revoking):
            return
        self.release(member, member.revoking)
        member.revoking = {p: since for p, since in member.assigned.items() if p not in target}
        member.assigned = {p: since for p, since in member.assigned.items() if p in target}
        if _still_has(owned, member.revoking):
            return  # It stays in its epoch, in which it may still commit for them.
        self.release(member, member.revoking)
        member.revoking = {}
        if member.epoch != epoch:
            member.previous_epoch, member.epoch = member.epoch, epoch
        gained = sorted(filter(self.is_free, target))
        member.assigned |= dict.fromkeys(gained, epoch)
        self.take(member, gained)


def _still_has(
    owned: Collection[TopicIdPartition] | None, partitions: Collection[TopicIdPartition]
) -> bool:
    return bool(partitions) and (owned is None or any(each in owned for each in partitions))
