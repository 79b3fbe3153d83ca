"""Which member should have which partition. Pure, and the same for the same input."""

from collections.abc import Callable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from floodmark.protocol.ids import TopicIdPartition

Target = dict[str, set[TopicIdPartition]]


class GroupSpec(NamedTuple):
    subscribers: Mapping[bytes, Sequence[str]]  # Of each topic, in an order that restarts keep.
    sizes: Mapping[bytes, int]
    previous: Mapping[str, set[TopicIdPartition]]  # Has every member.


def by_range(wishes: GroupSpec) -> Target:
    """Topics of equal size are split alike, so that one member gets the same number of each."""
    target: Target = {member: set() for member in wishes.previous}
    for topic, members in wishes.subscribers.items():
        share, extra = divmod(wishes.sizes[topic], len(members))
        for rank, member in enumerate(members):
            first = rank * share + min(rank, extra)
            target[member].update((topic, i) for i in range(first, first + share + (rank < extra)))
    return target


def uniformly(wishes: GroupSpec) -> Target:
    """As even as the subscriptions allow, moving few partitions."""
    target: Target = {member: set() for member in wishes.previous}
    owners = {each: member for member, held in wishes.previous.items() for each in held}
    pools: dict[tuple[str, ...], list[TopicIdPartition]] = {}  # By who may have them.
    for topic, members in wishes.subscribers.items():
        pools.setdefault(tuple(members), []).extend((topic, i) for i in range(wishes.sizes[topic]))
    held = {members: {member: list[TopicIdPartition]() for member in members} for members in pools}
    free: dict[tuple[str, ...], list[TopicIdPartition]] = {members: [] for members in pools}
    for members, partitions in pools.items():
        for each in partitions:
            if (owner := owners.get(each, "")) in held[members]:
                held[members][owner].append(each)
                target[owner].add(each)
            else:
                free[members].append(each)
    for members in sorted(pools, key=len):
        _deal(free[members], held[members], target)
    while sum(_even_out(each, target) for each in held.values()):
        pass
    return target


def _deal(
    partitions: list[TopicIdPartition], held: dict[str, list[TopicIdPartition]], target: Target
) -> None:
    lightest = [(len(target[member]), member) for member in held]
    heapify(lightest)
    for each in partitions:
        load, member = heappop(lightest)
        held[member].append(each)
        target[member].add(each)
        heappush(lightest, (load + 1, member))


def _even_out(held: dict[str, list[TopicIdPartition]], target: Target) -> int:
    """Returns how many partitions it moved."""
    lightest = sorted((len(target[member]), member) for member in held)
    heaviest = sorted((-len(target[member]), member) for member in held if held[member])
    moves = 0
    while heaviest and len(target[heaviest[0][1]]) > len(target[lightest[0][1]]) + 1:
        (_, giver), (_, taker) = heappop(heaviest), heappop(lightest)
        held[taker].append(partition := held[giver].pop())
        target[giver].remove(partition)
        target[taker].add(partition)
        heappush(lightest, (len(target[taker]), taker))
        if held[giver]:
            heappush(heaviest, (-len(target[giver]), giver))
        moves += 1
    return moves


ASSIGNORS: dict[str, Callable[[GroupSpec], Target]] = {"uniform": uniformly, "range": by_range}
