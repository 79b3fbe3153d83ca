"""The ids of deleted topics, each kept until every broker has erased that topic's logs.

A broker erases a log only if the metadata says that its topic was deleted. No decision reads this
list, so it does no harm that a broker of format 2 keeps only the newest thousand.
"""

from collections import OrderedDict
from collections.abc import Iterable
from operator import indexOf

MIN_REMEMBERED = 1000
# No cluster has more topics. A broker that misses more deletions moves the oldest logs to `stray`.
MAX_REMEMBERED = 200_000


class DeletedTopics:
    def __init__(self, ids: Iterable[bytes], backlogs: dict[int, int]) -> None:
        self.ids = OrderedDict.fromkeys(ids)  # The oldest is first.
        self.backlogs = backlogs  # A broker that is not a key here may have erased none.

    def __contains__(self, topic_id: object) -> bool:
        return topic_id in self.ids

    def __len__(self) -> int:
        return len(self.ids)

    def backlog_of(self, broker: int) -> int:
        """Return how many of the newest deletions the broker has not yet confirmed."""
        return self.backlogs.get(broker, len(self.ids))

    def add(self, topic_id: bytes, brokers: Iterable[int]) -> None:
        self.ids[topic_id] = None
        self.backlogs = {broker: count + 1 for broker, count in self.backlogs.items()}
        self._trim(brokers)

    def confirm(self, broker: int, through: bytes, brokers: Iterable[int]) -> None:
        if through in self.ids:
            self.backlogs[broker] = indexOf(reversed(self.ids), through)
            self._trim(brokers)

    def _trim(self, brokers: Iterable[int]) -> None:
        needed = max([MIN_REMEMBERED, *map(self.backlog_of, brokers)])
        while len(self.ids) > min(needed, MAX_REMEMBERED):
            self.ids.popitem(last=False)
