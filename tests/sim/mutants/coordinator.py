"""Mutants of the rules in `coordinator`."""

from unittest.mock import patch

from msgspec.structs import replace

from floodmark.coordinator.group.classic_group import ClassicGroup
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.consumer_member import PartitionOwners
from floodmark.coordinator.group.offsets import GroupEntry
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.runtime import CoordinatorShard
from floodmark.coordinator.transaction import rules
from floodmark.coordinator.transaction.coordinator import TransactionShard
from floodmark.coordinator.transaction.marker_writer import (
    UNKNOWN_DECISION,
    check_marker,
    write_marker,
)
from floodmark.coordinator.transaction.records import Status
from floodmark.coordinator.transaction.verification import VerificationGuard
from floodmark.protocol.errors import ErrorCode
from tests.sim.mutants.mutation import Instead, always


def _assuming(**attributes):
    """Return a mutant that runs a method while its object has these attributes."""

    def mutant(real, self, *arguments):
        with patch.multiple(self, **attributes):
            return real(self, *arguments)

    return mutant


def _acknowledge_at_once(real, shard):
    real(shard)
    for batch in list(shard._appended):
        batch.answer(ErrorCode.NONE)


def _load_without_the_last_batch(real, shard, header, batch):
    if shard.is_loaded or header.next_offset < shard.leader.high_watermark:
        yield from real(shard, header, batch)


def _keep_pending_offsets(real, entry, key, commit):
    with patch.object(entry, "txn_offsets", {}):
        real(entry, key, commit)


def _keep_the_epoch(real, old, *arguments, **keywords):
    new = real(old, *arguments, **keywords)
    return replace(new, epoch=old.epoch) if old and not new.is_ending else new


def _overlook_the_open_transaction(real, old, *arguments, **keywords):
    is_open = old and old.status == Status.Ongoing
    return real(replace(old, status=Status.Empty) if is_open else old, *arguments, **keywords)


def _end_in_the_same_epoch(real, old, *arguments, **keywords):
    new = real(old, *arguments, **keywords)
    return old if new is old else replace(old, status=new.status, version=0)


def _send_markers_at_once(real, shard, id, state, done):
    if state and state.is_ending:
        shard._markers.deliver(shard.leader, state, shard.leader.log.end_offset, lambda: None)
    real(shard, id, state, done)


def _overlook_decided_transactions(real, shard):
    undecided = {id: state for id, state in shard.by_id.items() if not state.is_ending}
    with patch.object(shard, "by_id", undecided):
        steps = list(real(shard))
    yield from steps


def _hide_revocations(real, group, member, epoch, owned, *, done, **keywords):
    kept = {*member.assigned, *(owned or ())}

    def reply(result):
        if result.partitions is not None:
            result = result._replace(partitions=sorted({*result.partitions, *kept}))
        done(result)

    real(group, member, epoch, owned, done=reply, **keywords)


MUTANTS = {
    "only a current member commits": [
        Instead(ClassicGroup.check_committer, _assuming(current_member=lambda *named: None)),
    ],
    "a commit is acknowledged only when it is replicated": [
        Instead(CoordinatorShard._append_batches, _acknowledge_at_once),
    ],
    "a new coordinator reads its whole log": [
        Instead(GroupCoordinatorShard._replay, _load_without_the_last_batch),
        Instead(TransactionShard._replay, _load_without_the_last_batch),
    ],
    "an offset in a transaction is unstable": [
        Instead(
            GroupCoordinatorShard.is_unstable,
            lambda real, shard, key: (
                real(shard, key) and key in shard.entries[key.group].uncommitted
            ),
        ),
    ],
    "an offset waits for its marker": [
        Instead(
            GroupEntry.add_txn_offset,
            lambda real, entry, key, producer_id, commit: entry.commit(key, commit),
        ),
    ],
    "a marker does not undo a later offset": [Instead(GroupEntry.commit, _keep_pending_offsets)],
    "a successor gets a new epoch": [Instead(rules.initialise, _keep_the_epoch)],
    "a successor aborts what is open": [Instead(rules.initialise, _overlook_the_open_transaction)],
    "the decision is committed before any marker": [
        Instead(TransactionShard._write, _send_markers_at_once),
    ],
    "a new coordinator resends markers": [
        Instead(TransactionShard._on_loaded, _overlook_decided_transactions),
    ],
    "a deposed coordinator's marker is refused": [
        Instead(
            check_marker,
            lambda real, log, marker, version: real(
                log, marker._replace(coordinator_epoch=2**31), version=version
            ),
        ),
    ],
    "the coordinator confirms a transaction's first write": [
        Instead(VerificationGuard.check, _assuming(is_verified=True)),
    ],
    "a marker ends a verification": [always(VerificationGuard.is_invalidated, False)],
    "every transaction raises the epoch": [
        Instead(rules.end_with_new_epoch, _end_in_the_same_epoch),
    ],
    "a late marker does not end the next transaction": [
        Instead(check_marker, lambda real, log, marker, version: real(log, marker, version=0)),
    ],
    "a repeated marker is not written": [
        Instead(
            write_marker,
            lambda real, *arguments, decided_at, **keywords: real(
                *arguments, decided_at=UNKNOWN_DECISION, **keywords
            ),
        ),
    ],
    "a partition moves only once its owner lets go": [
        Instead(PartitionOwners.reconcile, _assuming(is_free=lambda partition: True)),
    ],
    "a member is told of a partition that it must give up": [
        Instead(
            ConsumerGroup.reconcile, lambda real, group, member, owned: real(group, member, ())
        ),
        Instead(ConsumerGroup.heartbeat, _hide_revocations),
    ],
    "an open transaction times out": [always(TransactionShard._time_out)],
}
