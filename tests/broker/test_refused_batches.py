"""What a producer is told about a batch that is refused, or that is a duplicate."""

import gzip
import time

import pytest

from floodmark.protocol.batch import HEADER_BYTES, read_header, with_records
from floodmark.protocol.compression import Compression
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support.framings import FRAMINGS, VALUES
from tests.support.programs import wait_until
from tests.support.wire import batch_of

FAR_FUTURE_MS = 2**43


def create(shared, name, config):
    return shared.create_topic(name, assignments=[[1]], config=config)


def named(result):
    assert all(each.batch_index_error_message for each in result.record_errors)
    return result.error_code, [each.batch_index for each in result.record_errors]


@pytest.mark.parametrize("codec", [Compression.NONE, Compression.LZ4])
def test_each_record_without_a_key_is_named(shared, wire, name, codec):
    create(shared, name, {"cleanup.policy": "compact"})
    records = [BatchRecord(0, 1000, b"k" if index % 10 else None) for index in range(100)]
    result = wire.produce(name, build_batch(records, compression=codec))
    assert named(result) == (ErrorCode.INVALID_RECORD, list(range(0, 100, 10)))
    assert (result.log_start_offset, wire.offset(name, -1).offset) == (0, 0)


def test_a_bad_time_decides_the_error_of_a_batch_that_also_lacks_a_key(shared, wire, name):
    create(shared, name, {"cleanup.policy": "compact", "message.timestamp.before.max.ms": 10**9})
    now_ms = time.time_ns() // 10**6
    fields = [(now_ms, None), (now_ms, b"k"), (5, b"k"), (-1, b"k"), (FAR_FUTURE_MS, b"k")]
    result = wire.produce(name, build_batch([BatchRecord(0, *each) for each in fields]))
    assert named(result) == (ErrorCode.INVALID_TIMESTAMP, [0, 2, 4])


def test_the_records_that_are_named_are_bounded(shared, wire, name):
    create(shared, name, {"cleanup.policy": "compact"})
    result = wire.produce(name, build_batch([BatchRecord()] * 50_001))
    assert named(result) == (ErrorCode.INVALID_RECORD, list(range(50_000)))


@pytest.mark.parametrize(
    ("framing", "cure"),
    [
        ("lz4: linked blocks", "independent blocks"),
        ("lz4: dictionary id", "without a dictionary"),
        ("lz4: two frames", "Write one"),
        ("lz4: empty frame first", "Write one"),
        ("lz4: skippable frame first", "Write one"),
        ("lz4: empty stored block", "Leave that block out"),
        ("lz4: block of no content", "Leave that block out"),
        ("gzip: 40000 empty members first", "Write one"),
    ],
)
def test_what_java_cannot_decompress_is_refused(shared, wire, name, framing, cure):
    create(shared, name, {})
    result = wire.produce(name, FRAMINGS[framing])
    assert (result.error_code, cure in (result.error_message or "")) == (87, True)
    assert wire.produce(name, FRAMINGS["lz4: every optional field"]).base_offset == 0
    assert wire.values(name) == VALUES


def test_values_that_are_gzip_themselves_are_not_taken_for_members(shared, wire, name):
    create(shared, name, {})
    plain = batch_of(*[gzip.compress(b"%d" % number) for number in range(200)])
    batch = with_records(read_header(plain), plain[HEADER_BYTES:], Compression.GZIP, level=0)
    assert batch.count(b"\x1f\x8b\x08") > 200
    assert wire.produce(name, batch).error_code == 0


def test_a_retry_is_told_the_time_at_which_it_was_first_appended(shared, wire, name):
    create(shared, name, {"message.timestamp.type": "LogAppendTime"})
    batch = batch_of(b"x", producer_id=7, producer_epoch=0, base_sequence=0)
    first = wire.produce(name, batch).log_append_time_ms
    wait_until(lambda: wire.produce(name, batch_of(b"y")).log_append_time_ms > first, "later")
    retry = wire.produce(name, batch)
    assert (retry.base_offset, retry.log_append_time_ms) == (0, first)
