"""These tests run `floodmark verify` on Floodmark and on Apache Kafka."""

import json
import signal
import subprocess

import pytest

from tests.support.apache_kafka import KafkaCluster
from tests.support.cluster import Cluster
from tests.support.commands import FLOODMARK, fail, report, succeed
from tests.support.programs import wait_until

SETTINGS = {"auto.leader.rebalance.enable": "false", "broker.session.timeout.ms": 4000}


@pytest.fixture(params=["floodmark", pytest.param("kafka", marks=pytest.mark.long)])
def two_brokers(request, tmp_path):
    if request.param == "floodmark":
        cluster = Cluster(brokers=2, config=SETTINGS)
    else:
        settings = SETTINGS | {"broker.heartbeat.interval.ms": 300}
        cluster = KafkaCluster(tmp_path, brokers=2, settings=settings, separate_controller=True)
    with cluster:
        yield cluster


def end_of(cluster, broker):
    with cluster.wire(broker) as wire:
        return wire.offset("t", -1).offset


def read(cluster, broker):
    with cluster.wire(broker) as wire:
        return wire.values("t")


def test_healthy_and_then_after_a_forced_unclean_election(two_brokers):
    cluster = two_brokers
    where = ("-b", cluster.bootstrap_servers)
    healthy = report("verify", "--duration", 5, *where)
    assert (healthy["acknowledged"] > 0, healthy["unknown"], healthy["anomalies"]) == (True, 0, [])
    assert healthy["topic"] not in report("topic", "list", *where)

    cluster.create_topic("t", assignments=[[1, 2]], config={"min.insync.replicas": "1"})
    command = [*FLOODMARK, "verify", "--topic", "t", "--duration", "280", "--rate", "200", "--json"]
    with subprocess.Popen([*command, *where], stdout=subprocess.PIPE) as verifying:
        try:
            wait_until(lambda: end_of(cluster, 1) > 100, "the first writes", 60)
            cluster.stop(2)
            stopped_at = end_of(cluster, 1)
            wait_until(lambda: end_of(cluster, 1) > stopped_at + 300, "writes to broker 1 alone")
            old = read(cluster, 1)
            cluster.kill(1)
            cluster.start(2)
            cluster.wait_for_offline("t")
            succeed("cluster", "elect", "--unclean", "--yes", "--topic", "t", *where)
            wait_until(lambda: end_of(cluster, 2) > len(old) + 300, "writes to broker 2", 90)
            new = read(cluster, 2)
        finally:
            verifying.send_signal(signal.SIGINT)
        found = json.loads(verifying.stdout.read())

    fork = next(offset for offset, value in enumerate(old) if new[offset] != value)
    assert verifying.returncode == 1
    (lost,) = [each for each in found["anomalies"] if each["kind"] == "lost"]
    (divergent,) = [each for each in found["anomalies"] if each["kind"] == "divergent"]
    assert lost["first_offset"] == divergent["first_offset"] == fork
    # A few more records may have been acknowledged between reading the old log and the kill.
    assert len(old) - 10 <= lost["last_offset"] <= divergent["last_offset"] < len(old) + 300
    assert found["lost"] == lost["last_offset"] - fork + 1
    assert (found["duplicated"], found["reordered"]) == (0, 0)
    assert "t" in report("topic", "list", *where)


def test_verify_never_passes_without_having_checked(start_cluster):
    cluster = start_cluster(brokers=2)
    where = ("-b", cluster.bootstrap_servers)
    assert "does not exist" in fail("verify", "--topic", "t", *where)
    cluster.create_topic("t", assignments=[[1, 2]])
    cluster.stop(2)
    brief = ("--duration", 0.5, "--timeout", 1)
    assert "nothing was verified" in fail("verify", "--topic", "t", *brief, *where)
