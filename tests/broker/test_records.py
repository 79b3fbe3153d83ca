"""Produce, Fetch and ListOffsets. Tests that use `either` must also pass on Apache Kafka."""

import pytest

from floodmark.protocol import generated as api
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support.programs import wait_until
from tests.support.wire import BY_NAME, batch_of, fetch_request, produce_request, values_in


@pytest.fixture(params=["shared", "kafka"])
def either(request, name):
    """Yield a connection to the leader of a new topic."""
    cluster = request.getfixturevalue(request.param)
    cluster.create_topic(name, assignments=[cluster.brokers], config={"max.message.bytes": "5000"})
    with cluster.wire(1) as wire:
        wait_until(lambda: wire.offset(name, -1).offset == 0, "the leader to serve")
        yield wire


def test_every_version_writes_and_reads(either, name):
    named = api.MetadataRequest([api.MetadataRequest.MetadataRequestTopic(name=name)])
    topic_id = either.ask(api.METADATA, named).topics[0].topic_id
    values = [b"v%d" % version for version in range(3, 14)]
    for version, value in enumerate(values, start=3):
        request = produce_request(name, batch_of(value))
        request.topic_data[0].topic_id = topic_id
        (result,) = either.ask(api.PRODUCE, request, version).responses[0].partition_responses
        assert (result.error_code, result.base_offset) == (0, version - 3)
    for version in range(4, 19):
        request = fetch_request(name, 0)
        request.topics[0].topic_id = topic_id
        (data,) = either.ask(api.FETCH, request, version).responses[0].partitions
        assert (data.high_watermark, values_in(data.records)) == (11, values)
    assert {either.offset(name, -1, version).offset for version in range(1, 12)} == {11}


def test_refused_writes(either, name):
    def error(topic=name, value=b"x", **options):
        return either.produce(topic, batch_of(value), **options).error_code

    assert error(value=bytes(5000)) == ErrorCode.MESSAGE_TOO_LARGE
    assert error(acks=2) == ErrorCode.INVALID_REQUIRED_ACKS
    assert error(partition=1) == error("absent") == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert either.values(name) == []


def test_acks_0_gets_no_reply_and_a_failure_closes_the_connection(either, name):
    either.send(api.PRODUCE, produce_request(name, batch_of(b"quiet"), acks=0), BY_NAME)
    assert values_in(either.fetch(name, 0, wait_ms=30_000).records) == [b"quiet"]
    either.send(api.PRODUCE, produce_request("absent", batch_of(b"x"), acks=0), BY_NAME)
    with pytest.raises(ConnectionResetError):
        either.read_frame()


def test_fetch_boundaries(either, name):
    either.produce(name, batch_of(b"a", b"b"))
    either.produce(name, batch_of(b"c"))
    assert values_in(either.fetch(name, 1).records) == [b"a", b"b", b"c"]
    assert values_in(either.fetch(name, 0, max_bytes=1).records) == [b"a", b"b"]
    assert (either.fetch(name, 3).error_code, either.fetch(name, 3).records) == (0, b"")
    assert either.fetch(name, 4).error_code == ErrorCode.OFFSET_OUT_OF_RANGE
    assert either.fetch(name, -1).error_code == ErrorCode.OFFSET_OUT_OF_RANGE
    assert (
        either.fetch(name, 0, current_leader_epoch=1).error_code == ErrorCode.UNKNOWN_LEADER_EPOCH
    )
    by_id = fetch_request(name, 0)
    by_id.topics[0].topic_id = b"no such topic id"
    (data,) = either.ask(api.FETCH, by_id).responses[0].partitions
    assert (data.error_code, data.records) == (ErrorCode.UNKNOWN_TOPIC_ID, b"")


def test_offsets_by_time(either, name):
    either.produce(name, build_batch([BatchRecord(timestamp=time) for time in (10, 40, 20)]))
    either.produce(name, build_batch([BatchRecord(timestamp=30)], compression=1))
    found = {time: either.offset(name, time) for time in (-6, -5, -4, -3, -2, -1, 0, 15, 40, 41)}
    assert {time: (each.offset, each.timestamp) for time, each in found.items()} == {
        **dict.fromkeys((-6, -5, 41), (-1, -1)),
        **dict.fromkeys((-4, -2), (0, -1)),
        **dict.fromkeys((-3, 15, 40), (1, 40)),
        -1: (4, -1),
        0: (0, 10),
    }
    assert either.offset(name, -3, version=6).error_code == ErrorCode.UNSUPPORTED_VERSION


def test_the_end_of_an_epoch(either, name):
    either.produce(name, batch_of(b"a", b"b"))
    shapes = api.OffsetForLeaderEpochRequest
    for asked, expected in ((0, (0, 2)), (5, (-1, -1))):
        wanted = [shapes.OffsetForLeaderTopic(name, [shapes.OffsetForLeaderPartition(0, 0, asked)])]
        (end,) = either.ask(api.OFFSET_FOR_LEADER_EPOCH, shapes(-1, wanted)).topics[0].partitions
        assert (end.leader_epoch, end.end_offset) == expected


def test_idempotent_retries(either, name):
    def new_id():
        return either.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(None)).producer_id + 1

    producer, other = (wait_until(new_id, "a producer id") - 1 for _ in range(2))
    assert producer != other

    def write(sequence):
        batch = batch_of(
            b"%d" % sequence, producer_id=producer, producer_epoch=0, base_sequence=sequence
        )
        result = either.produce(name, batch)
        return result.error_code, result.base_offset

    assert [write(0), write(1), write(0)] == [(0, 0), (0, 1), (0, 0)]
    assert write(3) == (ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER, -1)
    assert either.values(name) == [b"0", b"1"]


def test_a_waiting_fetch_is_woken_by_a_commit(shared, wire, topic):
    reply = wire.send(api.FETCH, fetch_request(topic, 0, wait_ms=600_000), BY_NAME)
    with shared.wire(1) as writer:
        writer.produce(topic, batch_of(b"news"))
    assert values_in(reply().responses[0].partitions[0].records) == [b"news"]


def test_a_follower_names_the_leader(shared, topic):
    with shared.wire(2) as follower:
        reply = follower.ask(api.PRODUCE, produce_request(topic, batch_of(b"x")), BY_NAME)
    (result,) = reply.responses[0].partition_responses
    assert (result.error_code, result.current_leader.leader_id) == (
        ErrorCode.NOT_LEADER_OR_FOLLOWER,
        1,
    )
    assert [node.port for node in reply.node_endpoints] == [shared.port(1)]


def test_what_was_sent_with_acks_0_before_leaving_is_kept(shared, wire, topic):
    with shared.wire(1) as leaving:
        for number in range(500):
            leaving.send(
                api.PRODUCE, produce_request(topic, batch_of(b"%d" % number), acks=0), BY_NAME
            )
    wait_until(lambda: len(wire.values(topic)) == 500, "every record")
