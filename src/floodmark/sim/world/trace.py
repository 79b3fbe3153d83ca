"""The trace records a run as a timeline for people, as counts, and as a digest."""

import hashlib
from collections import Counter
from typing import NamedTuple

from floodmark.events import Event
from floodmark.sim.world.scheduler import SECOND, Scheduler


class TraceEntry(NamedTuple):
    time: int
    who: str
    what: Event | str

    def __str__(self) -> str:
        text = self.what if isinstance(self.what, str) else self.what.describe()
        return f"{self.time / SECOND:8.3f}  {self.who:9} {text}"


class Trace:
    def __init__(self, scheduler: Scheduler) -> None:
        self.entries: list[TraceEntry] = []
        self.counts: Counter[str] = Counter()
        self._scheduler = scheduler
        self._hash = hashlib.sha256()

    def note(self, who: str, what: Event | str) -> None:
        self.entries.append(entry := TraceEntry(self._scheduler.now, who, what))
        self._hash.update(str(entry).encode())

    def add_to_digest(self, data: bytes) -> None:
        """Hash bytes that are sent, or stored as metadata, without adding to the timeline."""
        self._hash.update(self._scheduler.now.to_bytes(8) + data)

    def count(self, name: str) -> None:
        self.counts[name] += 1

    @property
    def now(self) -> int:
        return self._scheduler.now

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()
