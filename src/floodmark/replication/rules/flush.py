"""When a replica may count a record only after it has fsynced it.

As in Kafka, replicas confirm a write from the page cache, because separate machines do not lose
power together. That fails if the whole ISR is on one machine, so its replicas then act as they do
with `flush.messages=1`.
"""

from floodmark.metadata.model import BrokerInfo, PartitionState


def confirmable_end_offset(*, log_end: int, durable_end: int, flush_messages: int) -> int:
    """How much of its log a replica may claim: a leader in a commit, a follower in a fetch."""
    return durable_end if flush_messages == 1 else log_end


def are_on_one_machine(ids: tuple[int, ...], brokers: dict[int, BrokerInfo]) -> bool:
    # A broker that cannot name its machine may be on that of any other.
    return len({brokers[id].machine for id in ids} - {""}) <= 1


def must_flush_on_one_machine(
    state: PartitionState, brokers: dict[int, BrokerInfo], is_enabled: bool
) -> bool:
    """Followers fsync too, or the leader's crash could leave no durable copy in the ISR."""
    return is_enabled and are_on_one_machine(state.isr, brokers)


def all_replicas_flush(
    state: PartitionState, brokers: dict[int, BrokerInfo], setting: str | None
) -> bool:
    """True if every replica fsyncs because the ISR is on one machine.

    `setting` is `floodmark.flush.on.one.machine` of the topic or the cluster. Without one, each
    broker has its own default.
    """
    if setting is None:
        is_on = all(id in brokers and brokers[id].flush_on_one_machine for id in state.replicas)
    else:
        is_on = setting == "true"
    return must_flush_on_one_machine(state, brokers, is_on)
