"""Which brokers hold the replicas of new partitions."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from floodmark.metadata.model import BrokerInfo


def place_replicas(
    brokers: Sequence[BrokerInfo], *, partitions: int, factor: int, start_index: int
) -> list[tuple[int, ...]]:
    """Spread leaders and replicas evenly, and each partition over as many racks as there are.

    `start_index` picks the first leader, so that many small topics spread out too. A fenced broker
    gets replicas only if the replication factor needs it, and is never the preferred leader.
    """
    ring = _alternate_racks([broker for broker in brokers if not broker.fenced])
    fenced = [broker for broker in brokers if broker.fenced] if factor > len(ring) else []
    leaders = [(start_index + index) % len(ring) for index in range(partitions)]
    load = Counter(ring[leader].id for leader in leaders)
    assignments = []
    for index, leader in enumerate(leaders):
        chosen = [ring[leader]]
        others = [*ring[leader + 1 :], *ring[:leader], *fenced]
        while len(chosen) < factor:
            racks = Counter(broker.rack for broker in chosen if broker.rack)
            best = min(others, key=lambda b: (bool(b.fenced), racks[b.rack or ""], load[b.id]))
            others.remove(best)
            chosen.append(best)
            load[best.id] += 1
        # The second replica takes over when the first dies, so rotate which broker is second.
        followers = [broker.id for broker in chosen[1:]]
        shift = (start_index + index) // len(ring) % max(len(followers), 1)
        assignments.append((chosen[0].id, *followers[shift:], *followers[:shift]))
    return assignments


def _alternate_racks(brokers: Sequence[BrokerInfo]) -> list[BrokerInfo]:
    racks: dict[str | None, list[BrokerInfo]] = {}
    for broker in sorted(brokers, key=lambda broker: broker.id):
        racks.setdefault(broker.rack, []).append(broker)
    return [broker for row in zip_longest(*racks.values()) for broker in row if broker]
