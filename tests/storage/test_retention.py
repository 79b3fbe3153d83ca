"""Retention and compaction on real brokers."""

import random
import time

import pytest

from floodmark.admin.offsets import delete_records
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch, read_records, split_batches
from tests.support.programs import wait_until
from tests.support.wire import batch_of

EAGER = {
    "log.retention.check.interval.ms": 100,
    "log.cleaner.backoff.ms": 100,
    "log.segment.bytes": 1024,
}
HOUR_MS = 3_600_000


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(config=EAGER | {"log.cleaner.dedupe.buffer.size": 1200})


def create(cluster, **config):
    config = {key.replace("_", "."): str(value) for key, value in config.items()}
    cluster.create_topic("t", assignments=[[1, 2, 3]], config=config)


def now_ms():
    return time.time_ns() // 10**6


def first_files(cluster):
    return [
        min(int(path.stem) for path in cluster.data_directory(id).glob("t-0/*.log"))
        for id in cluster.brokers
    ]


def table(wire):
    """What a reader of the whole topic holds at its end, and how many records it read."""
    latest, offset, count = {}, 0, 0
    while data := wire.fetch("t", offset).records:
        for header, batch in split_batches(data):
            latest |= {record.key: record.value for record in read_records(batch)}
            offset, count = header.next_offset, count + header.record_count
    return latest, count


def test_retention_by_size_and_then_by_time(cluster):
    create(cluster, retention_bytes=3000)
    with cluster.wire(1) as wire:
        for _ in range(10):
            wire.produce("t", batch_of(bytes(900), timestamp=now_ms() - HOUR_MS))
        wait_until(lambda: first_files(cluster) == [6, 6, 6], "every replica to delete")
        assert wire.fetch("t", 5).error_code == ErrorCode.OFFSET_OUT_OF_RANGE
        cluster.alter_topic("t", {"retention.ms": str(HOUR_MS // 2)})
        wait_until(lambda: first_files(cluster) == [10, 10, 10], "the newest segment to go too")
    cluster.kill(1, 2, 3)
    cluster.start()
    cluster.wait_for_isr("t")
    with cluster.wire(cluster.partition("t").leader) as wire:
        assert wire.offset("t", -2).offset == 10


def test_deleted_records_stay_deleted_on_the_next_leader(cluster):
    create(cluster, retention_ms=-1)
    with cluster.wire(1) as wire:
        wire.produce("t", batch_of(b"a", b"b", b"c"))
    assert cluster.target.run(lambda admin: delete_records(admin, "t", 0, offset=2)) == 2
    cluster.kill(1, 2)
    cluster.start(2)
    cluster.wait_for_isr("t", brokers=[2, 3])
    with cluster.wire(cluster.partition("t").leader) as wire:
        assert wire.values("t") == [b"c"]


def test_compaction_keeps_the_last_of_each_key_with_more_keys_than_fit_in_memory(cluster):
    create(cluster, cleanup_policy="compact", max_compaction_lag_ms=1)
    rng, expected = random.Random(0), {}
    with cluster.wire(1) as wire:
        for number in range(150):
            pairs = [
                (b"%d" % rng.randrange(40), rng.choice([None, b"%d" % number])) for _ in range(3)
            ]
            expected |= dict(pairs)
            records = [BatchRecord(0, 1000, *pair) for pair in pairs]
            wire.produce("t", build_batch(records, compression=number % 5))
        wait_until(lambda: table(wire) == (expected, len(expected)), "one record for each key", 90)
        cluster.alter_topic("t", {"delete.retention.ms": "0"})
        live = {key: value for key, value in expected.items() if value is not None}
        wait_until(lambda: table(wire) == (live, len(live)), "the tombstones to go")
    assert len(cluster.segments(1, "t")) < 10


def test_young_records_are_not_compacted(cluster):
    create(
        cluster,
        cleanup_policy="compact",
        min_compaction_lag_ms=HOUR_MS,
        min_cleanable_dirty_ratio=0,
    )
    with cluster.wire(1) as wire:
        for age in (3, 2, 0, 0, 0):
            value = (b"%d" % age).ljust(900)
            wire.produce("t", build_batch([BatchRecord(0, now_ms() - age * HOUR_MS, b"k", value)]))
        wait_until(
            lambda: [v.strip() for v in wire.values("t")] == [b"2", b"0", b"0", b"0"], "compaction"
        )
