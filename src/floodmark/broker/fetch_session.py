"""What a connection's fetches have asked for and been told, so that they name only changes.

A partition with no news goes to sleep on its leader, and costs a fetch nothing until that wakes it.
A session ends with its connection; clients then begin another.
"""

from collections.abc import Callable
from dataclasses import dataclass

from floodmark.host.interface import NEVER
from floodmark.network.quotas import ConnectionQuotas
from floodmark.protocol.generated import FetchRequest
from floodmark.replication.leader import Leader

MAX_SLOTS = 200_000  # In all consumers' sessions. Beyond it they send whole requests.
_LAST_EPOCH = 2**31 - 1


@dataclass(slots=True, eq=False)
class Slot:
    """One partition of a fetch."""

    topic: str | bytes
    wanted: FetchRequest.FetchPartition
    session: "FetchSession | None" = None
    told: tuple[int, int, int] | None = None  # High watermark, stable offset and start.
    asleep_on: Leader | None = None

    def wake(self) -> None:
        if self.session and (leader := self.asleep_on):
            self.asleep_on = None
            leader.sleepers.pop(self.wake, None)
            self.session.note_awake(self, leader)


class FetchSession:
    def __init__(self, id: int, asker: FetchRequest.ReplicaState, quotas: ConnectionQuotas) -> None:
        self.id = id
        self.asker = asker
        self.follower = asker.replica_id if asker.replica_id >= 0 else None
        self.next_epoch = 0
        self.slots: dict[tuple[str | bytes, int], Slot] = {}
        self.awake: dict[Slot, None] = {}  # In the order of their turn.
        self.on_wake: Callable[[Slot], None] | None = None  # While a fetch waits.
        self._quotas = quotas
        self._fetched_ms = self._following_ms = NEVER

    def has_room(self, count: int) -> bool:
        return self.follower is not None or self._quotas.session_slots + count <= MAX_SLOTS

    def put(self, slot: Slot) -> None:
        old = self.slots.get((slot.topic, slot.wanted.partition))
        if old and self.follower is None:  # A follower may have had to ignore what it was told.
            slot.told = old.told
        self.forget(slot.topic, slot.wanted.partition)
        slot.session = self
        self.slots[slot.topic, slot.wanted.partition] = slot
        self.awake[slot] = None
        self._quotas.session_slots += self.follower is None

    def forget(self, topic: str | bytes, partition: int) -> None:
        if slot := self.slots.pop((topic, partition), None):
            slot.wake()
            del self.awake[slot]
            self._quotas.session_slots -= self.follower is None

    def close(self) -> None:
        self.on_wake = None
        for key in list(self.slots):
            self.forget(*key)

    def note_fetch(self, now_ms: int) -> None:
        self.next_epoch = self.next_epoch % _LAST_EPOCH + 1
        self._following_ms, self._fetched_ms = self._fetched_ms, now_ms

    def move_to_back(self, slot: Slot) -> None:
        """Or busy partitions could fill every reply."""
        self.awake[slot] = self.awake.pop(slot)

    def rest(self, slot: Slot, leader: Leader) -> None:
        if leader.has_no_news(slot.wanted.fetch_offset, self.follower):
            del self.awake[slot]
            slot.asleep_on = leader
            leader.sleepers[slot.wake] = None

    def note_awake(self, slot: Slot, leader: Leader) -> None:
        self.awake[slot] = None
        if self.follower is not None:
            leader.progress.note_rest(
                self.follower, fetched_ms=self._fetched_ms, following_ms=self._following_ms
            )
        if self.on_wake:
            self.on_wake(slot)
