"""A consumer sees gaps where compaction has stored empty batches, and a follower copies them."""

import random

import pytest

from floodmark.protocol.generated import FETCH
from floodmark.protocol.records import split_batches
from tests.support.cluster import Cluster
from tests.support.compacted import empty_batches_in, keyed, offsets_in, replies
from tests.support.programs import wait_until
from tests.support.wire import fetch_request

KAFKA_GO, KAFKAJS, NEWER = 10, 11, 12  # These are versions of Fetch.
COMPACT_NOW = {"cleanup.policy": "compact", "max.compaction.lag.ms": 1}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(brokers=2, config={"log.cleaner.backoff.ms": 50, "min.insync.replicas": 1}) as it:
        yield it


@pytest.fixture
def wire(cluster):
    with cluster.wire(1) as connection:
        yield connection


def compacted(cluster, wire, name, batches, survivors, **config):
    cluster.create_topic(name, assignments=[[1]], config={"segment.bytes": 1024})
    for batch in batches:
        assert wire.produce(name, batch).error_code == 0
    cluster.alter_topic(name, COMPACT_NOW | config)
    wait_until(lambda: offsets_in(replies(wire, name)) == survivors, "compaction")


def test_no_reply_holds_an_empty_batch_wherever_it_starts(cluster, wire, name):
    rng = random.Random(0)
    keys = [b"%d" % rng.randrange(12) for _ in range(120)]
    survivors = sorted({key: offset for offset, key in enumerate(keys)}.values())
    compacted(cluster, wire, name, [keyed(key, bytes(200)) for key in keys], survivors)
    for version in (4, KAFKA_GO, KAFKAJS, NEWER):
        for max_bytes in (1, 400, 1 << 20):
            for start in range(0, len(keys), 7):
                found = replies(wire, name, start, version, max_bytes=max_bytes)
                assert empty_batches_in(found) == []
                assert offsets_in(found) == [each for each in survivors if each >= start]


def test_a_gap_larger_than_a_fetch_and_only_the_last_batch_of_each_producer(cluster, wire, name):
    batches = [
        keyed(b"k", b"old", producer_id=producer, producer_epoch=0, base_sequence=sequence)
        for producer in range(20)
        for sequence in range(3)
    ]
    compacted(cluster, wire, name, [*batches, keyed(b"k", b"new")], [60])
    for version in (KAFKA_GO, KAFKAJS):
        ((only,),) = replies(wire, name, 0, version, max_bytes=200)
        assert only[0].base_offset == 60
    shown = empty_batches_in(replies(wire, name, 0, NEWER, max_bytes=200))
    assert [(each.producer_id, each.base_sequence) for each in shown] == [(n, 2) for n in range(20)]


def test_a_gap_at_the_end_of_the_log(cluster, wire, name):
    batches = [keyed(b"kept", b"v"), *[keyed(b"k", bytes(600))] * 4, keyed(b"k", None)]
    compacted(cluster, wire, name, batches, [0], **{"delete.retention.ms": 0})
    assert empty_batches_in(replies(wire, name, 0, KAFKA_GO)) == []
    for version in (KAFKAJS, NEWER):
        _, ((last, _),) = replies(wire, name, 0, version)
        assert (last.record_count, last.next_offset) == (0, 6)

    # kafkajs stays in the gap, so its fetch must wait there, and then bring the next record.
    with cluster.wire(1) as consumer:
        waiting = consumer.send(FETCH, fetch_request(name, 1, wait_ms=60_000), KAFKAJS)
        wire.offset(name, -1)
        wire.produce(name, keyed(b"next", b"v"))
        records = waiting().responses[0].partitions[0].records
    assert [(each.base_offset, each.record_count) for each, _ in split_batches(records)] == [(6, 1)]


def test_a_follower_copies_the_gaps_and_hides_them_once_it_leads(cluster, wire, name):
    cluster.create_topic(name, assignments=[[1, 2]], config=COMPACT_NOW)
    cluster.stop(2)
    for key in b"abacca":
        wire.produce(name, keyed(bytes([key]), b"v"))
    wait_until(lambda: offsets_in(replies(wire, name)) == [1, 4, 5], "compaction")
    # The second broker never compacts this log, and no setting says that anyone has.
    cluster.alter_topic(name, {"cleanup.policy": "delete"})
    cluster.start(2)
    cluster.wait_for_isr(name)
    cluster.stop(1)
    cluster.wait_for_leader(name, broker=2)
    with cluster.wire(2) as successor:
        wait_until(lambda: successor.offset(name, -1).offset == 6, "the new leader")
        found = replies(successor, name)
    cluster.start(1)
    assert (offsets_in(found), empty_batches_in(found)) == ([1, 4, 5], [])
