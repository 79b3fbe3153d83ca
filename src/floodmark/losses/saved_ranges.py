"""Dividing a truncated tail into ranges, each with the ledger entry that it belongs to."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from floodmark.log.tails import SavedTails, Tail
from floodmark.losses.outcomes import TxnOutcome, TxnOutcomes, span_of
from floodmark.metadata.ledger import Election, SavedRange, election_that_lost, loss_id
from floodmark.protocol.batch import BatchHeader, is_intact
from floodmark.protocol.ids import TopicIdPartition
from floodmark.protocol.markers import read_marker


def divide_tail(
    tails: SavedTails,
    name: str,
    tail: Tail,
    key: TopicIdPartition,
    elections: Sequence[Election],
    broker: int,
) -> list[tuple[str, SavedRange]]:
    """Return each range with the id of its ledger entry. This blocks."""

    def epoch_and_election(batch: tuple[int, BatchHeader]) -> tuple[int, int | None]:
        _, header = batch
        election = election_that_lost(elections, header.leader_epoch, header.last_offset)
        return header.leader_epoch, election.leader_epoch if election else None

    found = []
    outcomes: defaultdict[str, TxnOutcomes] = defaultdict(TxnOutcomes)
    for (epoch, lost_in), batches in groupby(tails.headers(name, tail), epoch_and_election):
        id = loss_id(key, epoch if lost_in is None else lost_in, of_election=lost_in is not None)
        saved, transactional = None, []
        for position, header in batches:
            saved = saved or SavedRange(broker, name, position, 0, span_of(header), 0)
            saved = replace(
                saved,
                size=saved.size + header.size,
                span=saved.span._replace(end_offset=header.next_offset),
                records=saved.records + (0 if header.is_control else header.record_count),
            )
            marker = tails.read(name, position, header.size) if header.is_control else b""
            is_readable = len(marker) == header.size and is_intact(memoryview(marker), header)
            outcomes[id].track_batch(header, commit=is_readable and read_marker(marker).commit)
            transactional += [header] if header.is_transactional else []
        assert saved is not None
        found.append((id, saved, transactional))
    return [(id, _with_outcomes(saved, headers, outcomes[id])) for id, saved, headers in found]


def _with_outcomes(
    saved: SavedRange, headers: list[BatchHeader], outcomes: TxnOutcomes
) -> SavedRange:
    def count(outcome: TxnOutcome) -> int:
        return sum(each.record_count for each in headers if outcomes.of(each) == outcome)

    return replace(saved, aborted=count("aborted"), undecided=count("undecided"))
