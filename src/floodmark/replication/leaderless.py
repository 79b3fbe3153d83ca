"""A replica's part in unclean recovery, when no replica could be elected cleanly.

Each running replica first reports its log to the metadata log. Every replica then makes the same
choice from those reports (`rules/election.py`), and the winner proposes its own election.
"""

from floodmark.log.epochs import NO_EPOCH, LeaderEpochCache
from floodmark.log.log import Log
from floodmark.metadata.image import Image
from floodmark.metadata.ledger import election_that_lost
from floodmark.metadata.model import Deletion, HighWatermarkCheckpoint, LogReport, PartitionState
from floodmark.metadata.records import ElectBestLog, MetadataRecord, ReportLog
from floodmark.replication.rules.election import choose_by_logs, needs_operator
from floodmark.replication.rules.truncation import truncate_fully_to_lead
from floodmark.storage.replica_log import ReplicaLog

REPORTED_EPOCHS = 16


def propose_recovery(
    image: Image, state: PartitionState, me: int, replica_log: ReplicaLog, wall_ms: int
) -> list[MetadataRecord]:
    key, log = replica_log.key, replica_log.log
    assert log is not None
    if all(report.broker != me for report in state.reports):
        epochs, end_offset = _log_as_leader(log, state.deletion)
        ends = epochs.newest_end_offsets(REPORTED_EPOCHS, end_offset)
        known_from = epochs.starts[-len(ends)][1] if ends else 0
        return [ReportLog(*key, LogReport(me, ends, known_from, _committed(image, replica_log)))]
    choice = choose_by_logs(state, image.brokers, allow_unclean=log.config.unclean_leader_election)
    if (
        not choice
        or choice.leader != me
        or needs_operator(state, choice, winner_end=log.end_offset)
    ):
        return []
    return [ElectBestLog(*key, *choice, wall_ms)]


def _log_as_leader(log: Log, deletion: Deletion | None) -> tuple[LeaderEpochCache, int]:
    """An election compares the epochs and the end offset that each log would lead with.

    Otherwise the ledger would call deleted records lost, and offer to bring them back.
    """
    if truncation := truncate_fully_to_lead(log.end_offset, deletion):
        return LeaderEpochCache(list(truncation.start.epochs)), truncation.start.base_offset
    return log.epochs, log.end_offset


def _committed(image: Image, replica_log: ReplicaLog) -> HighWatermarkCheckpoint | None:
    """The high watermark that this replica remembers, unless an earlier election has lost it."""
    epoch, offset, _ = committed = replica_log.checkpoint
    if image.format < 3 or epoch <= NO_EPOCH:
        return None
    elections = image.ledger.elections(replica_log.key)
    return None if election_that_lost(elections, epoch, offset - 1) else committed
