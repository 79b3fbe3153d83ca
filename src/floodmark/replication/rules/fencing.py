"""Keeping a leader that has been replaced from acting as one.

Such a leader cannot commit, because its followers fetch only from the leader of the epoch that they
know. But it could still acknowledge `acks=1` writes, or report offsets that are out of date.
"""

from floodmark.metadata.model import PartitionState
from floodmark.protocol.errors import ErrorCode
from floodmark.replication.rules.isr import IsrTracker

ANY_EPOCH = -1


def check_leader_epoch(requested: int, current: int) -> ErrorCode:
    """A request names the leader epoch that its sender knows, and both must agree (KIP-320)."""
    if requested in (ANY_EPOCH, current):
        return ErrorCode.NONE
    return ErrorCode.FENCED_LEADER_EPOCH if requested < current else ErrorCode.UNKNOWN_LEADER_EPOCH


def must_prove_leadership(now_ms: int, session_expires_ms: int) -> bool:
    """A broker without a session may have been fenced, so its leaders need the proof below."""
    return now_ms >= session_expires_ms


def has_no_successor_as_of(
    time_ms: int, state: PartitionState, tracker: IsrTracker, *, unclean_election: bool
) -> bool:
    """True if every replica that could replace this leader was still following it at that time.

    This lets a healthy partition go on while the metadata store is away.
    """
    if len(state.replicas) == 1:
        return True
    # A replica outside the ISR need not fetch, so nothing is proved if such a one can be elected.
    if unclean_election or len(state.isr) == 1 or has_eligible_outsiders(state):
        return False
    followers = tracker.maximal_isr()
    for follower in followers:
        follower.credit_idle_fetches()
    # A fetch may have lain in a socket while the leader was frozen. So it proves that its sender
    # was following only as of the fetch before it.
    return all(follower.fetches.previous_ms >= time_ms for follower in followers)


def has_eligible_outsiders(state: PartitionState) -> bool:
    """Under min ISR, the ELR can elect a leader while the whole ISR still follows the old one."""
    return bool(state.elr)
