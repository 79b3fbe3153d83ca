"""Safety rules, and the edit that takes each out of the broker.

`python -m tests.sim.mutants` prints how many random seeds it takes to catch each, and fails if one
is not caught.
"""

import inspect
import re
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from floodmark.broker.api import offset_fetch, txn_offset_commit
from floodmark.broker.membership import Membership
from floodmark.broker.metadata_copy import MetadataCopy
from floodmark.groups.consumer_group import ConsumerGroup
from floodmark.groups.consumers import Owners
from floodmark.groups.group import Group
from floodmark.groups.offsets import Entry
from floodmark.groups.shard import Shard
from floodmark.log import compaction, retention
from floodmark.log import recovery as log_recovery
from floodmark.log.producers import Producers
from floodmark.log.transactions import Transactions
from floodmark.metadata import ledger, moves, recovery, transitions
from floodmark.metadata.image import Image
from floodmark.metadata.journal import Journal
from floodmark.metadata.model import PartitionState
from floodmark.replication import bookkeeper, manager, offsets, startup
from floodmark.replication.fetcher import _Asked
from floodmark.replication.leader import Leader
from floodmark.replication.progress import Progress
from floodmark.replication.reads import Fetch, Read
from floodmark.replication.repair import Repairs
from floodmark.replication.replica import Replica
from floodmark.replication.state_log import StateLog
from floodmark.replication.storage import Storage
from floodmark.sim.runs import run_seed
from floodmark.sim.world.store import Store
from floodmark.transactions import marking, rules
from floodmark.transactions.coordinator import TransactionShard
from floodmark.transactions.enrolment import Permit

SEARCH_LIMIT = 3000


class Edit(NamedTuple):
    function: object
    old: str
    new: str


@contextmanager
def without(rule):
    """Swaps the functions' code, which reaches every name that they were imported under."""
    with ExitStack() as stack:
        edited = {}
        for function, old, new in RULES[rule]:
            function = getattr(function, "fget", function)
            source = edited.get(function) or textwrap.dedent(inspect.getsource(function))
            assert source.count(old) == 1, f"{function.__qualname__} no longer says {old!r}"
            edited[function] = re.sub(r"\A(@.*\n)+", "", source.replace(old, new))
        for function, source in edited.items():
            scope = {}
            exec(source, function.__globals__, scope)
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = scope[function.__name__].__code__
        yield


RULES = {
    "cut by epoch, never to the high watermark": [
        Edit(
            startup.find_logs,
            "    return found",
            """
    from floodmark.log.directory import Folder
    for key, log in found.logs.items():
        if (mark := found.committed.get(key, (0, 0))[1]) < log.end_offset:
            folder = Folder(log.directory, *key)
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
            Replica._step_down,
            "leader.resign()",
            "leader.resign(); self.left_waiting = leader._awaiting_commit",
        ),
        Edit(
            Replica.copy,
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
        Edit(Replica._apply_deletion, "deleted is None:", "deleted is None or leader.epoch:"),
    ],
    "an election counts deleted offsets as held": [
        Edit(
            Replica.decide, "epochs_as_leader(log, state.deletion)", "epochs_as_leader(log, None)"
        ),
    ],
    "nothing commits below min ISR": [Edit(Progress.advance, "not self.has_min_isr", "False")],
    "an unclean restart ends eligibility": [
        Edit(transitions.after_unclean_restart, "broker not in state.eligible", "True"),
    ],
    "recovery waits for every candidate": [
        Edit(recovery._absent, "(*state.eligible, *state.candidates)", "state.eligible"),
    ],
    "a retry is recognised": [Edit(Producers.check, "return base_offset", "return None")],
    "recovery checks checksums": [
        Edit(log_recovery._scan_active_segment, "not is_intact(", "False and is_intact("),
    ],
    "a newer epoch must contain the best candidate's log": [
        Edit(recovery.most_complete, " and report.contains(best)", ""),
    ],
    "min ISR comes from the metadata log": [
        Edit(
            Replica.update,
            "    if (state,",
            "    own = self._context.config.topic_defaults.get('min.insync.replicas', min_isr)\n"
            "    min_isr = min(int(own), len(state.replicas))\n    if (state,",
        ),
    ],
    "registering ends the old incarnation's roles": [
        Edit(Image._register, "self.is_running(broker)", "False"),
    ],
    "candidates are remembered after recovery": [
        Edit(transitions.after_best_log_election, "if record.unclean:", "if True:"),
    ],
    "a report ends with its broker's registration": [
        Edit(transitions.after_fencing, " if r.broker != broker", ""),
    ],
    "a log is fsynced when it is opened or cut": [
        Edit(log_recovery.open_log, "disk.sync(segment.path)", "pass"),
    ],
    "an append that timed out may still land": [
        Edit(Journal._fill, "await self._host.clock.sleep(RETRY_MS)", "return True"),
    ],
    "a trimmed position cannot be used again": [
        Edit(Store.append, "position != self.head + 1", "position in self.entries"),
    ],
    "a reader behind the snapshot loads it": [
        Edit(Journal._read_to_end, "self._adopt(await self._store.load_snapshot())", "return"),
    ],
    "the leader counts only what it has fsynced": [
        Edit(Leader.safe_end, "log.config.flush_messages == 1", "False"),
    ],
    "replicas on one machine fsync": [
        Edit(manager.ReplicaManager._update_topic, "if usual.flush_on_one_machine", "if False"),
    ],
    "the image knows when replicas have stopped fsyncing": [
        Edit(Image._with_flushing, "if flushes else None", "if flushes else state.flushes_since"),
    ],
    "a follower fsyncs before it fetches again": [
        Edit(Replica.owes_flush, "log.config.flush_messages == 1", "False"),
    ],
    "a marker vouches only for the last registered process": [
        Edit(startup.Found.vouch, " if each.incarnation == last.incarnation", ""),
    ],
    "a marker vouches only for logs that end where it says": [
        Edit(startup.Found.vouch, "!= end", "< 0"),
    ],
    "the same process registers as clean": [
        Edit(Membership._register_again, "clean=True", "clean=False"),
    ],
    "any later lossy election marks a tail": [
        Edit(Replica.cut_to_match, "> first_epoch", "== self.state.leader_epoch"),
    ],
    "writes wait while a handover is in doubt": [
        Edit(Leader.admit, "acks == 1 and self.handover.in_doubt", "False"),
    ],
    "with unclean election, writes end with the session": [
        Edit(Leader._is_followed_since, "self.log.config.unclean_leader_election or ", ""),
    ],
    "every broker fences": [
        Edit(
            Membership.watch_sessions,
            "elif self._trusts_silence():",
            "elif self._trusts_silence() and self._journal.image.controller == self._id:",
        ),
    ],
    "a replica that missed tombstones starts afresh": [
        Edit(Replica.must_rebuild, "max(log.end_offset, self._fits_purge) < purged", "False"),
    ],
    "the mark of purged tombstones comes back to the log's end": [
        Edit(Replica._lower_purge_mark, "log.origin.purged_through <= mark", "True"),
    ],
    "compaction stays below the high watermark": [
        Edit(compaction.plan_cleaning, "min(committed, log.durable_offset)", "log.end_offset"),
    ],
    "compaction keeps a producer's last batches": [
        Edit(
            compaction.Cleaning.survey, "header.producer_id in self._log.producers.by_id", "False"
        ),
    ],
    "retention stays below the high watermark": [
        Edit(retention.retained_from, "end > committed or ", ""),
        Edit(Replica.move_start, "min(offset, self.high_watermark)", "offset"),
    ],
    "only a current member commits": [
        Edit(Group.check_committer, "self.current(member_id, instance_id, generation)", "pass"),
    ],
    "a commit is acknowledged only when it is replicated": [
        Edit(
            StateLog._append,
            "memoryview(batch), header)",
            "memoryview(batch), header); write.answer(ErrorCode.NONE)",
        ),
    ],
    "a new coordinator reads its whole log": [
        Edit(
            StateLog._read_some,
            "self._apply(",
            "(self.is_loaded or header.next_offset < below) and self._apply(",
        ),
    ],
    "a move waits for min ISR among those that stay": [
        Edit(moves.has_arrived, "min(min_insync_replicas, len(target))", "1"),
    ],
    "a cancel keeps the copies that commits rely on": [
        Edit(moves.cancel_move, "remaining < image.min_isr(topic, state)", "False"),
    ],
    "newcomers do not count towards min ISR": [
        Edit(PartitionState.factor, "self.move.original if self.move else ", ""),
    ],
    "dropping a replica begins a new epoch": [
        Edit(transitions.after_move, "if dropped else", "if False else"),
    ],
    "a log is searched for lost records before it goes": [
        Edit(Storage._rescue, "disowned is None", "True"),
    ],
    "a tail is filed under the election that lost it": [
        Edit(ledger.blame, "each.leader_epoch > epoch", "each.leader_epoch == epoch + 1"),
    ],
    "a record that came back counts only once it has committed again": [
        Edit(bookkeeper._may_be_lost_again, "replica.is_below_min_isr", "False"),
    ],
    "a replica in the ISR holds nothing that was given up": [
        Edit(bookkeeper.Bookkeeper._is_rid_of, "self._me not in replica.state.isr", "True"),
    ],
    "an election that loses records a second time is not harmless": [
        Edit(ledger.Ledger.was_lost_again_by, "election is None", "True"),
    ],
    "a failed fsync is never retried": [Edit(Replica._may_flush, "return not", "return True or")],
    "a replaced broker exits": [
        Edit(Membership.check_registration, "if me is None:", "if me is None:\n        return"),
    ],
    "an offset in a transaction is unstable": [
        Edit(Shard.is_unstable, "key in entry.held or ", "")
    ],
    "only a current member commits in a transaction": [
        Edit(txn_offset_commit._commit, "entry.group.check_transactional_committer(", "slice(*("),
        Edit(txn_offset_commit._commit, "generation_id, commits\n            )", "generation_id))"),
    ],
    "an offset waits for its marker": [Edit(Shard._apply, "header.is_transactional", "False")],
    "a marker does not undo a later offset": [
        Edit(Entry.commit, "self.held.pop(key, None)", "pass"),
    ],
    "a successor gets a new epoch": [Edit(rules.initialise, "old.epoch + 1", "old.epoch")],
    "a successor aborts what is open": [
        Edit(rules.initialise, "old.status == Status.Ongoing", "False"),
    ],
    "the decision is committed before any marker": [
        Edit(
            TransactionShard._write,
            "    self._unsettled[id] = None",
            """    if state and state.is_ending:
        at, context = self.leader.log.end_offset, self._context
        context.tasks.spawn(deliver_markers(context, self._links, self.leader, state, at))
    self._unsettled[id] = None""",
        ),
    ],
    "a new coordinator resends markers": [
        Edit(TransactionShard._begin, "self._act_on(", "state.is_ending or self._act_on("),
    ],
    "a deposed coordinator's marker is refused": [
        Edit(
            marking.check_marker, "marker.coordinator_epoch < producer.coordinator_epoch", "False"
        ),
    ],
    "the coordinator confirms a transaction's first write": [
        Edit(Permit.check, "not self.is_granted", "False"),
    ],
    "a marker ends the permit to write": [
        Edit(Permit.is_overtaken, "self._last_marker_offset() != self._marker_offset", "False"),
    ],
    "every transaction raises the epoch": [
        Edit(
            rules.end_with_new_epoch,
            "prepare(old, commit=commit, new_id=new_id)",
            "replace(old, status=_preparing(commit), version=0)",
        ),
    ],
    "a late marker does not end the next transaction": [
        Edit(marking.check_marker, " + is_late", ""),
    ],
    "a repeated marker is not written": [Edit(marking.write_marker, "not is_repeat", "True")],
    "an uncommitted marker decides nothing": [
        Edit(Transactions.stable_below, "if self.unsettled:", "if False:"),
    ],
    "read_committed stops at the stable offset": [
        Edit(Fetch._readable_end, "self._only_decided", "False"),
    ],
    "a fetch names every abort that overlaps it": [
        Edit(
            Read.aborted_among, "aborted_within(self.offset, end)", "aborted_within(end - 1, end)"
        ),
    ],
    "ListOffsets stops at the stable offset": [
        Edit(offsets.find_offset, "if only_decided", "if False"),
    ],
    "a partition moves only once its owner lets go": [
        Edit(Owners.reconcile, "filter(self.is_free, target)", "target"),
    ],
    "a member is told of a partition that it must give up": [
        Edit(ConsumerGroup.advance, "self.assignment_epoch, owned)", "self.assignment_epoch, ())"),
        Edit(
            ConsumerGroup.heartbeat,
            "member.assigned.keys() != known",
            "known is None or known < set(member.assigned)",
        ),
        Edit(
            ConsumerGroup.heartbeat,
            "list(member.assigned) if",
            "list({*member.assigned, *(owned or ())}) if",
        ),
    ],
    "a coordinator proves that it still leads": [
        Edit(offset_fetch.offset_fetch, "await call.confirm_coordinator(", "slice("),
    ],
    "a segment that replaces a damaged one is checked from its start": [
        Edit(Repairs._treat, "checked is not segment", "False"),
    ],
    "a log that damage has shortened is no longer trusted": [
        Edit(Replica.attach, " or lost_to_damage", ""),
    ],
    "a damaged leader steps aside": [Edit(Repairs._may_step_aside, "not replica.leader", "True")],
    "a peer's shorter copy shows that the logs differ": [
        Edit(Repairs._patch_from, "end.offset >= dict(log.segments_with_ends())[segment]", "False"),
    ],
    "a newer copy may replace an open restore": [Edit(Journal._adopt, "old.open_restore or ", "")],
    "an entry of a newer restore needs its snapshot": [
        Edit(Journal._apply, "self.image.open_restore and", "False and"),
    ],
    "a loaded snapshot is in the broker's copy at once": [
        Edit(MetadataCopy.snapshot_loaded, "self._append(", "len("),
    ],
    "a log of unknown topic stays until it can be spared": [
        Edit(Storage.create_again, "if is_dispensable and", "if"),
    ],
    "damage that the peers have deleted is beyond repair": [
        Edit(Repairs._patch_from, "end.offset < log.start_offset", "False"),
    ],
    "an open transaction times out": [
        Edit(TransactionShard._time_out, "id not in self._unsettled", "False"),
    ],
    "an older producer epoch is refused": [
        Edit(Producers.check, "header.producer_epoch < producer.epoch", "False"),
    ],
    "a producer's first batch is not overtaken": [
        Edit(Leader._first_sequence, "if self.log.end_offset else 0", ""),
    ],
}

# Those that random runs must catch too. Each also has a scenario or a directed test.
CAUGHT_AT_RANDOM = [
    "a log that ends in an epoch the leader lacks has forked",
    "waiting writes fail when the leader steps down",
    "cut by epoch, never to the high watermark",
    "a forked fetch does not count",
    "requests name the leader's epoch",
    "a proposed newcomer is waited for",
    "a laggard is waited for until its removal is stored",
    "joining takes more than reaching the high watermark",
    "nothing commits below min ISR",
    "an unclean restart ends eligibility",
    "a retry is recognised",
    "recovery checks checksums",
    "registering ends the old incarnation's roles",
    "a replica that missed tombstones starts afresh",
    "only a current member commits",
    "a commit is acknowledged only when it is replicated",
    "a new coordinator reads its whole log",
    "only the incarnation that caught up may join",
    "a new leader withholds the end offset",
    "a tail is filed under the election that lost it",
    "an offset in a transaction is unstable",
    "an offset waits for its marker",
    "a successor aborts what is open",
    "a new coordinator resends markers",
    "the coordinator confirms a transaction's first write",
]


def catch(rule, seeds):
    """The outcome of the first of these seeds that fails without the rule."""
    with without(rule):
        return next((outcome for outcome in map(run_seed, seeds) if outcome.failure), None)


def _search(rule):
    """Whether seeds catch the removal of the rule, and a line that says how."""
    outcome = catch(rule, range(SEARCH_LIMIT))
    if outcome is None:
        return False, f"not caught   {rule}"
    if run_seed(outcome.seed).failure:
        return False, f"not shown    {rule}: seed {outcome.seed} fails with the rule too"
    return True, f"{outcome.seed + 1:4} seed(s) {rule}: {outcome.failure.guarantee}"


if __name__ == "__main__":
    missed = 0
    with ProcessPoolExecutor() as pool:
        for is_caught, line in pool.map(_search, sys.argv[1:] or CAUGHT_AT_RANDOM):
            print(line, flush=True)
            missed += not is_caught
    sys.exit(f"{missed} mutant(s) were not caught." if missed else 0)
