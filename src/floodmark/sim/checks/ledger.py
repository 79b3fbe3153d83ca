"""Holds the loss ledger to the committed records that replicas really threw away."""

from floodmark.metadata.ledger import Key, Ledger
from floodmark.sim.checks.partition import PartitionTruth


def unfiled(ledger: Ledger, key: Key, truth: PartitionTruth, *, disks_failed: bool) -> str:
    """What is still missing. A broker reports a moment after it cuts."""
    losses = [each for each in ledger.losses.values() if (each.topic_id, each.partition) == key]
    spans = [piece.span for each in losses if each.election for piece in each.pieces]
    for batch, broker in truth.thrown_away:
        header = batch.header
        if not any(
            epoch == header.leader_epoch
            and first <= header.base_offset
            and header.last_offset < end
            for epoch, first, end in spans
        ):
            return f"broker {broker} cut the committed {batch}, and the ledger does not list it"
    # A failed fsync drops writes with no sign that a restarted broker could find.
    readable = (b for b in truth.given_up if b.header.next_offset > truth.deleted_below)
    is_lossy = not disks_failed and any(batch.lost_in is not None for batch in readable)
    if is_lossy and not any(each.is_serious for each in losses):
        return "records were lost, and every entry says that none was"
    return next((f"{each.id} still awaits {each.awaiting}" for each in losses if each.awaiting), "")
