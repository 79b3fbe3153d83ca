"""The records for requests that reassign a partition, or that retire a broker."""

from collections.abc import Sequence

from floodmark.metadata.formats import require_format
from floodmark.metadata.image import Image
from floodmark.metadata.records import (
    EndReassignment,
    ForgetBroker,
    MetadataRecord,
    SetDrained,
    StartReassignment,
)
from floodmark.metadata.topics import check_replicas, find_partition, find_topic
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.replication.rules.reassignment import can_cancel


def start_reassignment(
    image: Image, name: str, index: int, target: Sequence[int], *, may_change_factor: bool = True
) -> list[MetadataRecord]:
    topic = find_topic(image, name)
    state = find_partition(topic, index)
    check_replicas(image, target, held=state.replicas)
    if not may_change_factor and len(target) != len(state.target_replicas):
        raise ApiError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"This changes the factor from {len(state.target_replicas)} to {len(target)}, and the "
            "request forbids that.",
        )
    if tuple(target) == state.target_replicas:
        return []
    return [StartReassignment(topic.id, index, tuple(target))]


def cancel_reassignment(image: Image, name: str, index: int) -> list[MetadataRecord]:
    topic = find_topic(image, name)
    state = find_partition(topic, index)
    if state.reassignment is None:
        raise ApiError(ErrorCode.NO_REASSIGNMENT_IN_PROGRESS, "The partition is not being moved.")
    original = state.reassignment.original
    if not can_cancel(state, image.min_isr(topic, state)):
        remaining = sum(broker in state.isr for broker in original)
        raise ApiError(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            f"Only {remaining} of the original replicas {list(original)} are in sync, so "
            "cancelling would discard copies that committed records rely on. Bring them back "
            "first.",
        )
    if state.leader in state.replicas and state.leader not in original:
        # The leader is one of the added replicas, so it must hand over before it is removed.
        return [StartReassignment(topic.id, index, original)]
    return [EndReassignment(topic.id, index, original)]


def set_drained(image: Image, broker: int, *, drained: bool) -> list[MetadataRecord]:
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
