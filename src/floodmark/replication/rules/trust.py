"""How far each replica is trusted to hold every committed record (KIP-966).

Elections go by this. `PartitionState` stores it as four lists of brokers, and only this module
moves a broker from one list to another.
"""

from enum import Enum, auto

from msgspec.structs import replace

from floodmark.metadata.model import PartitionState


class Trust(Enum):
    # It is in the ISR, so it holds every committed record.
    IN_SYNC = auto()
    # It is an eligible leader replica (ELR): it has left the ISR, but nothing has committed since.
    ELR = auto()
    # It was in the ELR and then shut down uncleanly, so the end of its log may be missing.
    LAST_KNOWN_ELR = auto()
    # The same, and it is known to have lost its page cache or its disk. The election treats it like
    # the last. The loss ledger no longer takes its log as proof that an election lost nothing.
    POSSIBLY_LOST_DATA = auto()
    # Records may have been committed without it.
    UNTRUSTED = auto()


class TrustEvent(Enum):
    JOINED_ISR = auto()
    LEFT_ISR = auto()
    MIN_ISR_MET = auto()  # Records can commit, and the replicas outside the ISR will miss them.
    UNCLEAN_SHUTDOWN = auto()
    LOST_DATA = auto()
    UNCLEAN_ELECTION = auto()  # History forks, and being complete in the old one counts no more.
    REMOVED = auto()  # A reassignment has dropped the replica.


_WAS_COMPLETE = Trust.ELR, Trust.LAST_KNOWN_ELR, Trust.POSSIBLY_LOST_DATA

# Each event has the levels that it applies to, and the level that it leads to. It leaves a replica
# at any other level as it is. If the ISR still meets its minimum after LEFT_ISR, MIN_ISR_MET
# follows at once, so the replica stays in the ELR only under min ISR.
TRANSITIONS: dict[TrustEvent, tuple[tuple[Trust, ...], Trust]] = {
    TrustEvent.JOINED_ISR: (tuple(Trust), Trust.IN_SYNC),
    TrustEvent.LEFT_ISR: ((Trust.IN_SYNC,), Trust.ELR),
    TrustEvent.MIN_ISR_MET: (_WAS_COMPLETE, Trust.UNTRUSTED),
    TrustEvent.UNCLEAN_SHUTDOWN: ((Trust.ELR,), Trust.LAST_KNOWN_ELR),
    TrustEvent.LOST_DATA: ((Trust.ELR, Trust.LAST_KNOWN_ELR), Trust.POSSIBLY_LOST_DATA),
    TrustEvent.UNCLEAN_ELECTION: (_WAS_COMPLETE, Trust.UNTRUSTED),
    TrustEvent.REMOVED: (tuple(Trust), Trust.UNTRUSTED),
}


def trust_in(state: PartitionState, broker: int) -> Trust:
    if broker in state.isr:
        return Trust.IN_SYNC
    if broker in state.elr:
        return Trust.ELR
    if broker in state.possibly_lost_data:
        return Trust.POSSIBLY_LOST_DATA
    return Trust.LAST_KNOWN_ELR if broker in state.last_known_elr else Trust.UNTRUSTED


def may_be_complete(state: PartitionState, broker: int) -> bool:
    """True if the replica held every committed record, and is not known to have lost any since."""
    return trust_in(state, broker) not in (Trust.POSSIBLY_LOST_DATA, Trust.UNTRUSTED)


def after_restore(state: PartitionState) -> PartitionState:
    """Restored metadata may be out of date, so the election must compare every replica's log."""
    lost = tuple(r for r in state.replicas if not may_be_complete(state, r))
    return replace(state, isr=(), elr=(), last_known_elr=state.replicas, possibly_lost_data=lost)


def after(state: PartitionState, event: TrustEvent, *brokers: int) -> PartitionState:
    """The partition's state once the event has happened to these replicas."""
    sources, new = TRANSITIONS[event]
    for broker in brokers:
        if trust_in(state, broker) in sources:
            has_lost_data = new is Trust.POSSIBLY_LOST_DATA
            is_last_known = has_lost_data or new is Trust.LAST_KNOWN_ELR
            state = replace(
                state,
                isr=_listing(state.isr, broker, new is Trust.IN_SYNC),
                elr=_listing(state.elr, broker, new is Trust.ELR),
                last_known_elr=_listing(state.last_known_elr, broker, is_last_known),
                possibly_lost_data=_listing(state.possibly_lost_data, broker, has_lost_data),
            )
    return state


def _listing(members: tuple[int, ...], broker: int, is_member: bool) -> tuple[int, ...]:
    if is_member == (broker in members):
        return members
    return (*members, broker) if is_member else without(members, broker)


def without(brokers: tuple[int, ...], *unwanted: int) -> tuple[int, ...]:
    return tuple([broker for broker in brokers if broker not in unwanted])
