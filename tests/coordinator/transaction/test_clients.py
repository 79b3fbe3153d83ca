"""These tests run transactions through confluent-kafka."""

import json
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from floodmark.admin.librdkafka import TRANSACTIONAL_DEFAULTS
from tests.support.commands import report, run, succeed
from tests.support.exactly_once import GROUP, SETTINGS, TRANSACTION, check_relay, coordinator


def start_producer(cluster, id, **settings):
    where = {"bootstrap.servers": cluster.bootstrap_servers, "log_level": 0}
    producer = Producer(where | {"transactional.id": id} | settings)
    producer.init_transactions(60)
    return producer


def write(producer, topic, *values, key=None):
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, key)
    assert producer.flush(60) == 0
    return producer


def values(cluster, topic, **options):
    return [each.value for each in cluster.records(topic, **options)]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_each_input_gives_one_result(start_cluster, protocol):
    program = [sys.executable, Path(__file__).with_name("relay.py")]
    check_relay(start_cluster(config=SETTINGS), program, protocol)


def test_the_tools_send_offsets_after_a_group_coordinator_has_left_the_metadata(start_cluster):
    cluster = start_cluster()
    cluster.create_topic("t")
    start_producer(cluster, "creates the transaction log")
    settings = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": "g", "log_level": 0}
    with closing(Consumer(settings)) as consumer:
        consumer.committed([TopicPartition("t", 0)], 60)
        victim, group = coordinator(cluster, GROUP, "g"), consumer.consumer_group_metadata()
    id = next(each for each in "abcdefgh" if coordinator(cluster, TRANSACTION, each) != victim)
    producer = start_producer(cluster, id, **TRANSACTIONAL_DEFAULTS)

    def commit(offset):
        write(producer, "t", b"x")
        producer.send_offsets_to_transaction([TopicPartition("t", 0, offset)], group)
        producer.commit_transaction()

    commit(1)
    cluster.kill(victim)
    cluster.wait_until("metadata", lambda: victim not in producer.list_topics(timeout=60).brokers)
    threading.Thread(target=commit, args=[2], daemon=True).start()  # The call cannot time out.
    cluster.wait_until("the commit", lambda: values(cluster, "t"), [b"x", b"x"].__eq__)


def test_a_successor_fences_and_a_timeout_aborts(shared, topic):
    zombie = write(start_producer(shared, topic), topic, b"zombie")
    write(start_producer(shared, topic), topic, b"successor").commit_transaction()
    with pytest.raises(KafkaException, match="_FENCED"):
        zombie.commit_transaction()
    brief = {"transaction.timeout.ms": 1000}
    slow = write(start_producer(shared, topic, **brief), topic, b"slow")
    succeed("produce", topic, "-b", shared.bootstrap_servers, stdin=b"plain")
    settings = {"bootstrap.servers": shared.bootstrap_servers, "group.id": topic}
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        assert [each.value() for each in consumer.consume(2, 60)] == [b"successor", b"plain"]
    with pytest.raises(KafkaException):
        slow.commit_transaction()
    assert len(values(shared, topic, read_committed=False)) == 4


def test_compaction_drops_aborted_records_and_they_displace_nothing(start_cluster):
    cluster = start_cluster(brokers=1, config={"log.cleaner.backoff.ms": 100})
    cluster.create_topic("t", config={"cleanup.policy": "compact", "max.compaction.lag.ms": 1})
    producer = start_producer(cluster, "p")
    write(producer, "t", b"old", b"kept", key=b"k").commit_transaction()
    write(producer, "t", b"aborted", key=b"k").abort_transaction()
    cluster.wait_until(
        "compaction", lambda: values(cluster, "t", read_committed=False), [b"kept"].__eq__
    )
    cluster.restart(1)
    assert values(cluster, "t") == [b"kept"]


def test_replay_leaves_out_what_was_aborted_or_undecided(start_cluster):
    only_on_1 = {"transaction.state.log.replication.factor": 1, "transaction.state.log.min.isr": 1}
    cluster = start_cluster(config=only_on_1 | {"broker.session.timeout.ms": 2000})
    where = ("-b", cluster.bootstrap_servers)
    cluster.create_topic("t", assignments=[[1, 2, 3]], profile="available")
    cluster.kill(2, 3)
    cluster.wait_for_isr("t", brokers=[1])
    producer = start_producer(cluster, "p")
    write(producer, "t", b"committed").commit_transaction()
    write(producer, "t", b"aborted", b"aborted").abort_transaction()
    write(producer, "t", b"late")
    cluster.start(2)
    cluster.wait_for_isr("t", brokers=[1, 2])
    cluster.kill(2)
    producer.commit_transaction()
    write(producer, "t", b"undecided")
    cluster.kill(1)
    cluster.start(3)
    cluster.wait_for_leader("t", broker=3)

    def replay_from(broker):
        cluster.start(broker)
        (entry,) = cluster.wait_until(
            "its tail", cluster.losses, lambda found: found and broker in found[0].saved_on
        )
        succeed("losses", "replay", entry.id, "--to", "again", *where)
        return entry.records, entry.aborted, entry.undecided, values(cluster, "again")

    cluster.create_topic("again", assignments=[[3]])
    assert replay_from(2) == (4, 2, 1, [b"committed"])
    assert replay_from(1) == (5, 2, 1, [b"committed", b"late"])
    exported = succeed("losses", "export", cluster.losses()[0].id, *where).splitlines()
    outcomes = [json.loads(line)["transaction"] for line in exported]
    assert outcomes == ["committed", "aborted", "aborted", "committed", "undecided"]


def test_verify_passes_and_can_fail(shared, tmp_path):
    command = ("verify", "--transactions", "--duration", 3, "-b", shared.bootstrap_servers)
    found = report(*command)["transactions"]
    assert min(found.pop("committed"), found.pop("aborted")) > 0
    assert set(found.values()) == {0}
    (tmp_path / "careless").write_text("isolation.level=read_uncommitted")
    done = run(*command, "--json", "--command-config", tmp_path / "careless")
    found = json.loads(done.stdout)["transactions"]
    assert (done.returncode, found["aborted_reads"] > 0, found["doubled_results"] > 0) == (
        1,
        True,
        True,
    )
