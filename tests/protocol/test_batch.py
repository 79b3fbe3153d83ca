import random

import pytest
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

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
    return validate_produced(memoryview(batch), **limits | options)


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
        arguments = (memoryview(data), rng.randrange(3, 6), 2**62, rng.random() < 0.2)
        assert scan.scan(*arguments) == scan.scan_in_python(*arguments), data
        errors.add(scan.scan(*arguments)[0])
    assert errors == set(scan.ScanError)
