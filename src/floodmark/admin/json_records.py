"""A record as a line of JSON. Bytes are a string if they are UTF-8, and else {"base64": "..."}."""

from typing import Annotated

import msgspec

from floodmark.protocol.records import BatchRecord


class Binary(msgspec.Struct, forbid_unknown_fields=True):
    base64: bytes


JsonBytes = str | Binary | None


class JsonRecord(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    topic: str | None = None
    partition: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None
    offset: int | None = None
    leader_epoch: int | None = None
    timestamp: Annotated[int, msgspec.Meta(ge=-1, lt=2**63 - 1)] | None = None
    key: JsonBytes = None
    value: JsonBytes
    headers: list[tuple[str, JsonBytes]] = []
    transaction: str | None = None

    def as_batch_record(self, now_ms: int) -> BatchRecord:
        timestamp = now_ms if self.timestamp is None else self.timestamp
        headers = [(name, from_json(value)) for name, value in self.headers]
        return BatchRecord(0, timestamp, from_json(self.key), from_json(self.value), headers)


def to_json(data: bytes | None) -> JsonBytes:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return Binary(data or b"")


def from_json(data: JsonBytes) -> bytes | None:
    if isinstance(data, Binary):
        return data.base64
    return None if data is None else data.encode()
