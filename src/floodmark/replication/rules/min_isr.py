"""The minimum ISR: how many replicas must hold a record before it can be committed.

While the ISR is smaller than that, a partition is "under min ISR", and:

- `acks=all` writes are refused, and those that already wait fail (`refuses_write`);
- the high watermark stands still, also for `acks=1` writes (`high_watermark`);
- so a replica that leaves the ISR still holds every committed record, and may be elected (`trust`).

The last two are KIP-966. Before it, `min.insync.replicas` only refused writes.
"""

from floodmark.metadata.model import PartitionState
from floodmark.protocol.resources import ACKS_ALL


def effective_min_isr(min_insync_replicas: int, replication_factor: int) -> int:
    """The setting is capped, since a partition with fewer replicas could never commit."""
    return min(min_insync_replicas, replication_factor)


def is_under_min_isr(isr: tuple[int, ...], min_isr: int) -> bool:
    return len(isr) < min_isr


def refuses_write(acks: int, isr: tuple[int, ...], min_isr: int) -> bool:
    """Other writes are appended, but no consumer sees them until the ISR has grown again."""
    return acks == ACKS_ALL and is_under_min_isr(isr, min_isr)


def can_spare_replica(state: PartitionState, broker: int, min_isr: int) -> bool:
    """True if the other in-sync replicas suffice, so this one may drop its log and copy it anew."""
    others = len(state.isr) - (broker in state.isr)
    # If the minimum asks for every replica, all the others must do, or none could be repaired.
    return others >= max(min(min_isr, state.replication_factor - 1), 1)
