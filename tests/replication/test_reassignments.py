"""Changing which brokers hold a partition, on Floodmark and on Apache Kafka."""

import json
import os

import pytest

from floodmark.admin.reassignment import list_reassignments, reassign
from floodmark.admin.topics import alter_settings, settings_in_force
from floodmark.protocol.resources import ConfigResourceType
from tests.support import apache_kafka
from tests.support.commands import fail, report, run, running, succeed
from tests.support.load import Load
from tests.support.programs import wait_until
from tests.support.wire import batch_of


def fill(cluster, topic, batches):
    with cluster.wire(cluster.wait_for_leader(topic)) as wire:
        for _ in range(batches):
            assert wire.produce(topic, batch_of(os.urandom(10_000))).error_code == 0


def holders(cluster, topic):
    return [id for id in cluster.brokers if (cluster.data_directory(id) / f"{topic}-0").exists()]


def is_throttled(cluster, topic):
    settings = cluster.target.run(lambda admin: settings_in_force(admin, topic))
    return bool(settings["follower.replication.throttled.replicas"])


def test_from_3_replicas_to_5_to_2_under_verify_with_a_broker_killed_in_the_middle(
    start_cluster, tmp_path
):
    cluster = start_cluster(brokers=5)
    cluster.create_topic("t", partitions=3)
    alter = ("topic", "alter", "t", "-b", cluster.bootstrap_servers)
    with Load(cluster, "t", rate=1000) as load:
        with running(tmp_path / "log", *alter, "--replication-factor", 5, "--throttle", 1) as grow:
            grow.wait_for(r"3 partition\(s\) left")
            cluster.kill(victim := cluster.partition("t").leader)
            load.wait_for_progress()
            cluster.start(victim)
            succeed(*alter, "--throttle", "100MB")
            assert grow.process.wait(60) == 0, grow.output
        assert [len(each.replicas) for each in cluster.partitions("t")] == [5, 5, 5]
        succeed(*alter, "--replication-factor", 2, "--no-wait")
        cluster.kill(victim := cluster.partition("t").replicas[0])
        cluster.start(victim)
        succeed(*alter, "--replication-factor", 2)
        load.wait_for_progress()
    assert (load.report.anomalies, load.report.unknown) == ([], 0)
    assert [len(each.isr) for each in cluster.partitions("t")] == [2, 2, 2]
    wait_until(lambda: holders(cluster, "t") == sorted(cluster.partition("t").replicas), "removal")
    assert (cluster.losses(), is_throttled(cluster, "t")) == ([], False)


@pytest.mark.parametrize("side", ["leader", "follower"])
def test_each_side_of_a_throttle_holds_a_newcomer_back(start_cluster, side):
    cluster = start_cluster(brokers=2)
    fill(cluster, cluster.create_topic("t", assignments=[[1]]), 20)

    def set_rate(rate):
        rates = {f"{side}.replication.throttled.rate": str(rate)}
        cluster.target.run(
            lambda admin: alter_settings(admin, ConfigResourceType.BROKER, "", rates)
        )

    set_rate(100)
    cluster.alter_topic("t", {f"{side}.replication.throttled.replicas": "*"})
    where = ("-b", cluster.bootstrap_servers)
    succeed("topic", "alter", "t", "--replication-factor", 2, "--no-wait", *where)

    def copied():
        (partition,) = report("topic", "describe", "t", *where)[0]["partitions"]
        return partition["replica_states"][1]["end_offset"]

    assert wait_until(copied, "a first batch") == 1
    fill(cluster, "t", 1)  # Writes go on, and do not wait for the newcomer.
    assert copied() == 1
    set_rate(10**8)
    cluster.wait_for_identical_replicas("t")
    wait_until(lambda: not is_throttled(cluster, "t"), "the throttle to be lifted")


def test_cancel_and_refusals_leave_the_topic_as_it_was(start_cluster):
    cluster = start_cluster()
    fill(cluster, cluster.create_topic("t", assignments=[[2]]), 5)
    alter = ("topic", "alter", "t", "-b", cluster.bootstrap_servers)
    assert "3 are running" in fail(*alter, "--profile", "finance")
    assert report("topic", "describe", "t", *alter[3:])[0]["config"] == {}
    assert "such as 500000" in fail(*alter, "--throttle", "fast", status=2)
    succeed(*alter, "--replication-factor", 3, "--throttle", "1", "--no-wait")
    cluster.restart(*cluster.brokers)
    assert cluster.target.run(list_reassignments)["t", 0].adding == [1, 3]
    assert b"Cancelled" in succeed(*alter, "--cancel")
    assert (cluster.partition("t").replicas, is_throttled(cluster, "t")) == ([2], False)
    wait_until(lambda: holders(cluster, "t") == [2], "the partial copies to go")

    assert b"acks=1" in succeed(*alter, "--profile", "logs")
    (view,) = report("topic", "describe", "t", *alter[3:])
    assert (view["replication_factor"], view["unclean_leader_election"]) == (2, True)
    assert b"acts as 1" in run(*alter, "--replication-factor", 1, "--min-insync-replicas", 2).stderr


def test_drain_rebalance_and_forget(start_cluster):
    cluster = start_cluster(brokers=4)
    cluster.create_topic("t", partitions=8, replication_factor=2)
    succeed("produce", "t", *(where := ("-b", cluster.bootstrap_servers)), stdin=b"x\n" * 100)

    def load():
        brokers = report("cluster", "describe", *where)["brokers"]
        return {each["id"]: (each["replicas"], each["leaders"]) for each in brokers}

    assert len(report("cluster", "drain", 4, "--dry-run", *where)) == 4
    assert load()[4] == (4, 2)
    succeed("cluster", "drain", 4, *where)
    assert load()[4] == (0, 0)
    succeed("cluster", "undrain", 4, *where)
    succeed("cluster", "rebalance", *where)
    assert list(load().values()) == [(4, 2)] * 4
    assert report("cluster", "rebalance", "--dry-run", *where) == []

    cluster.create_topic("only", assignments=[[3]])
    assert "is running" in fail("cluster", "forget", 3, *where)
    cluster.kill(3)
    cluster.wait_for_offline("only")
    assert "--yes" in fail("cluster", "forget", 3, *where)
    succeed("cluster", "forget", 3, "--yes", *where)
    assert list(load()) == [1, 2, 4]
    cluster.wait_for_isr("t", size=2)
    assert (len(cluster.records("t")), cluster.records("only")) == (100, [])
    assert [(each.topic, each.status) for each in cluster.losses()] == [("only", "untraced")]
    cluster.start(3)
    assert load()[3] == (0, 0)


def test_kafkas_reassignment_tool(start_cluster, tmp_path):
    cluster = start_cluster()
    fill(cluster, cluster.create_topic("t", assignments=[[1, 2]]), 5)
    plan = tmp_path / "plan.json"
    moves = [{"topic": "t", "partition": 0, "replicas": [3, 2]}]
    plan.write_text(json.dumps({"version": 1, "partitions": moves}))

    def tool(*arguments):
        where = ("--bootstrap-server", cluster.bootstrap_servers)
        return apache_kafka.tool("reassign.ReassignPartitionsCommand", *where, *arguments)

    by_plan = ("--reassignment-json-file", plan)
    assert "Successfully started" in tool(*by_plan, "--execute", "--throttle", 1)
    assert "t-0: replicas: 3,2,1. adding: 3. removing: 1." in tool("--list")
    assert "Successfully cancelled" in tool(*by_plan, "--cancel")
    assert cluster.partition("t").replicas == [1, 2]
    tool(*by_plan, "--execute", "--throttle", 10**8)
    cluster.wait_for_isr("t", brokers=[2, 3])
    assert "t-0 is completed" in tool(*by_plan, "--verify")
    assert len(cluster.records("t")) == 5


def test_no_move_gives_up_on_a_broker_that_is_merely_down(start_cluster):
    cluster = start_cluster(brokers=4)
    where = ("-b", cluster.bootstrap_servers)
    fill(cluster, cluster.create_topic("t", assignments=[[1, 2]], profile="logs"), 1)
    cluster.stop(2)
    cluster.stop(1)
    assert "no leader to copy from" in fail("cluster", "drain", 1, *where)
    assert "broker 1 may have its records" in fail("cluster", "forget", 2, "--yes", *where)
    cluster.target.run(lambda admin: reassign(admin, {("t", 0): [3]}))
    cluster.start(1)
    cluster.wait_for_isr("t", brokers=[3])
    assert (len(cluster.records("t")), cluster.losses(include_uncommitted=True)) == (1, [])
    cluster.kill(1)
    wait_until(
        lambda: run("cluster", "forget", 1, 2, *where).returncode == 0, "both to be forgotten"
    )
