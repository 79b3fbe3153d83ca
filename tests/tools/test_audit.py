"""`audit` finds each planted fault on Floodmark and Apache Kafka, and none in a healthy cluster."""

import json
from contextlib import ExitStack

import pytest

from floodmark.testing.observer import Observer
from tests.support.apache_kafka import KafkaCluster
from tests.support.commands import fail, report, run, running, succeed
from tests.support.inspection import Inspection
from tests.support.programs import free_ports

RACKS = {1: "a", 2: "a", 3: "b"}
SETTINGS = {"offsets.topic.num.partitions": 3, "auto.leader.rebalance.enable": "false"}


class RackAwareCluster(Observer, Inspection):
    """Each broker has settings of its own, and is started as it would be on a separate machine."""

    def __init__(self, stack, folder):
        self.ports = dict(zip(RACKS, free_ports(len(RACKS)), strict=True))
        self.bootstrap_servers = ",".join(map(self.address, RACKS))
        self.processes = {}
        for id, rack in RACKS.items():
            own = {
                "broker.id": id,
                "broker.rack": rack,
                "listeners": f"PLAINTEXT://{self.address(id)}",
                "log.dirs": folder / str(id),
                "metadata.store": folder / "metadata.db",
            }
            overrides = (f"--override={key}={value}" for key, value in (SETTINGS | own).items())
            self.processes[id] = stack.enter_context(
                running(folder / f"{id}.log", "broker", *overrides)
            )
        for each in self.processes.values():
            each.wait_for("serving on")

    def address(self, id):
        return f"127.0.0.1:{self.ports[id]}"

    def _answering(self):
        return {
            id: self.address(id)
            for id, each in self.processes.items()
            if each.process.poll() is None
        }

    def stop(self, id):
        self.processes[id].process.terminate()
        self.processes[id].process.wait()


@pytest.fixture(params=["floodmark", pytest.param("kafka", marks=pytest.mark.long)])
def cluster(request, tmp_path):
    racks = {id: {"broker.rack": rack} for id, rack in RACKS.items()}
    with ExitStack() as stack:
        if request.param == "kafka":
            yield stack.enter_context(KafkaCluster(tmp_path, settings=SETTINGS, own_settings=racks))
        else:
            yield RackAwareCluster(stack, tmp_path)


def test_audit_and_a_change_of_factor(cluster):
    where = ("-b", cluster.address(1))
    cluster.create_topic("healthy", partitions=3, replication_factor=1)
    succeed("produce", "healthy", *where, stdin=b"x\n" * 50)
    succeed("topic", "alter", "healthy", "--replication-factor", 3, "--throttle", "10MB", *where)
    cluster.wait_for_isr("healthy", size=3)
    assert len(cluster.records("healthy")) == 50
    assert cluster.committed_offsets("g") == {}
    cluster.wait_for_isr("__consumer_offsets")
    assert report("topic", "describe", "healthy", *where)[0]["config"] == {}
    assert [each for each in report("audit", *where) if each["severity"] == "serious"] == []

    succeed("topic", "alter", "__consumer_offsets", "--replication-factor", 2, *where)
    for name, assignments, config in (
        ("min-1", [[1, 2, 3]] * 12, {"min.insync.replicas": 1}),
        ("min-3", [[1, 2, 3]], {"min.insync.replicas": 3}),
        ("unclean", [[1, 2, 3]], {"unclean.leader.election.enable": True}),
        ("one-rack", [[1, 2]], {}),
        ("single", [[3]], {}),
    ):
        cluster.create_topic(name, assignments=assignments, config=config)
    cluster.stop(3)
    cluster.wait_for_offline("single")
    cluster.wait_for_isr("healthy", size=2)
    cluster.wait_for_isr("min-3", size=2)

    done = run("audit", "--json", "--ignore", "unclean-election:other", *where)
    findings = json.loads(done.stdout)
    assert done.returncode == 1
    assert {(each["check"], each["topic"]) for each in findings} >= {
        ("offline", "single"),
        ("single-replica", "single"),
        ("below-min-insync", "min-3"),
        ("min-insync-equals-factor", "min-3"),
        ("min-insync-1", "min-1"),
        ("unclean-election", "unclean"),
        ("one-rack", "one-rack"),
        ("weak-internal-topic", "__consumer_offsets"),
        ("shrunken-isr", "healthy"),
        ("broker-down", None),
        ("skewed-leaders", None),
    }
    assert (findings[0]["check"], findings[-1]["severity"]) == ("offline", "warning")
    assert [each["check"] for each in findings if each["topic"] == "healthy"] == ["shrunken-isr"]
    assert b"unclean-election" not in run("audit", "--ignore", "unclean-election", *where).stdout
    assert "takes one of" in fail("audit", "--ignore", "typo", *where, status=2)
