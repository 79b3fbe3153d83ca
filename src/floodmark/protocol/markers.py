"""The control batch that ends a transaction in one partition (KIP-98).

The batch has one record. The key is a version and the outcome, both int16. The value is an int16
version and the coordinator's epoch, an int32.
"""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from floodmark.protocol.batch import CONTROL_BIT, TRANSACTIONAL_BIT, BatchHeader, Bytes, read_header
from floodmark.protocol.batch_builder import BatchBuilder
from floodmark.protocol.records import BatchRecord, read_records

_KEY = struct.Struct(">hh")
_VALUE = struct.Struct(">hi")
# This is a whole batch. Its three strings are the record count, lengths, deltas and versions.
_USUAL = struct.Struct(">43xqh4x11sh3si1s")
_USUAL_FRAMING = b"\0\0\0\1\x20\0\0\0\x08\0\0", b"\x0c\0\0", b"\0"


class Marker(NamedTuple):
    producer_id: int
    producer_epoch: int
    commit: bool
    coordinator_epoch: int


def marker_batch(marker: Marker, timestamp: int) -> tuple[memoryview, BatchHeader]:
    builder = BatchBuilder()
    builder.add([(_KEY.pack(0, marker.commit), _VALUE.pack(0, marker.coordinator_epoch))])
    flags = TRANSACTIONAL_BIT | CONTROL_BIT
    return builder.build(timestamp, marker.producer_id, marker.producer_epoch, flags)


def read_marker(batch: Bytes) -> Marker:
    # Every replica reads every marker, so the one layout that brokers write is matched first.
    if len(batch) == _USUAL.size:
        id, epoch, before, outcome, between, coordinator_epoch, after = _USUAL.unpack(batch)
        if (before, between, after) == _USUAL_FRAMING:
            return Marker(id, epoch, outcome == 1, coordinator_epoch)
    header, record = read_header(batch), next(read_records(batch))
    _, coordinator_epoch = _VALUE.unpack_from(record.value or b"")
    return Marker(header.producer_id, header.producer_epoch, is_commit(record), coordinator_epoch)


def is_commit(marker: BatchRecord) -> bool:
    return bool(_KEY.unpack_from(marker.key or b"")[1] == 1)


def visible_batches(
    batches: Iterable[tuple[BatchHeader, memoryview]], aborted: Iterable[tuple[int, int]]
) -> Iterator[tuple[BatchHeader, memoryview]]:
    """Skip markers and aborted batches. `aborted` has a fetch's (producer id, first offset)s."""
    coming, skipped = deque(sorted(aborted, key=itemgetter(1))), set[int]()
    for header, batch in batches:
        while coming and coming[0][1] <= header.last_offset:
            skipped.add(coming.popleft()[0])
        if header.is_control:
            if header.record_count and not read_marker(batch).commit:
                skipped.discard(header.producer_id)
        elif not (header.is_transactional and header.producer_id in skipped):
            yield header, batch
