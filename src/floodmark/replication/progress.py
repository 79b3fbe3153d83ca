"""The leader's view of its followers: who belongs in the ISR, and where the high watermark is.

Within a leader epoch the high watermark never falls. ISR changes leave here as proposals, and count
only once the metadata log holds them. Nothing here awaits or reads a clock.
"""

from dataclasses import dataclass, field

from floodmark.host.interface import NEVER
from floodmark.metadata.model import PartitionState

# A follower that stays behind has its lag measured to within this fraction of the limit.
LAG_STEPS = 100


@dataclass(slots=True)
class Follower:
    """What fetches made in this leader epoch have shown."""

    end_offset: int = -1
    start_offset: int = -1
    broker_epoch: int = -1
    # It holds every record that was appended before this time. Its lag counts from here, so the lag
    # is the age of the oldest record that it lacks, as far as its fetches have shown.
    caught_up_ms: int = NEVER
    fetched_ms: int = NEVER
    # The leader's end offset and the time, at fetches whose end the follower has yet to reach.
    leader_ends: list[tuple[int, int]] = field(default_factory=list)
    # When it was certainly still following. A fetch may have lain in a socket while this process
    # was frozen, so it proves that only for the time of the fetch before it.
    following_ms: int = NEVER


class Progress:
    def __init__(
        self,
        state: PartitionState,
        *,
        min_isr: int,
        max_lag_ms: int,
        epoch_start: int,
        high_watermark: int,
        now_ms: int,
    ) -> None:
        self.isr = state.isr
        self.min_isr = min_isr
        self.epoch_start = epoch_start
        self.high_watermark = high_watermark
        self.joining: tuple[int, ...] = ()  # Proposed for the ISR; the outcome is not yet known.
        self.followers = {
            broker: Follower(caught_up_ms=now_ms if broker in state.isr else NEVER)
            for broker in state.replicas
            if broker != state.leader
        }
        self._max_lag_ms = max_lag_ms

    def add_newcomers(self, state: PartitionState) -> None:
        for broker in state.replicas:
            if broker != state.leader and broker not in self.followers:
                self.followers[broker] = Follower()

    @property
    def has_min_isr(self) -> bool:
        return len(self.isr) >= self.min_isr

    def note_fetch(
        self, broker: int, broker_epoch: int, offset: int, *, leader_end: int, now_ms: int
    ) -> None:
        follower = self.followers[broker]
        if offset >= leader_end:
            follower.caught_up_ms = now_ms
            follower.leader_ends.clear()
        else:
            self._note_fetch_from_behind(follower, offset, leader_end, now_ms)
        follower.end_offset = offset
        follower.broker_epoch = broker_epoch
        follower.following_ms = follower.fetched_ms
        follower.fetched_ms = now_ms

    def _note_fetch_from_behind(
        self, follower: Follower, offset: int, leader_end: int, now_ms: int
    ) -> None:
        # Under steady load a healthy follower is never level, and may always be several fetches
        # behind. Reaching where the leader once ended proves that it has all that is older.
        ends = follower.leader_ends
        while ends and ends[0][0] <= offset:
            follower.caught_up_ms = max(follower.caught_up_ms, ends.pop(0)[1])
        # Entries that are too old to count, or too close together, go so that the list is bounded.
        while ends and now_ms - ends[0][1] > self._max_lag_ms:
            del ends[0]
        if len(ends) > 1 and ends[-1][1] - ends[-2][1] <= self._max_lag_ms // LAG_STEPS:
            ends.pop()
        ends.append((leader_end, now_ms))

    def note_rest(self, broker: int, *, fetched_ms: int, following_ms: int) -> None:
        """Its session went on fetching while it was level, without naming this partition."""
        follower = self.followers[broker]
        if fetched_ms > follower.fetched_ms:
            follower.caught_up_ms = max(follower.caught_up_ms, fetched_ms)
            follower.fetched_ms, follower.following_ms = fetched_ms, following_ms

    def advance(self, own_end: int) -> bool:
        """Raise the high watermark as far as is safe. True if it rose."""
        # Standing still below the minimum is what keeps the eligible replicas complete.
        if not self.has_min_isr:
            return False
        reached = own_end
        for broker, follower in self.followers.items():
            if follower.end_offset < reached and self.must_wait_for(broker):
                reached = follower.end_offset
        if reached <= self.high_watermark:
            return False
        self.high_watermark = reached
        return True

    def must_wait_for(self, broker: int) -> bool:
        # A proposal may have landed unheard, and then its newcomer can be elected.
        return broker in self.isr or broker in self.joining

    def lags(self, broker: int, *, leader_end: int, now_ms: int) -> bool:
        follower = self.followers[broker]
        behind = follower.end_offset != leader_end
        return behind and now_ms - follower.caught_up_ms > self._max_lag_ms

    def laggards(self, *, leader_end: int, now_ms: int) -> list[int]:
        return [
            broker
            for broker in self.followers
            if broker in self.isr and self.lags(broker, leader_end=leader_end, now_ms=now_ms)
        ]

    def may_join(self, broker: int, broker_epoch: int, *, leader_end: int, now_ms: int) -> bool:
        follower = self.followers[broker]
        return (
            broker not in self.isr
            and self.is_same_incarnation(follower, broker_epoch)
            and self.holds_all_committed(follower)
            and not self.lags(broker, leader_end=leader_end, now_ms=now_ms)
        )

    def is_same_incarnation(self, follower: Follower, broker_epoch: int) -> bool:
        # What an earlier process fetched says nothing of the disk that this one started with.
        return follower.broker_epoch == broker_epoch

    def holds_all_committed(self, follower: Follower) -> bool:
        # A new leader's high watermark can trail what the old one acknowledged. Those records all
        # lie below the start of this epoch.
        return follower.end_offset >= max(self.high_watermark, self.epoch_start)

    def isr_follows_since(self, since_ms: int) -> bool:
        followers = self.followers.items()
        return all(f.following_ms >= since_ms for b, f in followers if self.must_wait_for(b))

    def forgive(self, stall_ms: int, now_ms: int) -> None:
        """Time during which the leader itself stood still is not the followers' lag."""
        for follower in self.followers.values():
            follower.caught_up_ms = min(follower.caught_up_ms + stall_ms, now_ms)
            follower.leader_ends = [
                (end, min(time_ms + stall_ms, now_ms)) for end, time_ms in follower.leader_ends
            ]
