"""The records of `__consumer_offsets`, in Apache Kafka's layouts so that its tools read them.

A key starts with its kind and a value with its version, each an int16. No value means deletion.
"""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Struct

from floodmark.protocol.codec import reader_for, writer_for
from floodmark.protocol.schema import ZERO_UUID, Int32, Int64, Uuid, Wire


class OffsetKey(Struct, frozen=True):
    group: str
    topic: str
    partition: Int32


class GroupKey(Struct, frozen=True):
    group: str


class Commit(Struct, frozen=True, gc=False):
    offset: Int64
    leader_epoch: Int32
    metadata: str
    time_ms: Int64
    topic_id: Annotated[Uuid, Wire(tag=0)] = ZERO_UUID
    expires_ms: Annotated[Int64, Wire(tag=10_000)] = -1  # Ours. Old clients may ask for a time.


class StoredGroup(Struct):
    class Member(Struct):
        id: str
        instance_id: str | None
        client_id: str
        client_host: str
        rebalance_timeout_ms: Int32
        session_timeout_ms: Int32
        subscription: bytes
        assignment: bytes

    protocol_type: str
    generation: Int32
    protocol: str | None
    leader: str | None
    since_ms: Int64
    members: list[StoredGroup.Member]


Key = OffsetKey | GroupKey
Value = Commit | StoredGroup | None

_KINDS: dict[int, tuple[type[Struct], type[Struct]]] = {
    1: (OffsetKey, Commit),
    2: (GroupKey, StoredGroup),
}
_NUMBER: dict[type[Struct], int] = {OffsetKey: 1, GroupKey: 2, Commit: 4, StoredGroup: 3}
_FLEXIBLE_SINCE = 4


def encode(item: Key | Commit | StoredGroup) -> bytes:
    number = _NUMBER[type(item)]
    write = writer_for(type(item), number, number >= _FLEXIBLE_SINCE)
    return b"".join(write(item, bytearray(number.to_bytes(2))))


def decode(key: bytes, value: bytes | None) -> tuple[Key, Value]:
    key_type, value_type = _KINDS[int.from_bytes(key[:2])]
    return _read(key_type, key), None if value is None else _read(value_type, value)


def _read(kind: type[Struct], data: bytes) -> Any:
    number = _NUMBER[kind]
    return reader_for(kind, number, number >= _FLEXIBLE_SINCE)(memoryview(data), 2)[0]


def partition_for(group: str, partitions: int) -> int:
    """As Kafka does it, by Java's hash of the name."""
    code, units = 0, group.encode("utf-16-be")
    for at in range(0, len(units), 2):
        code = (code * 31 + int.from_bytes(units[at : at + 2])) & 0xFFFFFFFF
    return (-code & 0x7FFFFFFF if code >> 31 else code) % partitions
