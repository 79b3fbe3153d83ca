"""Holds the loss ledger to the committed records that replicas really threw away."""

from floodmark.metadata.ledger import Key, Ledger
from floodmark.sim.checks.guarantees import Guarantee
from floodmark.sim.checks.partition import PartitionTruth


def unfiled(ledger: Ledger, key: Key, truth: PartitionTruth) -> str:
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
    return next((f"{each.id} still awaits {each.awaiting}" for each in losses if each.awaiting), "")


def check_election_is_listed(ledger: Ledger, key: Key, truth: PartitionTruth) -> None:
    """For one that has just lost records, and that no failed fsync explains."""
    if not ledger.elections(key)[-1].suspect:
        truth.broke(Guarantee.LEDGER, "an election lost records, and is listed as harmless")
