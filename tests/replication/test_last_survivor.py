"""Consumers have read to 900, every in-sync replica dies, and the survivor stopped at 350."""

import pytest

from floodmark.protocol.errors import ErrorCode
from tests.support.commands import fail, report, succeed
from tests.support.programs import wait_until
from tests.support.wire import batch_of

OLD = [b"old %d" % offset for offset in range(901)]
UNCLEAN = "unclean.leader.election.enable"


@pytest.fixture
def only_the_survivor(start_cluster):
    def stage(min_isr, *, topic_config=(), settings=()):
        cluster = start_cluster(
            config={"broker.session.timeout.ms": 2000, "auto.leader.rebalance.enable": "false"}
            | dict(settings)
        )
        config = {"min.insync.replicas": str(min_isr)} | dict(topic_config)
        cluster.create_topic("t", assignments=[[1, 2, 3]], config=config)
        with cluster.wire(1) as wire:
            assert wire.produce("t", batch_of(*OLD[:351])).error_code == 0
            cluster.kill(3)
            assert wire.produce("t", batch_of(*OLD[351:])).error_code == 0
            assert wire.values("t") == OLD
        cluster.kill(1, 2)
        cluster.start(3)
        return cluster

    return stage


@pytest.mark.parametrize("min_isr", [1, 2])
def test_without_unclean_election_the_partition_waits_and_keeps_all(only_the_survivor, min_isr):
    cluster = only_the_survivor(min_isr)
    cluster.wait_for_offline("t")
    (partition,) = report("topic", "describe", "t", "-b", cluster.bootstrap_servers)[0][
        "partitions"
    ]
    assert partition["leader"] is None
    assert "waiting for broker" in partition["offline_reason"]
    assert partition["replica_states"][2]["end_offset"] == 351
    with cluster.wire(3) as wire:
        refusal = wire.produce("t", batch_of(b"new"), acks=1)
        assert refusal.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER

    cluster.start(1, 2)
    cluster.wait_for_identical_replicas("t")
    assert succeed("consume", "t", "-b", cluster.bootstrap_servers).splitlines() == OLD
    assert cluster.losses() == []


def test_one_cleanly_stopped_replica_is_enough_to_end_the_wait(start_cluster):
    cluster = start_cluster(config={"min.insync.replicas": 1})
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    with cluster.wire(1) as wire:
        wire.produce("t", batch_of(*OLD[:351]))
        cluster.kill(3)
        wire.produce("t", batch_of(*OLD[351:]))
    cluster.stop(2)
    cluster.stop(1)
    cluster.start(3)
    assert cluster.partition("t").leader is None
    cluster.start(1)
    assert succeed("consume", "t", "-b", cluster.bootstrap_servers).splitlines() == OLD


@pytest.mark.parametrize(
    ("min_isr", "switched_on"),
    [(1, "for the topic"), (2, "for the brokers"), (2, "while offline"), (1, "by command")],
)
def test_with_unclean_election_the_survivor_writes_another_351(
    only_the_survivor, min_isr, switched_on
):
    cluster = only_the_survivor(
        min_isr,
        topic_config={UNCLEAN: "true"} if switched_on == "for the topic" else {},
        settings={UNCLEAN: "true"} if switched_on == "for the brokers" else {},
    )
    if switched_on == "while offline":
        cluster.wait_for_offline("t")
        cluster.alter_topic("t", {UNCLEAN: "true"})
    elif switched_on == "by command":
        cluster.wait_for_offline("t")
        elect = ("cluster", "elect", "--unclean", "-b", cluster.bootstrap_servers)
        assert "--yes" in fail(*elect)
        assert succeed(*elect, "--yes") == b"t-0: broker 3 leads.\n"
    cluster.wait_for_leader("t", broker=3)

    new = [*OLD[:351], b"new 351"]
    with cluster.wire(3) as wire:
        assert wire.produce("t", batch_of(b"new 351"), acks=1).base_offset == 351
        if min_isr == 1:
            assert wire.values("t") == new
        else:
            assert b"new 351" not in wire.values("t")
        cluster.start(1)
        wait_until(lambda: wire.values("t") == new, "the new 351 to be readable")
    cluster.start(2)
    cluster.wait_for_identical_replicas("t")

    assert "committed records from offset 351 on may be lost" in cluster.logs(3)
    for returned in (1, 2):
        assert "from offset 351 on (may hold committed records)" in cluster.logs(returned)
        (saved,) = cluster.data_directory(returned).glob("cut/*/*.log")
        assert b"old 900" in saved.read_bytes()
    (loss,) = cluster.wait_for_losses()
    assert (loss.first_offset, loss.last_offset, loss.records) == (351, 900, 550)
