"""The ids of deleted topics, each kept until every broker has erased its logs.

A broker erases a log only on the cluster's word that its topic was deleted. No decision reads this
list, so it does no harm that a broker of format 2 keeps only the newest thousand.
"""

from collections import OrderedDict
from collections.abc import Iterable

MIN_REMEMBERED = 1000
# As many as a cluster can have. A broker that misses even more sets the oldest logs aside.
MAX_REMEMBERED = 200_000


class DeletedTopics:
    def __init__(self, ids: Iterable[bytes], backlogs: dict[int, int]) -> None:
        self.ids = OrderedDict.fromkeys(ids)  # Oldest first.
        self.backlogs = backlogs  # By broker. One that is not listed may have erased none.

    def __contains__(self, topic_id: object) -> bool:
        return topic_id in self.ids

    def __len__(self) -> int:
        return len(self.ids)

    def backlog_of(self, broker: int) -> int:
        """How many of the newest deletions it has not yet confirmed."""
        return self.backlogs.get(broker, len(self.ids))

    def add(self, topic_id: bytes, brokers: Iterable[int]) -> None:
        self.ids[topic_id] = None
        self.backlogs = {broker: count + 1 for broker, count in self.backlogs.items()}
        self._trim(brokers)

    def confirm(self, broker: int, through: bytes, brokers: Iterable[int]) -> None:
        if through in self.ids:
            self.backlogs[broker] = next(
                n for n, id in enumerate(reversed(self.ids)) if id == through
            )
            self._trim(brokers)

    def _trim(self, brokers: Iterable[int]) -> None:
        needed = max([MIN_REMEMBERED, *map(self.backlog_of, brokers)])
        while len(self.ids) > min(needed, MAX_REMEMBERED):
            self.ids.popitem(last=False)
