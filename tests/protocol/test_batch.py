import random

import pytest
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from floodmark.protocol import batch as batches
from floodmark.protocol import compression, scan
from floodmark.protocol.batch import (
    HEADER_BYTES,
    assign_offset,
    is_intact,
    read_header,
    validate_produced,
    write_header,
)
from floodmark.protocol.compression import Compression
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch, read_records
from tests.support.programs import require

RECORDS = [
    BatchRecord(0, 1000, b"k", b"v" * 500, [("h", b"x"), ("null", None)]),
    BatchRecord(1, 3000, None, b""),
    BatchRecord(2, 2000, b"", None),
]


def validate(batch, **options):
    limits = {"max_bytes": 1 << 20, "require_keys": False, "allow_zstd": True}
    return validate_produced(memoryview(batch), **limits | options)[0]


def with_header(**fields):
    batch = build_batch(RECORDS)
    header = read_header(batch)
    for name, value in fields.items():
        setattr(header, name, value)
    write_header(batch, header)
    return batch


@pytest.mark.parametrize("codec", Compression)
def test_batches_agree_with_kafka_python(codec):
    theirs = DefaultRecordBatchBuilder(2, int(codec), False, -1, -1, -1, 1 << 20)
    for record in RECORDS:
        theirs.append(record.offset, record.timestamp, record.key, record.value, record.headers)
    batch = theirs.build()
    assert validate(batch).compression == codec
    assert list(read_records(batch)) == RECORDS

    ours = DefaultRecordBatch(bytes(build_batch(RECORDS, compression=codec)))
    assert ours.validate_crc()
    assert [BatchRecord(r.offset, r.timestamp, r.key, r.value, r.headers) for r in ours] == RECORDS


def test_assigning_an_offset_keeps_the_checksum():
    batch = build_batch(RECORDS)
    assign_offset(batch, validate(batch), 77, 5)
    header = read_header(batch)
    assert (header.last_offset, header.leader_epoch, is_intact(batch, header)) == (79, 5, True)


def test_a_wrong_max_timestamp_is_corrected():
    batch = with_header(max_timestamp=-1)
    validate(batch)
    assert (read_header(batch).max_timestamp, is_intact(batch, read_header(batch))) == (3000, True)


@pytest.mark.parametrize(
    ("batch", "options", "code"),
    [
        (build_batch(RECORDS)[:-1] + b"\x01", {}, ErrorCode.CORRUPT_MESSAGE),
        (build_batch(RECORDS) * 2, {}, ErrorCode.INVALID_RECORD),
        (bytearray(), {}, ErrorCode.INVALID_RECORD),
        (with_header(record_count=4, last_offset_delta=3), {}, ErrorCode.INVALID_RECORD),
        (with_header(record_count=2, last_offset_delta=1), {}, ErrorCode.INVALID_RECORD),
        (with_header(last_offset_delta=9), {}, ErrorCode.INVALID_RECORD),
        (with_header(attributes=0x20), {}, ErrorCode.INVALID_RECORD),
        (with_header(attributes=0x10), {}, ErrorCode.INVALID_RECORD),
        (with_header(attributes=Compression.GZIP), {}, ErrorCode.INVALID_RECORD),
        (with_header(), {"max_bytes": 100}, ErrorCode.MESSAGE_TOO_LARGE),
        (with_header(), {"require_keys": True}, ErrorCode.INVALID_RECORD),
        (
            build_batch(RECORDS, compression=Compression.ZSTD),
            {"allow_zstd": False},
            ErrorCode.UNSUPPORTED_COMPRESSION_TYPE,
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_bad_batches_are_refused(batch, options, code):
    with pytest.raises(ApiError) as refusal:
        validate(batch, **options)
    assert refusal.value.code == code


@pytest.mark.parametrize("codec", list(Compression)[1:])
def test_decompression_is_bounded(codec, monkeypatch):
    monkeypatch.setattr(compression, "MAX_DECOMPRESSED_BYTES", 10_000)
    with pytest.raises(ApiError, match="decompresses to more"):
        validate(build_batch([BatchRecord(value=bytes(100_000))], compression=codec))


def test_the_c_and_python_scans_agree_on_any_bytes():
    require("The C extension", scan.NATIVE, "install a C compiler, then the package again")
    rng, errors = random.Random(3), set()
    small = [
        BatchRecord(0, 5, b"k", b"vv", [("h", b"x")]),
        BatchRecord(1, -(2**62), None, None),
    ] * 2
    records = build_batch(small)[HEADER_BYTES:]
    for _ in range(30_000):
        data = records[: rng.choice([None, None, rng.randrange(1, len(records))])]
        for _ in range(rng.randrange(4)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 0x80, 0xFF, rng.randrange(256)])
        arguments = (
            memoryview(data),
            rng.randrange(3, 6),
            2**62,
            rng.random() < 0.2,
            rng.choice([-(2**64), 1, 2**62 + 1]),
        )
        assert scan.scan(*arguments) == scan.scan_in_python(*arguments), data
        errors.add(scan.scan(*arguments)[0])
    assert errors == set(scan.ScanError)


@pytest.mark.parametrize("level", [None, 1, 17])
def test_lz4_frames_of_many_blocks_agree_with_kafka_python(level):
    value = random.Random(1).randbytes(100_000) + bytes(200_000)
    plain = build_batch([BatchRecord(value=value)])
    batch = batches.with_records(read_header(plain), plain[HEADER_BYTES:], Compression.LZ4, level)
    assert validate(batch).size < 110_000
    assert [each.value for each in DefaultRecordBatch(bytes(batch))] == [value]


@pytest.mark.parametrize("find", [batches.intact_headers, batches.intact_headers_in_python])
def test_intact_headers_stop_at_the_first_bad_batch(find):
    good = build_batch(RECORDS)
    old, negative = bytearray(good), bytearray(good)
    old[16], negative[8] = 1, 0xFF
    assert find(good * 3) == [read_header(good)] * 3
    assert find(good + good[:-1]) == [read_header(good)]
    for bad in (good[:-1] + b"\x01", old, negative):
        assert find(good + bad + good) == [read_header(good)]
    assert find(b"") == []


@pytest.mark.parametrize("accept", [batches.accept_batch, batches.accept_batch_in_python])
def test_a_batch_is_accepted_at_once_only_within_the_limits(accept):
    batch = memoryview(build_batch(RECORDS))
    assert accept(batch, len(batch), False, 1000, 3000) == read_header(batch)
    assert accept(batch, len(batch), False, -(2**64), 2**64) == read_header(batch)
    assert accept(batch, len(batch) - 1, False, 1000, 3000) is None
    assert accept(batch, len(batch), True, 1000, 3000) is None
    assert accept(batch, len(batch), False, 1001, 3000) is None
    assert accept(batch, len(batch), False, 1000, 2999) is None


@pytest.mark.parametrize("read", [read_header, batches.read_header_in_python])
@pytest.mark.parametrize("position", [-1, 1, 2**40])
def test_no_header_is_read_beyond_the_data(read, position):
    with pytest.raises(ValueError, match="no whole batch header"):
        read(bytes(HEADER_BYTES), position)


def test_the_c_and_python_checks_of_batches_agree_on_any_bytes():
    require("The C extension", scan.NATIVE, "install a C compiler, then the package again")
    rng, outcomes = random.Random(4), set()
    small = [BatchRecord(0, 5, b"k", b"v"), BatchRecord(1, -1, None, None), BatchRecord(2, 9, b"")]
    samples = [
        build_batch(small),
        build_batch(small[:1], producer_id=1, producer_epoch=0, base_sequence=0, flags=0x10),
    ]
    for _ in range(20_000):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randrange(3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 8, 0x10, 0x20, 0x80, 0xFF])
        if rng.random() < 0.8:
            write_header(data, batches.read_header_in_python(data))
        data = memoryview(rng.choice([data, data, data * 2, data[: rng.randrange(len(data))]]))
        if len(data) >= HEADER_BYTES:
            at = rng.randrange(len(data) - HEADER_BYTES + 1)
            assert read_header(data, at) == batches.read_header_in_python(data, at)
        limits = rng.choice([80, 999]), rng.random() < 0.2, rng.choice([0, 6]), rng.choice([8, 9])
        found = batches.intact_headers(data)
        assert found == batches.intact_headers_in_python(data)
        header = batches.accept_header(data, limits[0])
        assert header == batches.accept_header_in_python(data, limits[0])
        accepted = batches.accept_batch(data, *limits)
        assert accepted == batches.accept_batch_in_python(data, *limits)
        outcomes.add((len(found), bool(header), bool(accepted)))
    assert len(outcomes) == 5
