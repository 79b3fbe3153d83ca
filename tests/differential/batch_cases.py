"""These cases produce batches that are invalid, or nearly so."""

from floodmark.protocol import generated as api
from floodmark.protocol.batch import HEADER_BYTES, read_header, with_records
from floodmark.protocol.records import BatchRecord, build_batch
from tests.differential.cases import FAR_FUTURE_MS, altered, case
from tests.support import requests as make
from tests.support.framings import FRAMINGS
from tests.support.wire import batch_of

_LOG_APPEND_TIME_BIT = 0x08
# Kafka stores these framings, though no client writes them. Floodmark refuses them.
UNUSUAL_FRAMINGS = (
    "gzip: reserved flag",
    "gzip: bytes after the end",
    "snappy: two streams",
    "snappy: bytes after the end",
    "lz4: empty frame last",
    "lz4: bytes after the end",
    "zstd: part of a frame after the end",
)


@case
def bad_records(t):
    topic = t.topic(cleanup_policy="compact", message_timestamp_before_max_ms=2**40)
    every_tenth = [(-1, b"k" if index % 10 else None) for index in range(100)]
    mixed = [(-1, None), (-1, b"k"), (5, b"k"), (FAR_FUTURE_MS, None), (FAR_FUTURE_MS, b"k")]
    for fields in (every_tenth, mixed, mixed[:2], mixed[1:3], mixed[3:4]):
        for codec in (0, 3):
            batch = build_batch([BatchRecord(0, *each) for each in fields], compression=codec)
            t.ask(api.PRODUCE, make.produce(topic, batch), since=3)


@case
def a_producer_that_claims_the_log_append_time(t):
    for kind in ("CreateTime", "LogAppendTime"):
        topic = t.topic(kind, message_timestamp_type=kind)
        for timestamp in (1000, -1):
            batch = altered(
                batch_of(b"a", b"b", timestamp=timestamp), attributes=_LOG_APPEND_TIME_BIT
            )
            t.ask(api.PRODUCE, make.produce(topic, batch), since=3)
        t.ask(api.FETCH, make.fetch(topic, 0))


@case
def framings(t):
    topic = t.topic()
    for name, batch in FRAMINGS.items():
        if name not in UNUSUAL_FRAMINGS:
            t.ask(api.PRODUCE, make.produce(topic, batch), since=7)


@case
def malformed_batches_that_kafka_stores(t):
    topic, one = t.topic(), batch_of(b"a")
    header = read_header(one)
    header.record_count, header.last_offset_delta = 3, 2
    all_at_one_offset = with_records(header, one[HEADER_BYTES:] * 3, 0)
    for batch in (all_at_one_offset, *map(FRAMINGS.get, UNUSUAL_FRAMINGS)):
        t.ask(api.PRODUCE, make.produce(topic, batch), since=7)


@case
def small_segments(t):
    shapes = api.CreateTopicsRequest
    config = [shapes.CreatableTopicConfig("segment.bytes", "1024")]
    wanted = [shapes.CreatableTopic(t.prefix, 1, 1, configs=config)]
    t.ask(api.CREATE_TOPICS, shapes(wanted, validate_only=True))
    topic = t.topic(segment_bytes=1 << 20, max_message_bytes=1 << 21)
    t.ask(api.PRODUCE, make.produce(topic, batch_of(bytes(1 << 20))), since=3)
