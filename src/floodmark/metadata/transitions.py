"""How one partition's leader, ISR and eligible replicas change.

These functions keep one promise: every member of the ISR and every eligible replica holds all
committed records. They are pure, and part of the stored format (see `records`).
"""

from collections.abc import Mapping

from msgspec.structs import replace

from floodmark.metadata.model import NO_LEADER, BrokerInfo, LossMark, PartitionState, Reassignment
from floodmark.metadata.records import ElectBestLog, FailReplica

MAX_LOSS_MARKS = 16

Brokers = Mapping[int, BrokerInfo]


def new_partition(
    replicas: tuple[int, ...], brokers: Brokers, restore_epoch_base: int
) -> PartitionState:
    """A restore may have undone an earlier one of this name, whose logs must not pass for its."""
    isr = tuple(r for r in replicas if not brokers[r].fenced)
    return PartitionState(replicas, _pick(isr, brokers), restore_epoch_base, isr, cause="created")


def with_isr(state: PartitionState, isr: tuple[int, ...], min_isr: int) -> PartitionState:
    isr = tuple(r for r in state.replicas if r in isr)
    wanted = state.wanted_leader if state.wanted_leader in isr else NO_LEADER
    if len(isr) >= min_isr:
        # Records can commit again, so whoever is outside the ISR stops being complete.
        return replace(
            state, isr=isr, elr=(), last_known_elr=(), possibly_lost_data=(), wanted_leader=wanted
        )
    elr = tuple(r for r in state.replicas if r not in isr and (r in state.isr or r in state.elr))
    return replace(
        state,
        isr=isr,
        elr=elr,
        last_known_elr=_without(state.last_known_elr, *isr),
        possibly_lost_data=_without(state.possibly_lost_data, *isr),
        wanted_leader=wanted,
    )


def with_leader(state: PartitionState, leader: int) -> PartitionState:
    return replace(
        state,
        leader=leader,
        leader_epoch=state.leader_epoch + 1,
        reports=(),
        wanted_leader=NO_LEADER,
    )


def after_fencing(
    state: PartitionState, broker: int, brokers: Brokers, min_isr: int
) -> PartitionState:
    # Its report described a log that may not survive until it returns.
    state = replace(state, reports=tuple(r for r in state.reports if r.broker != broker))
    if broker not in state.isr:
        return state
    state = with_isr(state, _without(state.isr, broker), min_isr)
    if state.leader != broker:
        return state
    return elect_complete(state, brokers, min_isr) or with_leader(state, NO_LEADER)


def after_unclean_restart(state: PartitionState, broker: int) -> PartitionState:
    """The broker is already fenced, so it is not in the ISR."""
    if broker not in state.elr:
        return state
    elr = _without(state.elr, broker)
    return replace(state, elr=elr, last_known_elr=(*state.last_known_elr, broker))


def after_data_loss(state: PartitionState, broker: int) -> PartitionState:
    if broker not in state.last_known_elr or broker in state.possibly_lost_data:
        return state
    return replace(state, possibly_lost_data=(*state.possibly_lost_data, broker))


def after_failure(
    state: PartitionState, record: FailReplica, brokers: Brokers, min_isr: int
) -> PartitionState:
    broker = record.broker
    state = replace(state, offline_replicas=(*_without(state.offline_replicas, broker), broker))
    state = with_isr(state, _without(state.isr, broker), min_isr)
    if not record.intact:
        state = after_data_loss(after_unclean_restart(state, broker), broker)
    if state.leader == broker:
        return elect_complete(state, brokers, min_isr) or with_leader(state, NO_LEADER)
    # Its broker keeps its epoch, so only a new leader epoch makes its old fetches count no more.
    return with_leader(state, state.leader)


def after_restoration(state: PartitionState, broker: int) -> PartitionState:
    return replace(state, offline_replicas=_without(state.offline_replicas, broker))


def elect_complete(state: PartitionState, brokers: Brokers, min_isr: int) -> PartitionState | None:
    """Elect a running replica that is known to hold every committed record, if there is one."""
    if state.isr:
        return with_leader(state, _pick(state.isr, brokers))
    if running := tuple(
        r for r in state.elr if not (brokers[r].fenced or r in state.offline_replicas)
    ):
        leader = _pick(running, brokers)
        return with_leader(with_isr(state, (leader,), min_isr), leader)
    return None


def after_best_log_election(
    state: PartitionState, record: ElectBestLog, min_isr: int
) -> PartitionState:
    _, end_offset = next(r for r in state.reports if r.broker == record.leader).tip
    mark = LossMark(
        state.leader_epoch + 1, record.leader, end_offset, record.unclean, record.time_ms
    )
    state = replace(state, loss_marks=(*state.loss_marks, mark)[-MAX_LOSS_MARKS:])
    if record.unclean:
        # History forks here: being complete in the old one counts for nothing. Otherwise the
        # candidates stay, since the winner may lose its log again before anyone has copied it.
        state = replace(state, elr=(), last_known_elr=(), possibly_lost_data=())
    return with_leader(with_isr(state, (record.leader,), min_isr), record.leader)


def with_move(state: PartitionState, target: tuple[int, ...]) -> PartitionState:
    """Drops no replica, not even the newcomers of a move that this one replaces."""
    original = state.reassignment.original if state.reassignment else state.replicas
    replicas = (*target, *_without(state.replicas, *target))
    only_reorders = sorted(original) == sorted(replicas) == sorted(target)
    return replace(
        state,
        replicas=replicas,
        isr=tuple(r for r in replicas if r in state.isr),
        reassignment=None if only_reorders else Reassignment(original, target),
    )


def after_move(state: PartitionState, replicas: tuple[int, ...], min_isr: int) -> PartitionState:
    """The leader, if there is one, is among the replicas that stay."""
    dropped = _without(state.replicas, *replicas)
    state = replace(
        state,
        replicas=replicas,
        reassignment=None,
        last_known_elr=_without(state.last_known_elr, *dropped),
        possibly_lost_data=_without(state.possibly_lost_data, *dropped),
        offline_replicas=_without(state.offline_replicas, *dropped),
    )
    state = with_isr(state, state.isr, min_isr)
    # A dropped replica may be added again, empty. In a new epoch, what it once had counts no more.
    return with_leader(state, state.leader) if dropped else state


def _pick(choices: tuple[int, ...], brokers: Brokers) -> int:
    return next((r for r in choices if not brokers[r].stopping), choices[0])


def _without(ids: tuple[int, ...], *unwanted: int) -> tuple[int, ...]:
    return tuple(r for r in ids if r not in unwanted)
