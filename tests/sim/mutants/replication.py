"""Mutants of the rules in `replication`."""

from floodmark.log import retention
from floodmark.losses import reporter
from floodmark.metadata import reassignments, recovery, transitions
from floodmark.metadata.model import PartitionState
from floodmark.replication import manager, offsets
from floodmark.replication.fetcher import _Asked
from floodmark.replication.leader import Leader
from floodmark.replication.partition import Partition
from floodmark.replication.progress import Progress
from floodmark.replication.reads import Fetch, Read
from floodmark.replication.repair import Repairs
from floodmark.storage import loading
from floodmark.storage.log_manager import Storage
from tests.sim.mutants.mutation import Edit

MUTANTS = {
    "cut by epoch, never to the high watermark": [
        Edit(
            loading.find_logs,
            "    return found",
            """
    from floodmark.log.directory import PartitionDir
    for key, log in found.logs.items():
        if (mark := found.committed.get(key, (0, 0))[1]) < log.end_offset:
            folder = PartitionDir(log.directory, *key)
            found.logs[key] = await storage.cut(folder, log, mark, "never committed")
    return found""",
        ),
    ],
    "a log that ends in an epoch the leader lacks has forked": [
        Edit(Leader.divergence, "epoch < last_epoch or end < offset", "end < offset"),
    ],
    "a forked fetch does not count": [
        Edit(Fetch.count_for, "elif read.diverging is None:", "else:"),
    ],
    "requests name the leader's epoch": [Edit(manager.check_epoch, "believed != -1", "False")],
    "a reply from the old leader is ignored": [
        Edit(_Asked.still_holds, "replica.state.leader_epoch == self.epoch", "True"),
        Edit(_Asked.still_holds, "replica.source is not None", "True"),
        Edit(manager.ReplicaManager._route, "old.drop(replica)", "pass"),
    ],
    "waiting writes fail when the leader steps down": [
        Edit(
            Leader.resign,
            "_end_all(writes, ErrorCode.NOT_LEADER_OR_FOLLOWER)",
            "pass",
        ),
        Edit(
            Partition._step_down,
            "leader.resign()",
            "leader.resign(); self.left_waiting = leader._awaiting_commit",
        ),
        Edit(
            Partition.copy,
            "    for header, batch in",
            """    for done, end in list(getattr(self, "left_waiting", {}).items()):
        if end <= leader_high_watermark:
            del self.left_waiting[done]
            done(ErrorCode.NONE)
    for header, batch in""",
        ),
    ],
    "a proposed newcomer is waited for": [
        Edit(Progress.must_wait_for, " or broker in self.joining", ""),
    ],
    "a laggard is waited for until its removal is stored": [
        Edit(
            Leader.decide, "    return [ChangeIsr", "    progress.isr = isr\n    return [ChangeIsr"
        ),
    ],
    "joining takes more than reaching the high watermark": [
        Edit(Progress.holds_all_committed, ", self.epoch_start)", ", 0)"),
        Edit(
            Progress.may_join, "not self.lags(broker, leader_end=leader_end, now_ms=now_ms)", "True"
        ),
    ],
    "a new leader withholds the end offset": [
        Edit(offsets.find_offset, "not leader.knows_latest_offset", "False"),
    ],
    "only the incarnation that caught up may join": [
        Edit(Progress.is_same_incarnation, "follower.broker_epoch == broker_epoch", "True"),
    ],
    "lag is the age of the oldest record that a follower lacks": [
        Edit(Progress._note_fetch_from_behind, "ends.append(", "ends.clear(); ends.append("),
    ],
    "a leader applies the deletion that the metadata holds": [
        Edit(Partition._apply_deletion, "deleted is None:", "deleted is None or leader.epoch:"),
    ],
    "an election counts deleted offsets as held": [
        Edit(
            Partition.decide, "epochs_as_leader(log, state.deletion)", "epochs_as_leader(log, None)"
        ),
    ],
    "nothing commits below min ISR": [Edit(Progress.advance, "not self.has_min_isr", "False")],
    "an unclean restart ends eligibility": [
        Edit(transitions.after_unclean_restart, "broker not in state.elr", "True"),
    ],
    "recovery waits for every candidate": [
        Edit(recovery._absent, "(*state.elr, *state.last_known_elr)", "state.elr"),
    ],
    "a newer epoch must contain the best candidate's log": [
        Edit(recovery.most_complete, " and report.contains(best)", ""),
    ],
    "min ISR comes from the metadata log": [
        Edit(
            Partition.update,
            "    if (state,",
            "    own = self._context.config.topic_defaults.get('min.insync.replicas', min_isr)\n"
            "    min_isr = min(int(own), len(state.replicas))\n    if (state,",
        ),
    ],
    "candidates are remembered after recovery": [
        Edit(transitions.after_best_log_election, "if record.unclean:", "if True:"),
    ],
    "a report ends with its broker's registration": [
        Edit(transitions.after_fencing, " if r.broker != broker", ""),
    ],
    "the leader counts only what it has fsynced": [
        Edit(Leader.safe_end, "log.config.flush_messages == 1", "False"),
    ],
    "replicas on one machine fsync": [
        Edit(manager.ReplicaManager._update_topic, "if usual.flush_on_one_machine", "if False"),
    ],
    "a follower fsyncs before it fetches again": [
        Edit(Partition.owes_flush, "log.config.flush_messages == 1", "False"),
    ],
    "a marker vouches only for the last registered process": [
        Edit(loading.LoadedLogs.had_clean_shutdown, " if each.incarnation == last.incarnation", ""),
    ],
    "a marker vouches only for logs that end where it says": [
        Edit(loading.LoadedLogs.had_clean_shutdown, "!= end", "< 0"),
    ],
    "any later lossy election marks a tail": [
        Edit(Partition.cut_to_match, "> first_epoch", "== self.state.leader_epoch"),
    ],
    "writes wait while a handover is in doubt": [
        Edit(Leader.check_can_append, "acks == 1 and self.handover.in_doubt", "False"),
    ],
    "with unclean election, writes end with the session": [
        Edit(Leader._is_followed_since, "self.log.config.unclean_leader_election or ", ""),
    ],
    "a replica that missed tombstones starts afresh": [
        Edit(Partition.must_rebuild, "max(log.end_offset, self._fits_purge) < purged", "False"),
    ],
    "the mark of purged tombstones comes back to the log's end": [
        Edit(Partition._lower_purge_mark, "log.origin.purged_through <= mark", "True"),
    ],
    "retention stays below the high watermark": [
        Edit(retention.retained_from, "end > committed or ", ""),
        Edit(Partition.move_start, "min(offset, self.high_watermark)", "offset"),
    ],
    "a move waits for min ISR among those that stay": [
        Edit(reassignments.can_complete_reassignment, "min(min_insync_replicas, len(target))", "1"),
    ],
    "a cancel keeps the copies that commits rely on": [
        Edit(reassignments.cancel_reassignment, "remaining < image.min_isr(topic, state)", "False"),
    ],
    "newcomers do not count towards min ISR": [
        Edit(
            PartitionState.replication_factor,
            "self.reassignment.original if self.reassignment else ",
            "",
        ),
    ],
    "dropping a replica begins a new epoch": [
        Edit(transitions.after_move, "if dropped else", "if False else"),
    ],
    "a log is searched for lost records before it goes": [
        Edit(Storage._rescue, "disowned is None", "True"),
    ],
    "a record that came back counts only once it has committed again": [
        Edit(reporter._may_be_lost_again, "replica.is_below_min_isr", "False"),
    ],
    "a replica in the ISR holds nothing that was given up": [
        Edit(reporter.LossReporter._is_rid_of, "self._me not in replica.state.isr", "True"),
    ],
    "a failed fsync is never retried": [Edit(Partition._may_flush, "return not", "return True or")],
    "read_committed stops at the stable offset": [
        Edit(Fetch._readable_end, "self._read_committed", "False"),
    ],
    "a fetch names every abort that overlaps it": [
        Edit(
            Read.aborted_among, "aborted_within(self.offset, end)", "aborted_within(end - 1, end)"
        ),
    ],
    "ListOffsets stops at the stable offset": [
        Edit(offsets.find_offset, "if read_committed", "if False"),
    ],
    "a segment that replaces a damaged one is checked from its start": [
        Edit(Repairs._treat, "checked is not segment", "False"),
    ],
    "a log that damage has shortened is no longer trusted": [
        Edit(Partition.attach, " or lost_to_damage", ""),
    ],
    "a damaged leader steps aside": [Edit(Repairs._may_step_aside, "not replica.leader", "True")],
    "a peer's shorter copy shows that the logs differ": [
        Edit(Repairs._patch_from, "end.offset >= dict(log.segments_with_ends())[segment]", "False"),
    ],
    "a log of unknown topic stays until it can be spared": [
        Edit(Storage.create_again, "if is_dispensable and", "if"),
    ],
    "damage that the peers have deleted is beyond repair": [
        Edit(Repairs._patch_from, "end.offset < log.start_offset", "False"),
    ],
    "a producer's first batch is not overtaken": [
        Edit(Leader._first_sequence, "if self.log.end_offset else 0", ""),
    ],
}
