"""Check the loss ledger against the committed records that replicas really truncated."""

from collections.abc import Iterator

from floodmark.metadata.ledger import Ledger
from floodmark.protocol.ids import TopicIdPartition
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.checks.verdicts import Excuse


def omissions(
    ledger: Ledger, key: TopicIdPartition, model: PartitionModel
) -> Iterator[tuple[str, Excuse | None]]:
    """Yield the losses that the ledger lacks so far. A broker reports just after it truncates."""
    losses = [each for each in ledger.losses.values() if (each.topic_id, each.partition) == key]
    spans = [saved.span for each in losses if each.election for saved in each.saved_ranges]
    for (batch, broker), is_destroyed in model.discarded.items():
        header = batch.header
        if not any(
            epoch == header.leader_epoch
            and first <= header.base_offset
            and header.last_offset < end
            for epoch, first, end in spans
        ):
            detail = f"broker {broker} cut the committed {batch}, and the ledger does not list it"
            yield detail, Excuse.LOST_SAVED_TAIL if is_destroyed else None
    serious = {each.election.leader_epoch for each in losses if each.election and each.is_serious}
    for batch, epochs in model.lost_by_elections.items():
        if batch.lost_in is not None and batch.lost_in not in serious:
            excuse = Excuse.LOST_BEFORE if serious.intersection(epochs) else None
            if batch.header.next_offset <= model.deleted_below:
                excuse = Excuse.DELETED_RECORD
            detail = f"epoch {batch.lost_in} lost the committed {batch}"
            yield f"{detail}, and its entry does not say so", excuse
    for each in losses:
        if each.awaiting:
            yield f"{each.id} still awaits {each.awaiting}", None
