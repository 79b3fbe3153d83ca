"""A whole read is all that a consumer gets from an offset on, however the replies divide it."""

from zlib import crc32

from msgspec import Struct

from floodmark.protocol import generated as api
from floodmark.protocol.markers import visible_batches
from floodmark.protocol.records import read_records, split_batches
from tests.support import requests as make


class BatchSummary(Struct):
    first_offset: int
    last_offset: int
    attributes: int
    leader_epoch: int
    producer_epoch: int
    base_sequence: int
    content: tuple


class WholeRead(Struct):
    error_code: int = 0
    high_watermark: int = -1
    last_stable_offset: int = -1
    log_start_offset: int = -1
    position: int = -1  # This is the consumer's position once it gets nothing more.
    batches: list[BatchSummary] = []  # These batches have records.
    empty_batches: tuple = ()  # These are the base offsets of the batches without records.
    delivered: tuple = ()  # The application sees these offsets.


def _batch(header, batch):
    content = tuple(
        (each.offset, each.key)
        if header.is_control  # A marker's time and coordinator epoch differ between brokers.
        else (each.offset, each.key, each.timestamp, each.value and crc32(each.value))
        for each in read_records(batch)
    )
    return BatchSummary(
        header.base_offset,
        header.last_offset,
        header.attributes,
        header.leader_epoch,
        header.producer_epoch,
        header.base_sequence,
        content,
    )


def read_to_end(t, topic, offset, isolation, max_bytes):
    """Record the whole read as if it were one reply, and return it."""
    version, read = t.version(api.FETCH), WholeRead(position=offset)
    while True:
        request = make.fetch(topic, read.position, isolation, max_bytes=max_bytes)
        data = t.ask_unrecorded(api.FETCH, request, version).responses[0].partitions[0]
        read.error_code, read.high_watermark = data.error_code, data.high_watermark
        read.last_stable_offset = data.last_stable_offset
        read.log_start_offset = data.log_start_offset
        if not (batches := list(split_batches(data.records or b""))):
            break
        aborted = [
            (each.producer_id, each.first_offset) for each in data.aborted_transactions or ()
        ]
        read.delivered += tuple(
            record.offset
            for _, batch in visible_batches(batches, aborted)
            for record in read_records(batch)
            if record.offset >= read.position
        )
        read.batches += [_batch(*each) for each in batches if each[0].record_count]
        read.empty_batches += tuple(h.base_offset for h, _ in batches if not h.record_count)
        read.position = batches[-1][0].next_offset
    t.note(api.FETCH, version, make.fetch(topic, offset, isolation, max_bytes=max_bytes), read)
    return read
