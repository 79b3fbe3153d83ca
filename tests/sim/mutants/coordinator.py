"""Mutants of the rules in `coordinator`."""

from floodmark.coordinator.group.classic_group import ClassicGroup
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.consumers import Owners
from floodmark.coordinator.group.offsets import Entry
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.runtime import CoordinatorShard
from floodmark.coordinator.transaction import marking, rules
from floodmark.coordinator.transaction.coordinator import TransactionShard
from floodmark.coordinator.transaction.verification import VerificationGuard
from tests.sim.mutants.mutation import Edit

MUTANTS = {
    "only a current member commits": [
        Edit(
            ClassicGroup.check_committer, "self.current(member_id, instance_id, generation)", "pass"
        ),
    ],
    "a commit is acknowledged only when it is replicated": [
        Edit(
            CoordinatorShard._append,
            "memoryview(batch), header)",
            "memoryview(batch), header); write.answer(ErrorCode.NONE)",
        ),
    ],
    "a new coordinator reads its whole log": [
        Edit(
            CoordinatorShard._read_some,
            "self._apply(",
            "(self.is_loaded or header.next_offset < below) and self._apply(",
        ),
    ],
    "an offset in a transaction is unstable": [
        Edit(GroupCoordinatorShard.is_unstable, "key in entry.held or ", "")
    ],
    "an offset waits for its marker": [
        Edit(GroupCoordinatorShard._apply, "header.is_transactional", "False")
    ],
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
        context.host.tasks.spawn(deliver_markers(context, self._peers, self.leader, state, at))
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
        Edit(VerificationGuard.check, "not self.is_granted", "False"),
    ],
    "a marker ends the permit to write": [
        Edit(
            VerificationGuard.is_overtaken,
            "self._last_marker_offset() != self._marker_offset",
            "False",
        ),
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
    "an open transaction times out": [
        Edit(TransactionShard._time_out, "id not in self._unsettled", "False"),
    ],
}
