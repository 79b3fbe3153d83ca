"""Who leads a partition when its leader is gone (KIP-966).

The new leader comes from the first of these that has a running replica:

1. The ISR. Nothing is lost.
2. The eligible leader replicas (ELR). Nothing is lost.
3. Unclean recovery. No running replica is known to be complete, so each reports its log, and the
   most complete one wins. The partition first waits for every replica that was complete, unless
   `unclean.leader.election.enable` is set. Either way the election is marked as a possible loss.

A replica enters the ELR by leaving the ISR while nothing can commit. After an unclean shutdown it
is only in the last known ELR (see `trust`). Every election begins a new leader epoch.
"""

from typing import NamedTuple

from msgspec.structs import replace

from floodmark.metadata.model import NO_LEADER, BrokerInfo, LogReport, LossMark, PartitionState
from floodmark.replication.rules import trust
from floodmark.replication.rules.isr import with_isr
from floodmark.replication.rules.trust import TrustEvent, without

MAX_LOSS_MARKS = 16

Brokers = dict[int, BrokerInfo]


def new_partition(replicas: tuple[int, ...], brokers: Brokers, first_epoch: int) -> PartitionState:
    isr = tuple(r for r in replicas if not brokers[r].fenced)
    return PartitionState(replicas, _preferred(isr, brokers), first_epoch, isr, cause="created")


def with_leader(state: PartitionState, leader: int) -> PartitionState:
    """Begin a new leader epoch, even if the leader stays the same."""
    epoch = state.leader_epoch + 1
    return replace(state, leader=leader, leader_epoch=epoch, reports=(), wanted_leader=NO_LEADER)


# Clean elections


def elect_cleanly(state: PartitionState, brokers: Brokers, min_isr: int) -> PartitionState | None:
    """Elect from the ISR, or else from the ELR. None if neither has a running replica."""
    if state.isr:  # The ISR never holds a fenced broker.
        return with_leader(state, _preferred(state.isr, brokers))
    if running := tuple(r for r in state.elr if is_available(state, brokers, r)):
        leader = _preferred(running, brokers)
        return with_leader(with_isr(state, (leader,), min_isr), leader)
    return None


def _preferred(choices: tuple[int, ...], brokers: Brokers) -> int:
    return next((r for r in choices if not brokers[r].stopping), choices[0])


def is_available(state: PartitionState, brokers: Brokers, replica: int) -> bool:
    is_running = replica in brokers and not brokers[replica].fenced
    return is_running and replica not in state.offline_replicas


def after_fencing(
    state: PartitionState, broker: int, brokers: Brokers, min_isr: int
) -> PartitionState:
    """The broker has lost its session, so it leaves the ISR, and is replaced if it led."""
    state = _without_report(state, broker)
    if broker not in state.isr:
        return state
    state = with_isr(state, without(state.isr, broker), min_isr)
    if state.leader != broker:
        return state
    return elect_cleanly(state, brokers, min_isr) or with_leader(state, NO_LEADER)


def _without_report(state: PartitionState, broker: int) -> PartitionState:
    """A fenced broker's report describes a log that may not survive until the broker returns."""
    return replace(state, reports=tuple(r for r in state.reports if r.broker != broker))


def after_unclean_shutdown(
    state: PartitionState, broker: int, *, lost_data: bool
) -> PartitionState:
    """The replica may have lost writes that were not fsynced, so it cannot be elected cleanly."""
    event = TrustEvent.LOST_DATA if lost_data else TrustEvent.UNCLEAN_SHUTDOWN
    return trust.after(state, event, broker)


def after_log_failure(
    state: PartitionState, broker: int, brokers: Brokers, min_isr: int, *, is_intact: bool
) -> PartitionState:
    """The broker runs, but cannot use this partition's log."""
    state = replace(state, offline_replicas=(*without(state.offline_replicas, broker), broker))
    state = with_isr(state, without(state.isr, broker), min_isr)
    if not is_intact:
        state = after_unclean_shutdown(state, broker, lost_data=True)
    if state.leader == broker:
        return elect_cleanly(state, brokers, min_isr) or with_leader(state, NO_LEADER)
    # The broker keeps its broker epoch, so only a new leader epoch voids its earlier fetches.
    return with_leader(state, state.leader)


# Unclean recovery


class RecoveryChoice(NamedTuple):
    leader: int
    unclean: bool  # A replica that may hold more committed records was not waited for.


def choose_by_logs(
    state: PartitionState, brokers: Brokers, *, allow_unclean: bool
) -> RecoveryChoice | None:
    """Choose the leader from the replicas' log reports. None while the partition must wait."""
    reported = [report.broker for report in state.reports]
    unreported = without(state.replicas, *reported)
    if not reported or any(is_available(state, brokers, r) for r in unreported):
        return None
    unclean = bool(awaited_replicas(state, brokers))
    if unclean and not allow_unclean:
        return None
    return RecoveryChoice(most_complete(state).broker, unclean)


def awaited_replicas(state: PartitionState, brokers: Brokers) -> list[int]:
    """The replicas that are down, and may be the only ones to hold some committed record."""
    return sorted(
        r for r in (*state.elr, *state.last_known_elr) if not is_available(state, brokers, r)
    )


def most_complete(state: PartitionState) -> LogReport:
    """The best log of the last known ELR wins, unless another holds all of that log and more.

    Logs are ranked by their `tip`: first by the last leader epoch, and then by the end offset.
    A log that lacks what one of them remembers to be committed ranks below all that have it.
    """
    reports = sorted(state.reports, key=lambda report: state.replicas.index(report.broker))
    once_complete = [report for report in reports if report.broker in state.last_known_elr]
    # After a metadata restore every replica is in the last known ELR, even one whose newest epoch
    # never committed. So prefer those that hold all that any of them remembers to be committed.
    known = [report.committed for report in once_complete if report.committed]
    complete = [report for report in once_complete if all(map(report.holds, known))]
    best = max(complete or once_complete or reports, key=lambda report: report.tip)
    better = [report for report in reports if _extends(report, best)]
    return max(better, key=lambda report: report.tip, default=best)


def _extends(report: LogReport, best: LogReport) -> bool:
    """A replica that left the ISR earlier can end in a newer epoch that never committed.

    So a later end proves nothing. Its log wins only by holding all of the best log, and more.
    """
    return report.tip > best.tip and report.contains(best)


def needs_operator(state: PartitionState, choice: RecoveryChoice, *, winner_end: int) -> bool:
    """True if only a reassignment has brought the winner in, and it has copied nothing yet.

    Merely starting a reassignment must not empty a partition whose replicas are down.
    """
    return choice.unclean and choice.leader not in state.original_replicas and not winner_end


def after_recovery(
    state: PartitionState, choice: RecoveryChoice, min_isr: int, *, time_ms: int
) -> PartitionState:
    """The loss mark tells the other replicas that what they truncate may have been committed."""
    leader = choice.leader
    _, end_offset = next(r for r in state.reports if r.broker == leader).tip
    mark = LossMark(state.leader_epoch + 1, leader, end_offset, choice.unclean, time_ms)
    state = replace(state, loss_marks=(*state.loss_marks, mark)[-MAX_LOSS_MARKS:])
    # Otherwise the last known ELR stays, since the winner may lose its log before it is copied.
    if choice.unclean:
        state = trust.after(state, TrustEvent.UNCLEAN_ELECTION, *state.replicas)
    return with_leader(with_isr(state, (leader,), min_isr), leader)
