"""What a connection's fetches have asked for and been told, so that they name only changes.

This is Kafka's incremental fetch session (KIP-227). A partition with no news becomes idle, and
costs a fetch nothing until the partition wakes it. A session ends with its connection.
"""

from dataclasses import dataclass

from floodmark.network.quotas import ConnectionQuotas
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import FetchRequest
from floodmark.replication.leader import Leader
from floodmark.replication.reads import Located
from floodmark.replication.rules.isr import FetchTimes, FollowerState
from floodmark.replication.rules.truncation import EpochEnd
from floodmark.replication.waiting import Reader, WaitingFetch

# All consumers' sessions together hold this many partitions. Beyond it they send full requests.
MAX_CACHED_PARTITIONS = 200_000
_LAST_EPOCH = 2**31 - 1


@dataclass(slots=True, eq=False)
class CachedPartition:
    """One partition of a session."""

    session: "FetchSession"
    topic: str | bytes
    request: FetchRequest.FetchPartition
    last_sent: tuple[int, int, int] | None = None  # The high watermark, the LSO and the log start.
    readers: dict[Reader, None] | None = None  # The partition wakes the entries in here.
    idle_follower: FollowerState | None = None
    # `DelayedFetch` sets the rest anew for each request.
    leader: Leader | None = None
    error: ErrorCode = ErrorCode.NONE
    diverging: EpochEnd | None = None
    located: Located | None = None
    is_throttled: bool = False

    def watch(self, leader: Leader | None) -> None:
        """Be woken by the changes of this leader's partition, or by none."""
        readers = None
        if leader:
            readers = (
                leader.waiting.followers if self.session.is_follower else leader.waiting.consumers
            )
            readers[self] = None
        if self.readers is not None and self.readers is not readers:
            del self.readers[self]
        self.readers = readers

    def wake(self) -> WaitingFetch | None:
        self.session.active.setdefault(self)
        if follower := self.idle_follower:
            self.idle_follower = None
            follower.end_idling(self.session.times)
        return self.session.waiting_fetch


class FetchSession:
    """A request without a session gets one with id 0, which lasts for that request."""

    def __init__(
        self, id: int, sender: FetchRequest.ReplicaState, quotas: ConnectionQuotas
    ) -> None:
        self.id = id
        self.sender = sender
        self.is_follower = sender.replica_id >= 0
        self.next_epoch = 0
        self.times = FetchTimes()
        self.partitions: dict[tuple[str | bytes, int], CachedPartition] = {}
        self.active: dict[CachedPartition, None] = {}  # A fetch reads these, in this order.
        self.waiting_fetch: WaitingFetch | None = None
        self._quotas = quotas
        self._is_counted = bool(id) and not self.is_follower

    def has_room(self, count: int) -> bool:
        return (
            not self._is_counted or self._quotas.cached_partitions + count <= MAX_CACHED_PARTITIONS
        )

    def put(self, topic: str | bytes, request: FetchRequest.FetchPartition) -> None:
        partition = self.partitions.get(key := (topic, request.partition))
        if partition is None:
            partition = self.partitions[key] = CachedPartition(self, topic, request)
            self._quotas.cached_partitions += self._is_counted
        partition.request = request
        if self.is_follower:
            partition.last_sent = None  # A follower may have had to ignore the last response.
        partition.wake()
        self.move_to_back(partition)

    def forget(self, topic: str | bytes, index: int) -> None:
        if partition := self.partitions.pop((topic, index), None):
            partition.wake()
            partition.watch(None)
            del self.active[partition]
            self._quotas.cached_partitions -= self._is_counted

    def close(self) -> None:
        for key in list(self.partitions):
            self.forget(*key)

    def record_fetch(self, now_ms: int) -> None:
        self.next_epoch = self.next_epoch % _LAST_EPOCH + 1
        self.times.record(now_ms)

    def move_to_back(self, partition: CachedPartition) -> None:
        """Partitions take turns, so that busy ones cannot fill every response."""
        self.active[partition] = self.active.pop(partition)

    def mark_idle(self, partition: CachedPartition, leader: Leader) -> None:
        """Skip the partition from now on, if a fetch can get nothing until it changes."""
        if not partition.request.fetch_offset == leader.log.end_offset == leader.high_watermark:
            return
        if self.is_follower:
            # Only its fetches can bring a follower back into the ISR, so those must go on.
            if self.sender.replica_id not in leader.state.isr:
                return
            partition.idle_follower = leader.tracker.followers[self.sender.replica_id]
            partition.idle_follower.idle_sessions.append(self.times)
        partition.watch(leader)
        del self.active[partition]
