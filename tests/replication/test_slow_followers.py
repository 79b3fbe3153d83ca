"""Followers that are slow but keep up stay in the ISR, and producers are paced to match."""

from collections import deque

import confluent_kafka

from floodmark.protocol.generated import PRODUCE
from tests.support.wire import BY_NAME, batch_of, produce_request


def test_a_default_producer_cannot_outrun_slow_followers(start_cluster):
    # With the defaults this takes 400 records of 500 KB and 20 s. The records and the fetches are
    # a fifth of that size here, and the backlog would still be twice what the lag limit allows.
    settings = {"replica.lag.time.max.ms": 3000, "replica.fetch.max.bytes": 210_000}
    cluster = start_cluster(config=settings)
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    cluster.slow(2, 100)
    cluster.slow(3, 100)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": cluster.address(1), "batch.size": 200_000}
    )
    errors = []
    for _ in range(120):
        producer.produce("t", bytes(100_000), on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(120) == 0
    assert errors == [None] * 120
    with cluster.wire(1) as wire:
        assert wire.offset("t", -1).offset == 120
    assert "fell behind" not in cluster.logs(1)


def test_a_follower_that_is_always_some_fetches_behind_stays_in_sync(start_cluster):
    cluster = start_cluster(config={"replica.lag.time.max.ms": 2000, "replica.fetch.max.bytes": 1})
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    cluster.slow(3, 100)
    request = produce_request("t", batch_of(b"one for each fetch"))
    with cluster.wire(1) as wire:
        replies = deque(wire.send(PRODUCE, request, BY_NAME) for _ in range(4))
        for offset in range(30):
            assert replies.popleft()().responses[0].partition_responses[0].base_offset == offset
            replies.append(wire.send(PRODUCE, request, BY_NAME))
    assert "fell behind" not in cluster.logs(1)
