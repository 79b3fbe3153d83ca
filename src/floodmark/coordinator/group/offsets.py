"""A group's committed offsets, and when they may go."""

from collections import Counter
from dataclasses import dataclass, field

from floodmark.coordinator.group.classic_group import ClassicGroup, State
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.records import Commit, Key, OffsetKey
from floodmark.coordinator.group.targets import subscriptions
from floodmark.metadata.image import Image
from floodmark.protocol.consumer import PROTOCOL_TYPE, read_subscription


@dataclass(slots=True)
class Entry:
    group: ClassicGroup | ConsumerGroup
    offsets: dict[OffsetKey, Commit] = field(default_factory=dict)
    unsettled: Counter[Key] = field(default_factory=Counter)  # In the log, but not committed yet.
    held: dict[OffsetKey, dict[int, Commit]] = field(default_factory=dict)  # By producer, in order.
    records: dict[Key, None] = field(default_factory=dict)  # Of the group itself, in the log.

    @property
    def known_keys(self) -> list[Key]:
        return list({**self.records, **self.unsettled})

    def note_record(self, key: Key, *, is_there: bool) -> None:
        if is_there:
            self.records[key] = None
        else:
            self.records.pop(key, None)

    def commit(self, key: OffsetKey, commit: Commit | None) -> None:
        self.held.pop(key, None)  # They lie earlier in the log, so they must never replace it.
        if commit:
            self.offsets[key] = commit
        else:
            self.offsets.pop(key, None)

    def hold(self, key: OffsetKey, producer_id: int, commit: Commit) -> None:
        held = self.held.setdefault(key, {})
        held.pop(producer_id, None)
        held[producer_id] = commit

    def decide(self, key: OffsetKey, producer_id: int, *, commit: bool) -> None:
        held = self.held.get(key, {})
        if commit and producer_id in held:
            self.offsets[key] = held[producer_id]
            for earlier in list(held)[: list(held).index(producer_id)]:
                del held[earlier]
        held.pop(producer_id, None)
        if not held:
            self.held.pop(key, None)

    @property
    def is_unused(self) -> bool:
        group = self.group
        if self.offsets or self.unsettled or self.held or group.members:
            return False
        return isinstance(group, ConsumerGroup) or (
            group.state == State.EMPTY and not group.pending_members
        )


def is_of_live_topic(image: Image, key: OffsetKey, commit: Commit) -> bool:
    """A topic that is made again under the same name starts without offsets."""
    topic = image.topics_by_name.get(key.topic)
    return topic is not None and topic.id == commit.topic_id


def topics_in_use(group: ClassicGroup | ConsumerGroup, image: Image) -> frozenset[str] | None:
    """None if the members do not say, and any topic may be."""
    if group.state == State.EMPTY:
        return frozenset()
    if isinstance(group, ConsumerGroup):
        return frozenset(subscriptions(group.members.values(), image, group.may_see))
    if group.protocol_type != PROTOCOL_TYPE:
        return None
    topics: set[str] = set()
    for member in group.members.all():
        subscribed = read_subscription(next(iter(member.protocols.values())))
        if subscribed is None:
            return None
        topics.update(subscribed.topics)
    return frozenset(topics)


def expired(entry: Entry, image: Image, *, wall_ms: int, retention_ms: int) -> list[OffsetKey]:
    group, state, in_use = entry.group, entry.group.state, topics_in_use(entry.group, image)

    def has_expired(key: OffsetKey, commit: Commit) -> bool:
        if not is_of_live_topic(image, key, commit):
            return True
        if in_use is None or key.topic in in_use or state not in (State.EMPTY, State.STABLE):
            return False
        if commit.expires_ms >= 0:
            return wall_ms >= commit.expires_ms
        emptied_ms = group.since_ms if state == State.EMPTY else -1
        return wall_ms - max(commit.time_ms, emptied_ms) >= retention_ms

    # A deletion behind a newer commit would delete that one.
    settled = (
        each
        for each in entry.offsets.items()
        if each[0] not in entry.unsettled and each[0] not in entry.held
    )
    return [key for key, commit in settled if has_expired(key, commit)]
