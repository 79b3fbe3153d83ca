"""The records of `__transaction_state` use Apache Kafka's layout, so that its tools read them."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from msgspec import Struct

from floodmark.protocol.codec import reader_for, writer_for
from floodmark.protocol.ids import TopicPartition
from floodmark.protocol.schema import Int8, Int16, Int32, Int64, Wire

_KEY_KIND, _VALUE_VERSION = 0, 1


class Status(IntEnum):
    """The names are Kafka's, because DescribeTransactions shows them to clients."""

    Empty = 0
    Ongoing = 1
    PrepareCommit = 2
    PrepareAbort = 3
    CompleteCommit = 4
    CompleteAbort = 5


class _Key(Struct):
    transactional_id: str


class Transaction(Struct, frozen=True):
    """This is a transactional id's state: its producer, and its present or last transaction."""

    class Topic(Struct, frozen=True):
        name: str
        partitions: list[Int32]

    producer_id: Int64
    epoch: Int16
    timeout_ms: Int32
    status: Int8
    topics: list[Transaction.Topic] | None
    updated_ms: Int64
    started_ms: Int64
    previous_producer_id: Annotated[Int64, Wire(tag=0)] = -1
    next_producer_id: Annotated[Int64, Wire(tag=1)] = -1  # It is set when the epochs run out.
    version: Annotated[Int16, Wire(tag=2)] = 0  # It is 2 if the ending raised the epoch.
    # This tag is Floodmark's own. A request that names this earlier epoch can only be a retry.
    last_epoch: Annotated[Int16, Wire(tag=10_000)] = -1

    @property
    def partitions(self) -> list[TopicPartition]:
        return [(topic.name, index) for topic in self.topics or () for index in topic.partitions]

    @property
    def is_ending(self) -> bool:
        return self.status in (Status.PrepareCommit, Status.PrepareAbort)


def encode_key(transactional_id: str) -> bytes:
    write = writer_for(_Key, _KEY_KIND, False)
    return b"".join(write(_Key(transactional_id), bytearray(_KEY_KIND.to_bytes(2))))


def encode_value(transaction: Transaction) -> bytes:
    write = writer_for(Transaction, _VALUE_VERSION, True)
    return b"".join(write(transaction, bytearray(_VALUE_VERSION.to_bytes(2))))


def decode(key: bytes, value: bytes | None) -> tuple[str, Transaction | None]:
    name = reader_for(_Key, _KEY_KIND, False)(memoryview(key), 2)[0].transactional_id
    read = reader_for(Transaction, _VALUE_VERSION, True)
    return name, None if value is None else read(memoryview(value), 2)[0]
