"""Saying in words why a replica is out of sync."""

from floodmark.host.interface import NEVER
from floodmark.metadata.model import NO_LEADER, BrokerInfo, PartitionState
from floodmark.replication.leader import Leader


def why_out_of_sync(
    state: PartitionState, leader: Leader | None, info: BrokerInfo, now_ms: int
) -> str:
    """Empty if it is in sync, or if only the leader can tell."""
    if info.id in state.isr:
        return ""
    if info.fenced:
        return f"its broker is down: {info.fenced}"
    if info.has_full_disk:
        return "its broker has a full disk"
    if info.id in state.offline_replicas:
        return "its broker cannot use its log; see that broker's own log"
    if info.stopping:
        return "its broker is stopping"
    if leader is None:
        return "there is no leader to copy from" if state.leader == NO_LEADER else ""
    follower = leader.progress.followers[info.id]
    if follower.fetched_ms == NEVER or follower.broker_epoch != info.epoch:
        return "it has not fetched from this leader yet"
    behind = leader.log.end_offset - follower.end_offset
    if not behind:
        return "it has caught up, and is about to rejoin"
    silent_s = (now_ms - follower.fetched_ms) / 1000
    return f"it is {behind} record(s) behind, and last fetched {silent_s:.1f} s ago"
