"""A group's committed offsets, and when they may go."""

from collections import Counter
from dataclasses import dataclass, field

from floodmark.groups.group import Group, State
from floodmark.groups.records import Commit, Key, OffsetKey
from floodmark.metadata.image import Image
from floodmark.protocol.consumer import PROTOCOL_TYPE, subscribed_topics


@dataclass(slots=True)
class Entry:
    group: Group
    offsets: dict[OffsetKey, Commit] = field(default_factory=dict)
    unsettled: Counter[Key] = field(default_factory=Counter)  # In the log, but not committed yet.
    is_stored: bool = False  # The log holds a record of the group itself.

    @property
    def is_unused(self) -> bool:
        group = self.group
        return group.state == State.EMPTY and not (self.offsets or self.unsettled or group.promised)


def is_of_live_topic(image: Image, key: OffsetKey, commit: Commit) -> bool:
    """A topic that is made again under the same name starts without offsets."""
    topic = image.topics_by_name.get(key.topic)
    return topic is not None and topic.id == commit.topic_id


def topics_in_use(group: Group) -> frozenset[str] | None:
    """None if the members do not say, and any topic may be."""
    if group.state == State.EMPTY:
        return frozenset()
    if group.protocol_type != PROTOCOL_TYPE:
        return None
    topics: set[str] = set()
    for member in group.members.all():
        subscribed = subscribed_topics(next(iter(member.protocols.values())))
        if subscribed is None:
            return None
        topics.update(subscribed)
    return frozenset(topics)


def expired(entry: Entry, image: Image, *, wall_ms: int, retention_ms: int) -> list[OffsetKey]:
    group, in_use = entry.group, topics_in_use(entry.group)

    def has_expired(key: OffsetKey, commit: Commit) -> bool:
        if not is_of_live_topic(image, key, commit):
            return True
        if in_use is None or key.topic in in_use or group.state not in (State.EMPTY, State.STABLE):
            return False
        if commit.expires_ms >= 0:
            return wall_ms >= commit.expires_ms
        emptied_ms = group.since_ms if group.state == State.EMPTY else -1
        return wall_ms - max(commit.time_ms, emptied_ms) >= retention_ms

    # A deletion behind a newer commit would delete that one.
    settled = (each for each in entry.offsets.items() if each[0] not in entry.unsettled)
    return [key for key, commit in settled if has_expired(key, commit)]
