"""Decisions that change which brokers hold a partition, and that retire a broker.

A move first adds the new replicas to the old. The leader admits them to the ISR as it would any
follower, and only then ends the move, which drops the old ones.
"""

from collections.abc import Sequence

from floodmark.metadata.formats import require_format
from floodmark.metadata.image import Image
from floodmark.metadata.model import PartitionState
from floodmark.metadata.records import (
    EndReassignment,
    ForgetBroker,
    Record,
    SetDrained,
    StartReassignment,
)
from floodmark.metadata.topics import check_replicas, find_partition, find_topic
from floodmark.protocol.errors import ApiError, ErrorCode


def start_reassignment(
    image: Image, name: str, index: int, target: Sequence[int], *, may_change_factor: bool = True
) -> list[Record]:
    topic = find_topic(image, name)
    state = find_partition(topic, index)
    check_replicas(image, target, held=state.replicas)
    if not may_change_factor and len(target) != len(state.target_replicas):
        raise ApiError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"This changes the factor from {len(state.target_replicas)} to {len(target)}, and the "
            "request forbids that.",
        )
    return (
        []
        if tuple(target) == state.target_replicas
        else [StartReassignment(topic.id, index, tuple(target))]
    )


def cancel_reassignment(image: Image, name: str, index: int) -> list[Record]:
    topic = find_topic(image, name)
    state = find_partition(topic, index)
    if state.reassignment is None:
        raise ApiError(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS, "The partition is not being moved.")
    original = state.reassignment.original
    trusted = (*state.isr, *state.elr, *state.last_known_elr)
    remaining = sum(broker in state.isr for broker in original)
    if remaining < image.min_isr(topic, state) and any(b not in original for b in trusted):
        raise ApiError(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            f"Only {remaining} of the original replicas {list(original)} are in sync, so "
            "cancelling would discard copies that committed records rely on. Bring them back "
            "first.",
        )
    if state.leader in state.replicas and state.leader not in original:
        return [
            StartReassignment(topic.id, index, original)
        ]  # The leader hands over, and loses nothing.
    return [EndReassignment(topic.id, index, original)]


def can_complete_reassignment(state: PartitionState, min_insync_replicas: int) -> bool:
    """Whether the target replicas can do without the others."""
    if state.reassignment is None:
        return False
    target = state.reassignment.target
    in_sync = sum(broker in state.isr for broker in target)
    newcomers_are_in = all(broker in state.isr for broker in state.adding)
    return newcomers_are_in and in_sync >= min(min_insync_replicas, len(target))


def set_drained(image: Image, broker: int, *, drained: bool) -> list[Record]:
    _check_registered(image, broker)
    if drained == (broker in image.drained):
        return []
    require_format(image, 3, "Keeping new replicas off a broker")
    return [SetDrained(broker, drained)]


def _check_registered(image: Image, broker: int) -> None:
    if broker not in image.brokers:
        raise ApiError(ErrorCode.BROKER_ID_NOT_REGISTERED, f"There is no broker {broker}.")


def forget_broker(image: Image, broker: int) -> ForgetBroker:
    _check_registered(image, broker)
    if image.is_running(broker):
        raise ApiError(ErrorCode.INVALID_REQUEST, f"Broker {broker} is running. Stop it first.")
    for topic, index, state in image.partitions():
        if broker in state.replicas:
            raise ApiError(
                ErrorCode.INVALID_REQUEST,
                f"Broker {broker} still has a replica of {topic.name}-{index}. "
                f"`floodmark cluster forget {broker}` moves its replicas first.",
            )
    return ForgetBroker(broker)
