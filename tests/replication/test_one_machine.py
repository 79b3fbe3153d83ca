"""Brokers that share a machine lose power together, and must lose no acknowledged record."""

import json

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.commands import report, run, running, succeed
from tests.support.programs import free_ports

LINES = b"".join(b"%d\n" % number for number in range(100))


def consumer_of(servers):
    return Consumer({"bootstrap.servers": servers, "group.id": "g", "log_level": 0})


def copy_in_a_transaction(servers):
    producer = Producer({"bootstrap.servers": servers, "transactional.id": "x", "log_level": 0})
    consumer = consumer_of(servers)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("copied", b"copy")
    position = [TopicPartition("three", 0, 42)]
    producer.send_offsets_to_transaction(position, consumer.consumer_group_metadata(), 60)
    producer.commit_transaction(60)
    consumer.close()


def test_a_power_cut_under_up_loses_nothing_that_was_acknowledged(tmp_path):
    port = free_ports(3)[0]
    servers = f"127.0.0.1:{port}"
    where = ("-b", servers)
    internal = ("offsets.topic", "transaction.state.log")
    few = [f"--override={prefix}.num.partitions=1" for prefix in internal]
    topics = ("--topic", "three", "--topic", "copied")
    with running(tmp_path / "up.log", "up", "--port", port, *topics, *few, cwd=tmp_path) as up:
        up.wait_for("is ready")
        succeed("topic", "create", "one", "--replication-factor", 1, *where)
        succeed("topic", "create", "logs", "--profile", "logs", *where)
        for topic in ("three", "one", "logs"):
            succeed("produce", topic, *where, stdin=LINES)
        copy_in_a_transaction(servers)

        succeed("fault", "power-cut", 1, 2, 3, "--yes", *where)
        succeed("fault", "start", *where)
        succeed("cluster", "wait", "--brokers", 3, "--in-sync", *where)

        assert succeed("consume", "three", *where) == LINES
        assert succeed("consume", "one", *where) == LINES
        assert succeed("consume", "logs", *where) == b""
        assert succeed("consume", "copied", *where) == b"copy\n"
        consumer = consumer_of(servers)
        assert consumer.committed([TopicPartition("three", 0)], 60)[0].offset == 42
        consumer.close()
        losses = report("losses", "list", *where)
        assert {each["topic"] for each in losses if each["status"] != "harmless"} == {"logs"}

        findings = json.loads(run("audit", "--json", *where).stdout)
        on_one_machine = [each for each in findings if each["check"] == "one-machine"]
        assert [(each["topic"], each["severity"]) for each in on_one_machine] == [
            ("logs", "serious")
        ]
        told = report("explain", "three", *where)
        assert (told["one_machine"], told["fsync"]) == (True, True)
        assert b"one power cut loses" in b" ".join(succeed("explain", "logs", *where).split())


def test_a_throwaway_cluster_stands_in_for_separate_machines(shared, topic):
    where = ("-b", shared.bootstrap_servers)
    told = report("explain", topic, *where)
    assert (told["one_machine"], told["fsync"]) == (False, False)
    assert b"one-machine" not in run("audit", *where).stdout
