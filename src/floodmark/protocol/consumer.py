"""The subscription and assignment that classic consumers embed in JoinGroup and SyncGroup."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from msgspec import Struct

from floodmark.protocol.codec import MalformedMessageError, reader_for, writer_for
from floodmark.protocol.schema import Int16, Int32, Wire

PROTOCOL_TYPE = "consumer"

T = TypeVar("T", bound=Struct)


class TopicPartitions(Struct):
    name: str
    partitions: list[Int32]


class Subscription(Struct):
    version: Int16
    topics: list[str]
    user_data: bytes | None = None
    owned: Annotated[list[TopicPartitions], Wire(since=1)] = []

    @property
    def owned_partitions(self) -> list[tuple[str, int]]:
        return _flat(self.owned)


class Assignment(Struct):
    version: Int16
    topics: list[TopicPartitions]
    user_data: bytes | None = None


def _flat(topics: list[TopicPartitions]) -> list[tuple[str, int]]:
    return [(topic.name, index) for topic in topics for index in topic.partitions]


def _read(shape: type[T], data: bytes) -> T | None:
    version = min(int.from_bytes(data[:2]), 1)  # Later versions only add fields at the end.
    try:
        found: T = reader_for(shape, version, False)(memoryview(data), 0)[0]
    except MalformedMessageError:
        return None
    return found


def read_subscription(metadata: bytes) -> Subscription | None:
    return _read(Subscription, metadata)


def encode_subscription(subscription: Subscription) -> bytes:
    write = writer_for(Subscription, subscription.version, False)
    return b"".join(write(subscription, bytearray()))


def assigned_partitions(data: bytes) -> list[tuple[str, int]]:
    return _flat(assignment.topics) if (assignment := _read(Assignment, data)) else []


def has_user_data(data: bytes) -> bool:
    return bool((assignment := _read(Assignment, data)) and assignment.user_data)


def encode_assignment(partitions: Mapping[str, list[int]]) -> bytes:
    assignment = Assignment(0, [TopicPartitions(*each) for each in partitions.items()])
    return b"".join(writer_for(Assignment, 0, False)(assignment, bytearray()))
