"""A member of a KIP-848 group, and its reconciliation with the target assignment."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from floodmark.coordinator.group.records import StoredConsumer
from floodmark.host.interface import Timer
from floodmark.protocol.ids import TopicIdPartition

# A member sends these epochs to join, to leave, or (if static) to leave but keep its partitions.
JOIN_EPOCH, LEAVE_EPOCH, STATIC_LEAVE_EPOCH = 0, -1, -2

Owned = Collection[TopicIdPartition] | None  # A member reports these, or None if nothing changed.


@dataclass(slots=True, eq=False)
class ConsumerMember:
    id: str
    instance_id: str | None = None
    rack: str | None = None
    client_id: str = ""
    client_host: str = ""
    rebalance_timeout_ms: int = -1
    topics: list[str] = field(default_factory=list)
    pattern: str = ""
    assignor: str | None = None
    # Only a member that speaks the classic protocol sets the next two fields.
    protocols: dict[str, bytes] | None = None
    session_timeout_ms: int = -1

    epoch: int = JOIN_EPOCH
    previous_epoch: int = -1
    # Each partition maps to the member epoch in which it was assigned.
    assigned: dict[TopicIdPartition, int] = field(default_factory=dict)
    revoking: dict[TopicIdPartition, int] = field(default_factory=dict)
    principal: str = ""

    session_timer: Timer | None = None
    rebalance_timer: Timer | None = None  # The member must revoke or rejoin before this fires.
    committed: StoredConsumer | None = None  # The committed log is known to hold this state.

    def stored(self) -> StoredConsumer:
        protocols = self.protocols
        return StoredConsumer(
            *(self.instance_id, self.rack, self.client_id, self.client_host),
            *(self.rebalance_timeout_ms, self.topics, self.pattern, self.assignor),
            None if protocols is None else [StoredConsumer.Protocol(*p) for p in protocols.items()],
            *(self.session_timeout_ms, self.epoch, self.previous_epoch),
            _stored_topics(self.assigned),
            _stored_topics(self.revoking),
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
            epochs_by_partition(stored.assigned),
            epochs_by_partition(stored.revoking),
            stored.principal,
            committed=stored,
        )


def by_topic(partitions: Iterable[TopicIdPartition]) -> dict[bytes, list[int]]:
    found: dict[bytes, list[int]] = {}
    for topic, index in sorted(partitions):
        found.setdefault(topic, []).append(index)
    return found


def _stored_topics(epochs: Mapping[TopicIdPartition, int]) -> list[StoredConsumer.Topic]:
    return [
        StoredConsumer.Topic(topic, indexes, [epochs[topic, index] for index in indexes])
        for topic, indexes in by_topic(epochs).items()
    ]


def epochs_by_partition(topics: list[StoredConsumer.Topic]) -> dict[TopicIdPartition, int]:
    return {
        (t.id, i): epoch for t in topics for i, epoch in zip(t.partitions, t.epochs, strict=True)
    }


class PartitionOwners:
    """A partition goes to another member only after its owner has revoked it or has left."""

    def __init__(self) -> None:
        self._by_partition: dict[TopicIdPartition, ConsumerMember] = {}

    def is_free(self, partition: TopicIdPartition) -> bool:
        return partition not in self._by_partition

    def take(self, member: ConsumerMember, partitions: Iterable[TopicIdPartition]) -> None:
        self._by_partition |= dict.fromkeys(partitions, member)

    def release(self, member: ConsumerMember, partitions: Iterable[TopicIdPartition]) -> None:
        for each in partitions:
            if self._by_partition.get(each) is member:
                del self._by_partition[each]

    def reconcile(
        self, member: ConsumerMember, target: set[TopicIdPartition], epoch: int, owned: Owned
    ) -> None:
        """Move a member one step towards its target. It must revoke before it gains anything."""
        if _still_has(owned, member.revoking):
            return
        self.release(member, member.revoking)
        member.revoking = {p: since for p, since in member.assigned.items() if p not in target}
        member.assigned = {p: since for p, since in member.assigned.items() if p in target}
        if _still_has(owned, member.revoking):
            return  # The member keeps its epoch, so it can still commit for what it is revoking.
        self.release(member, member.revoking)
        member.revoking = {}
        if member.epoch != epoch:
            member.previous_epoch, member.epoch = member.epoch, epoch
        gained = sorted(filter(self.is_free, target))
        member.assigned |= dict.fromkeys(gained, epoch)
        self.take(member, gained)


def _still_has(owned: Owned, partitions: Collection[TopicIdPartition]) -> bool:
    return bool(partitions) and (owned is None or any(each in owned for each in partitions))
