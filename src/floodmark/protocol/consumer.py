"""The start of what consumers put in the bytes that a group passes on. Every version begins so."""

from __future__ import annotations

from msgspec import Struct

from floodmark.protocol.codec import MalformedMessageError, reader_for
from floodmark.protocol.schema import Int16, Int32

PROTOCOL_TYPE = "consumer"


class Subscription(Struct):
    version: Int16
    topics: list[str]


class Assignment(Struct):
    class Topic(Struct):
        name: str
        partitions: list[Int32]

    version: Int16
    topics: list[Assignment.Topic]


def subscribed_topics(metadata: bytes) -> list[str] | None:
    try:
        subscription: Subscription = reader_for(Subscription, 0, False)(memoryview(metadata), 0)[0]
    except MalformedMessageError:
        return None
    return subscription.topics


def assigned_partitions(data: bytes) -> list[tuple[str, int]]:
    try:
        assignment: Assignment = reader_for(Assignment, 0, False)(memoryview(data), 0)[0]
    except MalformedMessageError:
        return []
    return [(topic.name, index) for topic in assignment.topics for index in topic.partitions]
