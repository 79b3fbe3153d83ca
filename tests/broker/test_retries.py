"""Batches that are in flight behind a refused batch."""

from confluent_kafka import Producer

from floodmark.protocol import generated as api
from floodmark.protocol.errors import ErrorCode
from tests.support.programs import wait_until
from tests.support.wire import BY_NAME, batch_of, produce_request

NOT_ENOUGH, GAP = ErrorCode.NOT_ENOUGH_REPLICAS, ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER


def write(wire, sequence):
    batch = batch_of(b"%d" % sequence, producer_id=7, producer_epoch=0, base_sequence=sequence)
    return wire.produce("t", batch).error_code


def test_batches_behind_a_refused_one_share_its_error_once(start_cluster):
    cluster = start_cluster(brokers=2)
    cluster.create_topic("t", assignments=[[1, 2]], config={"min.insync.replicas": 2})
    with cluster.wire(1) as wire:
        assert write(wire, 0) == 0
        cluster.stop(2)
        assert write(wire, 1) == NOT_ENOUGH
        cluster.alter_topic("t", {"min.insync.replicas": 1})
        assert [write(wire, each) for each in (2, 3, 2)] == [NOT_ENOUGH, NOT_ENOUGH, GAP]
        assert [write(wire, each) for each in (1, 2, 3)] == [0, 0, 0]
        assert wire.values("t") == [b"0", b"1", b"2", b"3"]


def test_a_batch_that_came_before_the_election_is_waited_for(start_cluster):
    cluster = start_cluster()
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    with cluster.wire(1) as old, cluster.wire(2) as new:
        assert write(old, 0) == 0
        assert write(new, 1) == ErrorCode.NOT_LEADER_OR_FOLLOWER
        cluster.kill(1)
        wait_until(lambda: new.offset("t", -1).offset == 1, "broker 2 to lead")
        assert [write(new, each) for each in (2, 1, 2)] == [ErrorCode.NOT_LEADER_OR_FOLLOWER, 0, 0]


def test_a_refusal_does_not_make_librdkafka_duplicate_another_partitions_batch(start_cluster):
    cluster = start_cluster(brokers=2, config={"broker.session.timeout.ms": 600_000})
    for topic in ("waiting", "refusing"):
        cluster.create_topic(topic, assignments=[[1, 2]], config={"min.insync.replicas": 2})
    cluster.create_topic("witness", assignments=[[1]])
    producer = Producer(
        {"bootstrap.servers": cluster.address(1), "enable.idempotence": True, "linger.ms": 0}
    )

    def append(topic, send):
        before = cluster.segments(1, topic)
        send(topic, b"later")
        wait_until(lambda: cluster.segments(1, topic) != before, f"an append to {topic}")

    for topic in ("waiting", "refusing", "witness"):
        producer.produce(topic, b"first")
    assert producer.flush(60) == 0
    cluster.pause(2)
    append("waiting", producer.produce)
    cluster.kill(2)
    cluster.wait_for_isr("refusing", size=1)

    # No response leaves, so a write to the witness shows that the request before it was served.
    cluster.slow(1, 60_000)
    producer.produce("refusing", b"refused")
    append("witness", producer.produce)
    with cluster.wire(1) as wire:
        shapes = api.IncrementalAlterConfigsRequest
        edit = shapes.AlterableConfig("min.insync.replicas", 0, "1")
        wire.send(
            api.INCREMENTAL_ALTER_CONFIGS,
            shapes([shapes.AlterConfigsResource(2, "refusing", [edit])]),
        )
        append(
            "witness",
            lambda topic, value: wire.send(
                api.PRODUCE, produce_request(topic, batch_of(value)), BY_NAME
            ),
        )
    producer.produce("refusing", b"behind it")
    append("witness", producer.produce)
    cluster.slow(1, 0)
    wait_until(lambda: len(cluster.records("refusing")) == 3, "both to be sent again")

    cluster.alter_topic("waiting", {"min.insync.replicas": 1})
    assert producer.flush(60) == 0
    assert [each.value for each in cluster.records("waiting")] == [b"first", b"later"]
