"""Changing which brokers hold a partition, without ever relying on fewer copies (KIP-455).

1. `start` adds the target replicas to the original ones. They copy the log like any follower.
2. The leader admits them to the ISR, by the usual rule.
3. Once `can_complete`, the leader proposes `complete`, which drops the other replicas. If the
   leader is one of those, it first hands over.
"""

from msgspec.structs import replace

from floodmark.metadata.model import PartitionState, Reassignment
from floodmark.replication.rules import trust
from floodmark.replication.rules.election import with_leader
from floodmark.replication.rules.isr import with_isr
from floodmark.replication.rules.min_isr import effective_min_isr, is_under_min_isr
from floodmark.replication.rules.trust import Trust, TrustEvent, trust_in, without


def start(state: PartitionState, target: tuple[int, ...]) -> PartitionState:
    """No replica is dropped yet, not even one that an earlier, replaced reassignment added."""
    original = state.original_replicas
    replicas = (*target, *without(state.replicas, *target))
    only_reorders = sorted(original) == sorted(replicas) == sorted(target)
    return replace(
        state,
        replicas=replicas,
        isr=tuple(r for r in replicas if r in state.isr),
        reassignment=None if only_reorders else Reassignment(original, target),
    )


def can_complete(state: PartitionState, min_insync_replicas: int) -> bool:
    """True once every added replica is in sync, and the target alone can meet the minimum ISR."""
    if state.reassignment is None:
        return False
    min_isr = effective_min_isr(min_insync_replicas, len(state.reassignment.target))
    target_isr = without(state.isr, *state.removing)
    return not without(state.adding, *state.isr) and not is_under_min_isr(target_isr, min_isr)


def leader_may_complete(state: PartitionState, *, may_end_epoch: bool) -> bool:
    """Dropping replicas begins a new leader epoch, so it waits for a pause as a handover does."""
    return state.leader in state.target_replicas and (may_end_epoch or not state.removing)


def can_cancel(state: PartitionState, min_isr: int) -> bool:
    """False if going back to the original replicas would drop copies that commits rely on."""
    added = without(state.replicas, *state.original_replicas)
    drops_no_copy = all(trust_in(state, broker) is Trust.UNTRUSTED for broker in added)
    return drops_no_copy or not is_under_min_isr(without(state.isr, *added), min_isr)


def complete(
    state: PartitionState, replicas: tuple[int, ...], min_insync_replicas: int
) -> PartitionState:
    """Keep only these replicas: the target, or the original ones if it is cancelled."""
    dropped = without(state.replicas, *replicas)
    offline = without(state.offline_replicas, *dropped)
    state = trust.after(state, TrustEvent.REMOVED, *dropped)
    state = replace(state, replicas=replicas, reassignment=None, offline_replicas=offline)
    state = with_isr(state, state.isr, effective_min_isr(min_insync_replicas, len(replicas)))
    # A dropped replica may be added again, empty. A new epoch voids what it fetched before.
    return with_leader(state, state.leader) if dropped else state
