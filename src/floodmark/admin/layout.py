"""Where replicas should go, for a new factor, a broker that leaves, or an even load. No I/O.

Each plan gives the new replicas of the partitions that it changes. New replicas go to running
brokers that are not drained: first to the rack that the partition uses least, then to the emptiest.
"""

from dataclasses import dataclass, field
from functools import partial

from floodmark.errors import FloodmarkError
from floodmark.protocol.ids import TopicPartition

Assignment = dict[TopicPartition, list[int]]


@dataclass
class Layout:
    racks: dict[int, str | None]  # Of the running brokers.
    replicas: Assignment = field(default_factory=dict)
    in_sync: Assignment = field(default_factory=dict)
    leaders: dict[TopicPartition, int] = field(default_factory=dict)
    moving: list[TopicPartition] = field(default_factory=list)
    drained: list[int] = field(default_factory=list)


class _Draft:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.brokers = sorted(broker for broker in layout.racks if broker not in layout.drained)
        self.replicas = {key: list(brokers) for key, brokers in layout.replicas.items()}
        self.held: dict[int, dict[TopicPartition, None]] = {broker: {} for broker in self.brokers}
        # By index first, so that what a broker gives up comes from many topics.
        for key in sorted(self.replicas, key=lambda key: key[1]):
            for broker in self.replicas[key]:
                self.held.setdefault(broker, {})[key] = None

    def changes(self) -> Assignment:
        return {
            k: brokers for k, brokers in self.replicas.items() if brokers != self.layout.replicas[k]
        }

    def load(self, broker: int) -> int:
        return len(self.held[broker])

    def crowding(self, key: TopicPartition, broker: int, *, without: int) -> int:
        """How many other replicas of the partition share the broker's rack."""
        rack = self.layout.racks.get(broker)
        others = (each for each in self.replicas[key] if each != without)
        return sum(self.layout.racks.get(each) == rack for each in others) if rack else 0

    def best_newcomer(self, key: TopicPartition, *, instead_of: int = -1) -> int | None:
        return min(
            (broker for broker in self.brokers if broker not in self.replicas[key]),
            key=lambda broker: (self.crowding(key, broker, without=instead_of), self.load(broker)),
            default=None,
        )

    def add(self, key: TopicPartition, broker: int) -> None:
        self.replicas[key].append(broker)
        self.held[broker][key] = None

    def remove(self, key: TopicPartition, broker: int) -> None:
        self.replicas[key].remove(broker)
        del self.held[broker][key]

    def swap(self, key: TopicPartition, old: int, new: int) -> None:
        self.replicas[key][self.replicas[key].index(old)] = new
        self.held[new][key] = self.held[old].pop(key)


def plan_factor(layout: Layout, topic: str, factor: int) -> Assignment:
    draft = _Draft(layout)
    for key in [key for key in layout.replicas if key[0] == topic]:
        replicas = draft.replicas[key]
        while len(replicas) < factor:
            if (newcomer := draft.best_newcomer(key)) is None:
                raise FloodmarkError(
                    f"A replication factor of {factor} cannot be met: each replica needs a broker "
                    f"of its own, and {len(layout.racks)} are running. Start more brokers, or ask "
                    f"for fewer replicas.{_drained_hint(layout)}"
                )
            draft.add(key, newcomer)
        while len(replicas) > factor:
            draft.remove(key, max(reversed(replicas), key=partial(_dispensability, draft, key)))
    return draft.changes()


def _drained_hint(layout: Layout, *leaving: int) -> str:
    drained = [each for each in layout.drained if each in layout.racks and each not in leaving]
    if not drained:
        return ""
    return (
        f" Broker {drained[0]} is drained: `floodmark cluster undrain {drained[0]}` takes it back."
    )


def _dispensability(draft: _Draft, key: TopicPartition, broker: int) -> tuple[int, ...]:
    layout = draft.layout
    return (
        broker not in layout.in_sync[key],
        broker not in layout.racks,
        broker in layout.drained,
        draft.crowding(key, broker, without=broker),
        broker != draft.replicas[key][0],
        draft.load(broker),
    )


def plan_drain(layout: Layout, *brokers: int, may_shrink: bool = False) -> Assignment:
    draft = _Draft(layout)
    draft.brokers = [each for each in draft.brokers if each not in brokers]
    for broker, key in [(each, key) for each in brokers for key in draft.held.get(each, ())]:
        if (newcomer := draft.best_newcomer(key, instead_of=broker)) is not None:
            draft.swap(key, broker, newcomer)
        elif may_shrink and len(draft.replicas[key]) > 1:
            draft.remove(key, broker)
        else:
            raise FloodmarkError(
                f"No other running broker can take {key[0]}-{key[1]}: each has it already. Start "
                "another broker, or lower the factor with `floodmark topic alter "
                f"{key[0]} --replication-factor {max(len(draft.replicas[key]) - 1, 1)}`."
                f"{_drained_hint(layout, *brokers)}"
            )
    return draft.changes()


def plan_rebalance(layout: Layout) -> Assignment:
    """Replicas on brokers that are down or drained stay where they are."""
    draft = _Draft(layout)
    for key in draft.replicas:
        while _spread_over_racks(draft, key):
            pass
    while _even_out_once(draft):
        pass
    _even_out_leaders(draft)
    return draft.changes()


def _spread_over_racks(draft: _Draft, key: TopicPartition) -> bool:
    for old in sorted(draft.replicas[key], key=draft.load, reverse=True):
        crowding = draft.crowding(key, old, without=old)
        new = draft.best_newcomer(key, instead_of=old) if crowding else None
        if new is not None and not draft.crowding(key, new, without=old):
            draft.swap(key, old, new)
            return True
    return False


def _even_out_once(draft: _Draft) -> bool:
    # Always from the fullest to the emptiest, so no broker both gives and takes needlessly.
    by_load = sorted(draft.brokers, key=draft.load)
    for old in reversed(by_load):
        for new in (each for each in by_load if draft.load(each) + 1 < draft.load(old)):
            for key in draft.held[old]:
                crowding = draft.crowding(key, old, without=old)
                if (
                    new not in draft.replicas[key]
                    and draft.crowding(key, new, without=old) <= crowding
                ):
                    draft.swap(key, old, new)
                    return True
    return False


def _even_out_leaders(draft: _Draft) -> None:
    """Only reorders replicas, which copies nothing."""
    led: dict[int, dict[TopicPartition, None]] = {broker: {} for broker in draft.brokers}
    for key, replicas in draft.replicas.items():
        if replicas[0] in led:
            led[replicas[0]][key] = None
    while chain := _chain_of_handovers(draft, led):
        for key, successor in chain:
            replicas = draft.replicas[key]
            led[successor][key] = led[replicas[0]].pop(key)
            replicas.insert(0, replicas.pop(replicas.index(successor)))


def _chain_of_handovers(
    draft: _Draft, led: dict[int, dict[TopicPartition, None]]
) -> list[tuple[TopicPartition, int]]:
    """The shortest that takes one leadership from a busy broker and gives one to an idle one."""
    fewest = min(map(len, led.values()), default=0)
    for busy in sorted(led, key=lambda broker: -len(led[broker])):
        chains: dict[int, list[tuple[TopicPartition, int]]] = {busy: []}
        frontier = [busy] if len(led[busy]) > fewest + 1 else []
        for broker in frontier:
            for key in led[broker]:
                for successor in draft.replicas[key]:
                    if successor in led and successor not in chains:
                        chains[successor] = [*chains[broker], (key, successor)]
                        if len(led[successor]) + 1 < len(led[busy]):
                            return chains[successor]
                        frontier.append(successor)
    return []


def copies_needed(layout: Layout, targets: Assignment) -> int:
    return sum(b not in layout.replicas[key] for key, target in targets.items() for b in target)
