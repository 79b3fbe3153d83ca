"""Who belongs in the ISR.

A follower leaves when it has lagged for longer than `replica.lag.time.max.ms`. It joins when it
holds every committed record and does not lag. The leader judges both from the follower's fetches
(`IsrTracker`), but only proposes the change, which counts once the metadata log holds it
(`with_isr`). A broker that loses its session leaves every ISR at once (`election.after_fencing`).
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from floodmark.metadata.model import NO_LEADER, BrokerInfo, PartitionState
from floodmark.replication.rules import trust
from floodmark.replication.rules.min_isr import is_under_min_isr
from floodmark.replication.rules.trust import TrustEvent, without

NEVER = -(1 << 62)
# A follower that stays behind has its lag measured to within the limit divided by this.
LAG_STEPS = 100


@dataclass(slots=True, eq=False)
class FetchTimes:
    """When a follower's latest two fetches arrived."""

    latest_ms: int = NEVER
    previous_ms: int = NEVER

    def record(self, now_ms: int) -> None:
        self.previous_ms, self.latest_ms = self.latest_ms, now_ms


@dataclass(slots=True)
class FollowerState:
    """What a follower's fetches in this leader epoch have shown."""

    end_offset: int = -1
    start_offset: int = -1
    broker_epoch: int = -1
    fetches: FetchTimes = field(default_factory=FetchTimes)
    # The follower holds every record that was appended before this time. Its lag counts from here.
    # While it keeps fetching, that is the age of the oldest record that it lacks.
    caught_up_ms: int = NEVER
    # The leader's end offset and the time, at each fetch whose end the follower has yet to reach.
    leader_ends: list[tuple[int, int]] = field(default_factory=list)
    # The follower's fetch sessions in which this partition is idle (KIP-227).
    idle_sessions: list[FetchTimes] = field(default_factory=list)

    def credit_idle_fetches(self) -> None:
        """A fetch leaves out idle partitions, but still proves that the follower is caught up."""
        for session in self.idle_sessions:
            if session.latest_ms > self.fetches.latest_ms:
                self.caught_up_ms = max(self.caught_up_ms, session.latest_ms)
                self.fetches = FetchTimes(session.latest_ms, session.previous_ms)

    def end_idling(self, session: FetchTimes) -> None:
        self.credit_idle_fetches()
        self.idle_sessions.remove(session)


class IsrProposal(NamedTuple):
    isr: tuple[int, ...]
    added: tuple[int, ...]
    removed: tuple[int, ...]


class IsrTracker:
    """A leader's view of its followers, for one leader epoch."""

    def __init__(
        self, state: PartitionState, *, epoch_start: int, max_lag_ms: int, now_ms: int
    ) -> None:
        self.isr: tuple[int, ...] = ()  # This is the ISR that the metadata log holds.
        self.pending_isr_additions: tuple[int, ...] = ()  # Their proposal has no outcome yet.
        self.followers: dict[int, FollowerState] = {}
        self.epoch_start = epoch_start  # The leader's log ended here when it was elected.
        self._max_lag_ms = max_lag_ms
        self.update(state)
        # Members of the ISR get the whole limit to find their new leader.
        for broker in without(state.isr, state.leader):
            self.followers[broker].caught_up_ms = now_ms

    def update(self, state: PartitionState) -> None:
        self.isr = state.isr
        for broker in without(state.replicas, state.leader, *self.followers):
            self.followers[broker] = FollowerState()

    def maximal_isr(self) -> list[FollowerState]:
        """The followers in the ISR, and those proposed for it (KIP-497).

        A proposal may be stored without the leader hearing of it. A proposed member can then be
        elected, and a member whose removal is not stored still can. So commits wait for both.
        """
        members = self.isr + self.pending_isr_additions
        return [follower for broker, follower in self.followers.items() if broker in members]

    # Measuring lag

    def record_fetch(
        self, broker: int, broker_epoch: int, offset: int, *, leader_end: int, now_ms: int
    ) -> None:
        """A fetch at an offset proves that the follower holds everything before it."""
        follower = self.followers[broker]
        if offset >= leader_end:
            follower.caught_up_ms = now_ms
            follower.leader_ends.clear()
        else:
            self._record_fetch_from_behind(follower, offset, leader_end, now_ms)
        follower.end_offset, follower.broker_epoch = offset, broker_epoch
        follower.fetches.record(now_ms)

    def _record_fetch_from_behind(
        self, follower: FollowerState, offset: int, leader_end: int, now_ms: int
    ) -> None:
        # Under steady load a healthy follower may always be several fetches behind. Reaching where
        # the leader's log once ended proves that it was caught up as of that time.
        ends = follower.leader_ends
        while ends and ends[0][0] <= offset:
            follower.caught_up_ms = max(follower.caught_up_ms, ends.pop(0)[1])
        # Entries that are too old to count, or too close together, go so that the list is bounded.
        while ends and now_ms - ends[0][1] > self._max_lag_ms:
            del ends[0]
        if len(ends) > 1 and ends[-1][1] - ends[-2][1] <= self._max_lag_ms // LAG_STEPS:
            ends.pop()
        ends.append((leader_end, now_ms))

    def discount_leader_stall(self, stall_ms: int, now_ms: int) -> None:
        """Time during which the leader itself was frozen is not the followers' lag."""
        for follower in self.followers.values():
            follower.caught_up_ms = min(follower.caught_up_ms + stall_ms, now_ms)
            follower.leader_ends = [
                (end, min(time_ms + stall_ms, now_ms)) for end, time_ms in follower.leader_ends
            ]

    def lags(self, follower: FollowerState, *, leader_end: int, now_ms: int) -> bool:
        if follower.end_offset == leader_end:
            return False
        follower.credit_idle_fetches()
        return now_ms - follower.caught_up_ms > self._max_lag_ms

    # Leaving and joining

    def out_of_sync_replicas(self, *, leader_end: int, now_ms: int) -> tuple[int, ...]:
        return tuple(
            broker
            for broker, follower in self.followers.items()
            if broker in self.isr and self.lags(follower, leader_end=leader_end, now_ms=now_ms)
        )

    def may_join(
        self, broker: BrokerInfo, *, high_watermark: int, leader_end: int, now_ms: int
    ) -> bool:
        follower = self.followers[broker.id]
        return (
            broker.id not in self.isr
            and not (broker.fenced or broker.stopping)
            and is_same_incarnation(follower, broker)
            and self.holds_all_committed(follower, high_watermark)
            and not self.lags(follower, leader_end=leader_end, now_ms=now_ms)
        )

    def holds_all_committed(self, follower: FollowerState, high_watermark: int) -> bool:
        # A new leader's high watermark can trail what the old one acknowledged. Those records all
        # lie below the start of this epoch.
        return follower.end_offset >= max(high_watermark, self.epoch_start)

    def propose(
        self, brokers: dict[int, BrokerInfo], *, high_watermark: int, leader_end: int, now_ms: int
    ) -> IsrProposal | None:
        """This replaces any earlier proposal, which must be known never to be stored."""
        self.pending_isr_additions = added = tuple(
            broker
            for broker in self.followers
            if self.may_join(
                brokers[broker], high_watermark=high_watermark, leader_end=leader_end, now_ms=now_ms
            )
        )
        removed = self.out_of_sync_replicas(leader_end=leader_end, now_ms=now_ms)
        isr = without(self.isr, *removed) + added
        return IsrProposal(isr, added, removed) if added or removed else None


def is_same_incarnation(follower: FollowerState, broker: BrokerInfo) -> bool:
    """What an earlier process fetched says nothing of the disk that this one has (KIP-903)."""
    return follower.broker_epoch == broker.epoch


def with_isr(state: PartitionState, isr: tuple[int, ...], min_isr: int) -> PartitionState:
    """The partition's state once the metadata log holds a new ISR, or a new minimum."""
    isr = tuple(r for r in state.replicas if r in isr)
    state = trust.after(state, TrustEvent.LEFT_ISR, *without(state.isr, *isr))
    state = trust.after(state, TrustEvent.JOINED_ISR, *without(isr, *state.isr))
    if not is_under_min_isr(isr, min_isr):
        state = trust.after(state, TrustEvent.MIN_ISR_MET, *state.elr, *state.last_known_elr)
    return replace(
        state,
        # Both lists keep the order of the replicas, which is the order of preference in elections.
        isr=isr,
        elr=tuple(r for r in state.replicas if r in state.elr),
        wanted_leader=state.wanted_leader if state.wanted_leader in isr else NO_LEADER,
    )
