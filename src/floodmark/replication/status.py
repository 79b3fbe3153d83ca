"""Saying in words why a partition has no leader, or why a replica is out of sync."""

from floodmark.events import name_brokers
from floodmark.metadata.image import Image
from floodmark.metadata.model import NO_LEADER, BrokerInfo, PartitionState
from floodmark.replication.leader import Leader
from floodmark.replication.rules.election import awaited_replicas
from floodmark.replication.rules.isr import NEVER


def why_offline(image: Image, state: PartitionState) -> str:
    """Empty if the partition has a leader."""
    if state.leader != NO_LEADER:
        return ""
    if absent := awaited_replicas(state, image.brokers):
        return (
            f"waiting for {name_brokers(absent)}, which may hold committed records that no running "
            "replica has; an unclean election gives those up"
        )
    return "the replicas are comparing their logs to elect the most complete"


def why_out_of_sync(
    state: PartitionState, leader: Leader | None, info: BrokerInfo, now_ms: int
) -> str:
    """Empty if the replica is in sync, or if only the leader can tell."""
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
    follower = leader.tracker.followers[info.id]
    if follower.fetches.latest_ms == NEVER or follower.broker_epoch != info.epoch:
        return "it has not fetched from this leader yet"
    behind = leader.log.end_offset - follower.end_offset
    if not behind:
        return "it has caught up, and is about to rejoin"
    silent_s = (now_ms - follower.fetches.latest_ms) / 1000
    return f"it is {behind} record(s) behind, and last fetched {silent_s:.1f} s ago"
