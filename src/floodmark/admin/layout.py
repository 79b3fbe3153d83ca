"""Plans where replicas go for a new replication factor, a drain or a rebalance. It does no I/O.

Each plan gives the new replicas of the partitions that it changes. New replicas go to running
brokers that are not drained: first to the rack that the partition uses least, then to the broker
with the fewest replicas.
"""

from dataclasses import dataclass, field
from functools import partial

from floodmark.errors import FloodmarkError
from floodmark.protocol.ids import TopicPartition

Assignment = dict[TopicPartition, list[int]]


@dataclass
class Layout:
    racks: dict[int, str | None]  # Only running brokers are in this dictionary.
    replicas: Assignment = field(default_factory=dict)
    in_sync: Assignment = field(default_factory=dict)
    leaders: dict[TopicPartition, int] = field(default_factory=dict)
    moving: list[TopicPartition] = field(default_factory=list)
    drained: list[int] = field(default_factory=list)


class _Plan:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.brokers = sorted(broker for broker in layout.racks if broker not in layout.drained)
        self.replicas = {key: list(brokers) for key, brokers in layout.replicas.items()}
        self.by_broker: dict[int, dict[TopicPartition, None]] = {id: {} for id in self.brokers}
        # Sorting by partition index makes a broker give up replicas of many topics, not of one.
        for key in sorted(self.replicas, key=lambda key: key[1]):
            for broker in self.replicas[key]:
                self.by_broker.setdefault(broker, {})[key] = None

    def changes(self) -> Assignment:
        return {key: new for key, new in self.replicas.items() if new != self.layout.replicas[key]}

    def load(self, broker: int) -> int:
        return len(self.by_broker[broker])

    def same_rack(self, key: TopicPartition, broker: int, *, without: int) -> int:
        """Count the partition's replicas in the broker's rack, leaving out broker `without`."""
        rack = self.layout.racks.get(broker)
        others = (each for each in self.replicas[key] if each != without)
        return sum(self.layout.racks.get(each) == rack for each in others) if rack else 0

    def best_addition(self, key: TopicPartition, *, instead_of: int = -1) -> int | None:
        return min(
            (broker for broker in self.brokers if broker not in self.replicas[key]),
            key=lambda broker: (self.same_rack(key, broker, without=instead_of), self.load(broker)),
            default=None,
        )

    def add(self, key: TopicPartition, broker: int) -> None:
        self.replicas[key].append(broker)
        self.by_broker[broker][key] = None

    def remove(self, key: TopicPartition, broker: int) -> None:
        self.replicas[key].remove(broker)
        del self.by_broker[broker][key]

    def swap(self, key: TopicPartition, old: int, new: int) -> None:
        self.replicas[key][self.replicas[key].index(old)] = new
        self.by_broker[new][key] = self.by_broker[old].pop(key)


def plan_factor(layout: Layout, topic: str, factor: int) -> Assignment:
    plan = _Plan(layout)
    for key in [key for key in layout.replicas if key[0] == topic]:
        replicas = plan.replicas[key]
        while len(replicas) < factor:
            if (added := plan.best_addition(key)) is None:
                raise FloodmarkError(
                    f"A replication factor of {factor} cannot be met: each replica needs a broker "
                    f"of its own, and {len(layout.racks)} are running. Start more brokers, or ask "
                    f"for fewer replicas.{_drained_hint(layout)}"
                )
            plan.add(key, added)
        while len(replicas) > factor:
            plan.remove(key, max(reversed(replicas), key=partial(_removal_priority, plan, key)))
    return plan.changes()


def _drained_hint(layout: Layout, *leaving: int) -> str:
    drained = [each for each in layout.drained if each in layout.racks and each not in leaving]
    if not drained:
        return ""
    return (
        f" Broker {drained[0]} is drained: `floodmark cluster undrain {drained[0]}` takes it back."
    )


def _removal_priority(plan: _Plan, key: TopicPartition, broker: int) -> tuple[int, ...]:
    layout = plan.layout
    return (
        broker not in layout.in_sync[key],
        broker not in layout.racks,
        broker in layout.drained,
        plan.same_rack(key, broker, without=broker),
        broker != plan.replicas[key][0],
        plan.load(broker),
    )


def plan_drain(layout: Layout, *brokers: int, may_shrink: bool = False) -> Assignment:
    plan = _Plan(layout)
    plan.brokers = [each for each in plan.brokers if each not in brokers]
    for broker, key in [(each, key) for each in brokers for key in plan.by_broker.get(each, ())]:
        if (added := plan.best_addition(key, instead_of=broker)) is not None:
            plan.swap(key, broker, added)
        elif may_shrink and len(plan.replicas[key]) > 1:
            plan.remove(key, broker)
        else:
            raise FloodmarkError(
                f"No other running broker can take {key[0]}-{key[1]}: each has it already. Start "
                "another broker, or lower the factor with `floodmark topic alter "
                f"{key[0]} --replication-factor {max(len(plan.replicas[key]) - 1, 1)}`."
                f"{_drained_hint(layout, *brokers)}"
            )
    return plan.changes()


def plan_rebalance(layout: Layout) -> Assignment:
    """Replicas on brokers that are down or drained stay where they are."""
    plan = _Plan(layout)
    for key in plan.replicas:
        while _spread_over_racks(plan, key):
            pass
    while _even_out_once(plan):
        pass
    _even_out_leaders(plan)
    return plan.changes()


def _spread_over_racks(plan: _Plan, key: TopicPartition) -> bool:
    for old in sorted(plan.replicas[key], key=plan.load, reverse=True):
        same_rack = plan.same_rack(key, old, without=old)
        new = plan.best_addition(key, instead_of=old) if same_rack else None
        if new is not None and not plan.same_rack(key, new, without=old):
            plan.swap(key, old, new)
            return True
    return False


def _even_out_once(plan: _Plan) -> bool:
    # Replicas go from the fullest broker to the emptiest, so none both gives and takes needlessly.
    by_load = sorted(plan.brokers, key=plan.load)
    for old in reversed(by_load):
        for new in (each for each in by_load if plan.load(each) + 1 < plan.load(old)):
            for key in plan.by_broker[old]:
                before = plan.same_rack(key, old, without=old)
                after = plan.same_rack(key, new, without=old)
                if new not in plan.replicas[key] and after <= before:
                    plan.swap(key, old, new)
                    return True
    return False


def _even_out_leaders(plan: _Plan) -> None:
    """Even out the preferred leaders. This only reorders replicas, so no data is copied."""
    led: dict[int, dict[TopicPartition, None]] = {broker: {} for broker in plan.brokers}
    for key, replicas in plan.replicas.items():
        if replicas[0] in led:
            led[replicas[0]][key] = None
    while chain := _chain_of_leader_changes(plan, led):
        for key, successor in chain:
            replicas = plan.replicas[key]
            led[successor][key] = led[replicas[0]].pop(key)
            replicas.insert(0, replicas.pop(replicas.index(successor)))


def _chain_of_leader_changes(
    plan: _Plan, led: dict[int, dict[TopicPartition, None]]
) -> list[tuple[TopicPartition, int]]:
    """Return the shortest chain that passes a leadership from a busy broker to a less busy one."""
    fewest = min(map(len, led.values()), default=0)
    for busy in sorted(led, key=lambda broker: -len(led[broker])):
        chains: dict[int, list[tuple[TopicPartition, int]]] = {busy: []}
        frontier = [busy] if len(led[busy]) > fewest + 1 else []
        for broker in frontier:
            for key in led[broker]:
                for successor in plan.replicas[key]:
                    if successor in led and successor not in chains:
                        chains[successor] = [*chains[broker], (key, successor)]
                        if len(led[successor]) + 1 < len(led[busy]):
                            return chains[successor]
                        frontier.append(successor)
    return []


def copies_needed(layout: Layout, targets: Assignment) -> int:
    return sum(b not in layout.replicas[key] for key, target in targets.items() for b in target)
