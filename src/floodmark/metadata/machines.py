"""Whether a partition's in-sync replicas would lose power together, and so must fsync.

The image applies these rules when it replays a record, so they are part of the stored format.
"""

from collections.abc import Iterable, Mapping

from floodmark.metadata.model import BrokerInfo, PartitionState


def are_on_one_machine(ids: Iterable[int], brokers: Mapping[int, BrokerInfo]) -> bool:
    # A broker that cannot name its machine may be on that of any other.
    return len({brokers[id].machine for id in ids} - {""}) <= 1


def all_replicas_flush(
    state: PartitionState, brokers: Mapping[int, BrokerInfo], setting: str | None
) -> bool:
    """`setting` is the topic's or the cluster's. Without one, each broker has its own default."""
    if setting is None:
        is_on = all(id in brokers and brokers[id].flush_on_one_machine for id in state.replicas)
    else:
        is_on = setting == "true"
    return is_on and are_on_one_machine(state.isr, brokers)
