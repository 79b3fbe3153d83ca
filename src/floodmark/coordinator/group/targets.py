"""The subscriptions of a KIP-848 group's members are the input to its assignor."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import lru_cache

from floodmark.coordinator.group.assignors import ASSIGNORS, GroupSpec, Target
from floodmark.coordinator.group.consumer_member import ConsumerMember
from floodmark.metadata.image import Image
from floodmark.protocol.patterns import whole_match

MayDescribe = Callable[[ConsumerMember, str], bool]

_matcher = lru_cache(256)(whole_match)


def preferred_assignor(members: Collection[ConsumerMember]) -> str:
    votes = Counter(member.assignor for member in members if member.assignor)
    return votes.most_common(1)[0][0] if votes else next(iter(ASSIGNORS))


def subscriptions(
    members: Collection[ConsumerMember], image: Image, may_describe: MayDescribe
) -> dict[str, list[str]]:
    """Map each topic name to its subscribers. A topic that is named need not exist."""
    patterns = dict.fromkeys(member.pattern for member in members if member.pattern)
    matches = {each: list(filter(_matcher(each), image.topics_by_name)) for each in patterns}
    found: dict[str, list[str]] = {}
    # Static members sort by instance id, so that a restart under a new id keeps the order.
    for member in sorted(members, key=lambda m: (m.instance_id is None, m.instance_id or m.id)):
        matched = (name for name in matches.get(member.pattern, ()) if may_describe(member, name))
        for name in dict.fromkeys([*member.topics, *matched]):
            found.setdefault(name, []).append(member.id)
    return found


def group_spec(
    members: Collection[ConsumerMember], image: Image, may_describe: MayDescribe, previous: Target
) -> GroupSpec:
    named = sorted(subscriptions(members, image, may_describe).items())
    topics = [(topic, ids) for name, ids in named if (topic := image.topics_by_name.get(name))]
    return GroupSpec(
        {topic.id: ids for topic, ids in topics},
        {topic.id: len(topic.partitions) for topic, _ in topics},
        {member.id: previous.get(member.id, set()) for member in members},
    )
