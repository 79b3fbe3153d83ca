"""No partition has two owners: neither in the committed log, nor by what its members were told."""

from typing import Protocol

from floodmark.groups import records
from floodmark.groups.consumers import unpacked
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.copies import records_of
from floodmark.sim.checks.guarantees import Guarantee
from floodmark.sim.world.trace import Trace


class Believer(Protocol):
    id: str
    epoch: int
    owned: dict[int, int | None]
    is_in_doubt: bool


class Owners:
    def __init__(self, checker: Checker, trace: Trace) -> None:
        self._checker = checker
        self._trace = trace
        self._read = 0
        self._is_converted = False
        self._stored: dict[str, records.StoredConsumer] = {}
        self._believers: dict[Believer, None] = {}

    def note(self, member: Believer) -> None:
        truth = self._checker.only_partition(OFFSETS_TOPIC)
        if truth.fork_epoch >= 0:
            return
        for batch in truth.committed[self._read :]:
            for record in () if batch.header.is_transactional else records_of(batch.data):
                self._apply(*records.decode(record.key or b"", record.value))
            held = [p for each in self._stored.values() for p in unpacked(each.assigned)]
            if self._is_converted and len(held) != len(set(held)):
                truth.broke(Guarantee.GROUPS, f"after {batch}, a partition has two owners")
        self._read = len(truth.committed)
        self._believers = {each: None for each in (*self._believers, member) if each.owned}
        trusted = [b for b in self._believers if self._is_current(b) and not b.is_in_doubt]
        believed = [index for each in trusted for index in each.owned]
        if self._is_converted and len(believed) != len(set(believed)):
            truth.broke(Guarantee.GROUPS, "two members both take a partition for their own")

    def _is_current(self, member: Believer) -> bool:
        """One that was expelled, or slept through a classic rebalance, cannot know it yet.

        Its commits are refused.
        """
        stored = self._stored.get(member.id)
        return stored is not None and (stored.protocols is None or stored.epoch <= member.epoch)

    def _apply(self, key: records.Key, value: records.Value) -> None:
        if isinstance(key, records.ConsumerGroupKey):
            self._is_converted = value is not None
        elif isinstance(key, records.ConsumerKey):
            self._stored.pop(key.member, None)
            if isinstance(value, records.StoredConsumer):
                self._stored[key.member] = value
            if len({each.protocols is None for each in self._stored.values()}) > 1:
                self._trace.count("both protocols in one group")
