"""Writing records, and watching and disturbing groups, with the methods of a test's cluster."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from kafka.partitioner.default import murmur2

from floodmark.protocol.partitioner import partition_for_key
from floodmark.testing import FloodmarkError, Record
from tests.support.members import member
from tests.support.programs import wait_until


@pytest.fixture
def cluster(floodmark_session_cluster):
    return floodmark_session_cluster


def test_produce_returns_the_record_as_it_is_read(cluster, name):
    cluster.create_topic(name, partitions=2)
    when = datetime(2040, 1, 1, tzinfo=UTC)
    written = [
        cluster.produce(name, "é"),
        cluster.produce(name, None, key="k", headers=[("a", None), ("a", b"\xff")], partition=0),
        cluster.produce(name, b"", headers={"h": "v"}, partition=1, timestamp=1234),
    ]
    assert cluster.records(name) == written
    assert (written[0].value, written[1].offset) == ("é".encode(), 1)
    assert written[2] == Record(1, 0, 1234, None, b"", [("h", b"v")])
    cluster.alter_topic(name, {"message.timestamp.after.max.ms": 2**62})
    assert cluster.produce(name, "x", timestamp=when).timestamp == 2_208_988_800_000
    cluster.alter_topic(name, {"message.timestamp.type": "LogAppendTime"})
    assert cluster.produce(name, "x", partition=1, timestamp=5) == cluster.records(name)[-1]

    cluster.delete_topic(name)
    with pytest.raises(FloodmarkError, match="does not exist"):
        cluster.delete_topic(name)
    assert cluster.produce(name, "creates the topic").offset == 0


def test_a_key_goes_where_other_clients_send_it(cluster, name):
    cluster.create_topic(name, partitions=7)
    keys = [b"", b"a", b"ab", b"\xff\xfe\xfd", b"four", b"a longer \x80 key"]
    settings = {"bootstrap.servers": cluster.bootstrap_servers, "partitioner": "murmur2"}
    producer = Producer(settings)
    for key in keys:
        producer.produce(name, b"theirs", key)
    assert producer.flush(30) == 0
    theirs = {each.key: each.partition for each in cluster.records(name)}
    assert {key: cluster.produce(name, "ours", key=key).partition for key in keys} == theirs
    for key in (bytes(range(200, 200 + size)) for size in range(20)):
        assert partition_for_key(key, 2**31) == murmur2(key) & 0x7FFFFFFF


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"value": {"id": 1}}, "not dict. Serialise it"),
        ({"value": "x", "headers": ["ab"]}, "as a dict, or as pairs"),
        ({"value": "x", "timestamp": 1.5}, "whole milliseconds"),
        ({"value": "x", "partition": 1}, "0 to 0, not 1"),
        ({"value": "x", "partition": -1}, "a number from 0"),
        ({"value": bytes(2**21)}, "MESSAGE_TOO_LARGE"),
    ],
)
def test_a_bad_record_is_explained_and_not_written(cluster, name, arguments, words):
    with pytest.raises(FloodmarkError, match=words):
        cluster.produce(cluster.create_topic(name), **arguments)
    assert cluster.records(name) == []


@pytest.mark.floodmark(config={"replica.lag.time.max.ms": 60_000})
def test_a_record_is_written_once_though_its_leader_dies_before_answering(floodmark_cluster):
    cluster = floodmark_cluster
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    cluster.produce("t", "first")
    cluster.cut(1, 3)  # The write reaches the next leader, and cannot commit.
    (segment,) = cluster.data_directory(2).glob("t-0/*.log")
    with ThreadPoolExecutor(1) as thread:
        write = thread.submit(cluster.produce, "t", "second")
        wait_until(lambda: b"second" in segment.read_bytes(), "broker 2 to copy it")
        cluster.kill(1)
        assert write.result().offset == 1
    assert [each.value for each in cluster.records("t")] == [b"first", b"second"]


@pytest.mark.parametrize("is_static", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_rebalances_loses_a_member_and_drains(cluster, name, protocol, is_static):
    def join(id):
        instance = {"group_instance_id": f"{id}-instance"} if is_static else {}
        return member(cluster.bootstrap_servers, name, name, protocol, client_id=id, **instance)

    def settled_after(seen, count):
        wait_until(lambda: seen.assignments > count, "a new assignment")
        return cluster.wait_for_group(name, members=2)

    cluster.create_topic(name, partitions=4)
    with join("a") as a:
        assert cluster.wait_for_group(name).type == protocol
        with join("b") as b:
            before = settled_after(b, 0)
            assert [len(each.partitions) for each in before.members] == [2, 2]

            revocations = a.revocations + b.revocations
            cluster.rebalance(name)
            wait_until(lambda: a.revocations + b.revocations > revocations, "a revocation")
            after = cluster.wait_for_group(name, members=2)
            assert {m.member_id for m in after.members} == {m.member_id for m in before.members}

            with pytest.raises(FloodmarkError, match="has no member 'c'"):
                cluster.expire_member(name, "c")
            count = b.assignments
            assert cluster.expire_member(name, "b-instance" if is_static else "b").client_id == "b"
            settled_after(b, count)

            for number in range(4):
                cluster.produce(name, str(number), partition=number)
            cluster.wait_for_drained(name)
            assert {*a.values, *b.values} == {b"0", b"1", b"2", b"3"}
            assert cluster.group(name).lag == 0
    if is_static:  # A static member that closes keeps its place until its session ends.
        cluster.expire_member(name)
        cluster.expire_member(name)
    cluster.wait_for_group(name, members=0, timeout=0)
    for fault in (cluster.rebalance, cluster.expire_member):
        with pytest.raises(FloodmarkError, match="has no members"):
            fault(name)
    faults = re.findall(f"FAULT +(\\w+) .*group '{name}'", cluster.timeline())
    assert faults == ["rebalance"] + ["expire"] * (3 if is_static else 1)


def test_drained_counts_only_what_a_reader_of_transactions_gets(cluster, name):
    def write(value):
        producer.begin_transaction()
        producer.produce(name, value)
        assert producer.flush(30) == 0

    cluster.create_topic(name)
    settings = {"transactional.id": name, "log_level": 0}
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, **settings})
    producer.init_transactions(30)
    write(b"committed")
    producer.commit_transaction(30)
    with pytest.raises(TimeoutError, match="no partitions and no offsets"):
        cluster.wait_for_drained(name, timeout=0)
    with pytest.raises(TimeoutError, match=f"{name}-0 has"):
        cluster.wait_for_drained(name, name, timeout=0)
    with member(cluster.bootstrap_servers, name, name) as reader:
        cluster.wait_for_drained(name)
        assert reader.values == [b"committed"]

    write(b"aborted")
    with pytest.raises(TimeoutError, match="open transaction"):
        cluster.wait_for_drained(name, timeout=0)
    producer.abort_transaction(30)
    cluster.wait_for_drained(name)
    assert cluster.group(name).lag > 0

    cluster.produce(name, "unread")
    with pytest.raises(TimeoutError, match="ends at 5"):
        cluster.wait_for_drained(name, timeout=0)
