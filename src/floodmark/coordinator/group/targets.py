"""What a group's members subscribe to, and the assignment that they are heading for."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache

from floodmark.coordinator.group.assignors import ASSIGNORS, GroupSpec, Target
from floodmark.coordinator.group.consumers import Consumer
from floodmark.metadata.image import Image
from floodmark.protocol.patterns import whole_match

MaySee = Callable[[Consumer, str], bool]

_matcher = lru_cache(256)(whole_match)


def preferred_assignor(members: Collection[Consumer]) -> str:
    votes = Counter(member.assignor for member in members if member.assignor)
    return votes.most_common(1)[0][0] if votes else next(iter(ASSIGNORS))


def subscriptions(
    members: Collection[Consumer], image: Image, may_see: MaySee
) -> dict[str, list[str]]:
    """The members of each topic that they name or match, whether it exists or not."""
    patterns = dict.fromkeys(member.pattern for member in members if member.pattern)
    matches = {each: list(filter(_matcher(each), image.topics_by_name)) for each in patterns}
    found: dict[str, list[str]] = {}
    # Static members first, so that one keeps its place when it restarts under a new id.
    for member in sorted(members, key=lambda m: (m.instance_id is None, m.instance_id or m.id)):
        matched = (name for name in matches.get(member.pattern, ()) if may_see(member, name))
        for name in dict.fromkeys([*member.topics, *matched]):
            found.setdefault(name, []).append(member.id)
    return found


def wishes_of(
    members: Collection[Consumer], image: Image, may_see: MaySee, previous: Target
) -> GroupSpec:
    named = sorted(subscriptions(members, image, may_see).items())
    topics = [(topic, ids) for name, ids in named if (topic := image.topics_by_name.get(name))]
    return GroupSpec(
        {topic.id: ids for topic, ids in topics},
        {topic.id: len(topic.partitions) for topic, _ in topics},
        {member.id: previous.get(member.id, set()) for member in members},
    )
