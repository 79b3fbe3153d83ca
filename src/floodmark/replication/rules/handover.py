"""Moving leadership on purpose, without losing even an `acks=1` write.

A handover serves a controlled shutdown, a preferred election, a reassignment or a full disk.

1. While there are `successors`, the leader pauses writes from time to time (`Handover.try_pause`).
2. Once the waiting writes are done (`may_end_epoch`), it proposes one that has `caught_up`.
3. Until it knows the outcome, each write waits for the whole ISR (`required_acks`).
"""

from floodmark.metadata.model import NO_LEADER, BrokerInfo, PartitionState
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.rules.flush import are_on_one_machine
from floodmark.replication.rules.isr import NEVER, IsrTracker
from floodmark.replication.rules.trust import without

PAUSE_LIMIT_MS = 1000
DRAIN_MS = 200  # Waiting writes get this long to commit, so that their clients need not retry.
RETRY_MS = 5000


class Handover:
    """The pause in writes, for one leader epoch."""

    def __init__(self) -> None:
        self.in_doubt = False  # A successor has been proposed, and the outcome is not known.
        self._paused_ms = NEVER

    def try_pause(self, now_ms: int) -> bool:
        """Start a pause, unless the last attempt was so recent that writes would starve."""
        if now_ms - self._paused_ms < PAUSE_LIMIT_MS + RETRY_MS:
            return False
        self._paused_ms = now_ms
        return True

    def refuses_writes(self, now_ms: int, *, is_stopping: bool) -> bool:
        return is_stopping or now_ms - self._paused_ms < PAUSE_LIMIT_MS

    def may_end_epoch(self, now_ms: int, *, is_stopping: bool, has_waiting_writes: bool) -> bool:
        """A new leader epoch fails the writes that wait, so let them commit first."""
        is_drained = not has_waiting_writes or now_ms - self._paused_ms >= DRAIN_MS
        return is_drained and self.refuses_writes(now_ms, is_stopping=is_stopping)

    def required_acks(self, acks: int) -> int:
        """A proposal may be stored after the pause has ended.

        The successor would then lead without the writes since, so each must wait for the ISR.
        """
        return ACKS_ALL if acks == 1 and self.in_doubt else acks


def successors(
    state: PartitionState,
    brokers: dict[int, BrokerInfo],
    *,
    is_stopping: bool,
    is_reassigned: bool,
) -> list[int]:
    """The replicas that the leader should hand over to, in order of preference.

    `is_reassigned` says that the partition's reassignment can complete.
    """
    if is_stopping:
        others = without(state.isr, state.leader)
    elif is_reassigned and state.leader in state.removing:
        others = without(state.isr, *state.removing)
    else:
        return [] if state.wanted_leader == NO_LEADER else [state.wanted_leader]
    staying = [b for b in others if not brokers[b].stopping]
    return sorted(staying, key=lambda b: brokers[b].has_full_disk)


def successors_with_disk_space(
    state: PartitionState, brokers: dict[int, BrokerInfo], *, is_internal_topic: bool
) -> list[int]:
    """The same for a leader whose disk is full, once the metadata log says so.

    If full brokers were not left out, they would pass every partition around for ever.
    """
    if not brokers[state.leader].has_full_disk:
        return []
    found = [b for b in state.isr if not (brokers[b].has_full_disk or brokers[b].stopping)]
    if is_internal_topic:
        # A broker on this machine may only seem to have room, because the metadata store shares the
        # full disk. The handover could then not be stored, and a coordinator answers nobody while
        # one is in doubt.
        return [b for b in found if not are_on_one_machine((b, state.leader), brokers)]
    return found


def caught_up(brokers: list[int], tracker: IsrTracker, *, leader_end: int) -> list[int]:
    """Only a follower that has the leader's whole log, uncommitted records too, may take over."""
    return [b for b in brokers if tracker.followers[b].end_offset == leader_end]
