"""Which brokers hold the replicas of new partitions."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from floodmark.metadata.model import BrokerInfo


def place(
    brokers: Sequence[BrokerInfo], *, partitions: int, factor: int, turn: int
) -> list[tuple[int, ...]]:
    """Spread leaders and replicas evenly, and each partition over as many racks as there are.

    `turn` says whose turn it is to lead, so that many small topics spread out too. A fenced broker
    gets replicas only when the factor cannot be met without it, and is never preferred.
    """
    ring = _alternate_racks([broker for broker in brokers if not broker.fenced])
    spare = [broker for broker in brokers if broker.fenced] if factor > len(ring) else []
    seats = [(turn + index) % len(ring) for index in range(partitions)]
    load = Counter(ring[seat].id for seat in seats)
    assignments = []
    for index, seat in enumerate(seats):
        chosen = [ring[seat]]
        others = [*ring[seat + 1 :], *ring[:seat], *spare]
        while len(chosen) < factor:
            racks = Counter(broker.rack for broker in chosen if broker.rack)
            best = min(others, key=lambda b: (bool(b.fenced), racks[b.rack or ""], load[b.id]))
            others.remove(best)
            chosen.append(best)
            load[best.id] += 1
        # The second replica takes over when the first dies: share that among the survivors.
        followers = [broker.id for broker in chosen[1:]]
        shift = (turn + index) // len(ring) % max(len(followers), 1)
        assignments.append((chosen[0].id, *followers[shift:], *followers[:shift]))
    return assignments


def _alternate_racks(brokers: Sequence[BrokerInfo]) -> list[BrokerInfo]:
    racks: dict[str | None, list[BrokerInfo]] = {}
    for broker in sorted(brokers, key=lambda broker: broker.id):
        racks.setdefault(broker.rack, []).append(broker)
    return [broker for row in zip_longest(*racks.values()) for broker in row if broker]
