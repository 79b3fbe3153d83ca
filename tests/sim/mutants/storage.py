"""Mutants of the rules in `storage` and `losses`, and of the ledger's."""

from floodmark.log import retention
from floodmark.log.directory import PartitionDir
from floodmark.losses import reporter
from floodmark.metadata import ledger
from floodmark.replication.rules.truncation import TailStatus, Truncation
from floodmark.storage.loading import LoadedLogs, LogLoader
from floodmark.storage.log_files import LogFiles
from floodmark.storage.replica_log import ReplicaLog
from tests.sim.mutants.mutation import Instead, always


async def truncates_to_the_high_watermark(real, loader):
    loaded = await real(loader)
    for key, log in loaded.logs.items():
        if (offset := loaded.committed.get(key, (0, 0))[1]) < log.end_offset:
            truncation = Truncation(offset, TailStatus.NEVER_COMMITTED)
            directory = PartitionDir(log.directory, *key)
            loaded.logs[key] = await loader._files.truncate(directory, log, truncation)
    return loaded


async def saves_nothing(real, files, directory, log):
    return log


def looks_only_at_the_next_election(real, elections, epoch, offset):
    return real([each for each in elections if each.leader_epoch == epoch + 1], epoch, offset)


MUTANTS = {
    "truncate by epoch, never to the high watermark": [
        Instead(LogLoader.load, truncates_to_the_high_watermark)
    ],
    "a clean shutdown covers only the last registered process": [
        Instead(LoadedLogs.marker_of, lambda real, self, last: next(iter(self.clean_stops), None))
    ],
    "a clean shutdown covers only logs that end where it says": [
        always(LoadedLogs._changed_since, ())
    ],
    "the mark of purged tombstones comes back to the log's end": [
        always(ReplicaLog.maybe_lower_purge_offset, False)
    ],
    "retention stays below the high watermark": [
        Instead(
            retention.retention_start_offset,
            lambda real, log, **times: real(log, **{**times, "committed": log.end_offset}),
        ),
        Instead(ReplicaLog._deletable_below, lambda real, self, offset: offset),
    ],
    "a failed fsync is never retried": [always(ReplicaLog._may_flush, True)],
    "a log that damage has shortened is no longer trusted": [
        always(ReplicaLog._was_shortened_by_damage, False)
    ],
    "a log of unknown topic stays until it can be spared": [
        Instead(LogFiles.create_again, lambda real, *a, **_: real(*a, can_be_spared=True))
    ],
    "a log is searched for lost records before it goes": [
        Instead(LogFiles._save_lost_records, saves_nothing)
    ],
    "a tail is filed under the election that lost it": [
        Instead(ledger.election_that_lost, looks_only_at_the_next_election)
    ],
    "a record that came back counts only once it has committed again": [
        always(reporter._may_be_lost_again, False)
    ],
    "a replica in the ISR holds nothing that was given up": [
        always(reporter.LossReporter._matches_leader, False)
    ],
    "an election that loses records a second time is not harmless": [
        always(ledger.Ledger.was_lost_again_by, False)
    ],
}
