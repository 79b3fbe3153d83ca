"""Who is in sync, what commits, and who leads."""

import select
import shutil

import pytest

from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import PRODUCE
from tests.support.commands import report, succeed
from tests.support.programs import wait_until
from tests.support.wire import BY_NAME, batch_of, produce_request

PATIENT = {"broker.session.timeout.ms": 600_000, "replica.lag.time.max.ms": 600_000}


def with_topic(cluster, **config):
    cluster.create_topic("t", assignments=[[1, 2, 3]], config=config)
    with cluster.wire(1) as wire:
        assert wire.produce("t", batch_of(b"first")).error_code == 0
    return cluster


def test_a_slow_follower_in_the_isr_holds_back_commits(start_cluster):
    cluster = with_topic(start_cluster(config=PATIENT))
    cluster.pause(3)
    with cluster.wire(1) as waiting, cluster.wire(1) as wire:
        late = wire.produce("t", batch_of(b"a"), timeout_ms=200)
        assert late.error_code == ErrorCode.REQUEST_TIMED_OUT
        assert wire.produce("t", batch_of(b"b"), acks=1).base_offset == 2
        reply = waiting.send(PRODUCE, produce_request("t", batch_of(b"c")), BY_NAME)
        assert wire.values("t") == [b"first"]
        assert wire.offset("t", -1).offset == 1
        assert not select.select([waiting.socket], [], [], 0)[0]
        cluster.resume(3)
        assert reply().responses[0].partition_responses[0].base_offset == 3
        assert wire.values("t") == [b"first", b"a", b"b", b"c"]


def test_a_lagging_follower_leaves_delays_nobody_and_returns(start_cluster):
    cluster = with_topic(start_cluster(config=PATIENT | {"replica.lag.time.max.ms": 2000}))
    cluster.pause(3)
    with cluster.wire(1) as wire:
        assert wire.produce("t", batch_of(b"waits for the ISR to shrink")).error_code == 0
        assert cluster.partition("t").isr == [1, 2]
        assert wire.produce("t", batch_of(b"does not wait")).error_code == 0
    (partition,) = report("topic", "describe", "t", "-b", cluster.bootstrap_servers)[0][
        "partitions"
    ]
    assert "2 record(s) behind" in partition["replica_states"][2]["reason"]
    cluster.resume(3)
    cluster.wait_for_identical_replicas("t")


def test_below_min_isr_writes_are_refused_or_hidden_until_it_is_lowered(start_cluster):
    cluster = with_topic(start_cluster())
    cluster.stop(2, 3)
    with cluster.wire(1) as wire:
        assert wire.produce("t", batch_of(b"no")).error_code == ErrorCode.NOT_ENOUGH_REPLICAS
        assert wire.produce("t", batch_of(b"hidden"), acks=1).base_offset == 1
        assert wire.values("t") == [b"first"]
        assert b"below min in sync" in succeed("topic", "describe", "-b", cluster.bootstrap_servers)
        cluster.alter_topic("t", {"min.insync.replicas": "1"})
        assert wire.values("t") == [b"first", b"hidden"]
        assert wire.produce("t", batch_of(b"yes")).base_offset == 2


def test_a_retry_that_reaches_the_next_leader_is_not_doubled(start_cluster):
    cluster = with_topic(start_cluster())
    batch = batch_of(b"once", producer_id=7, producer_epoch=0, base_sequence=0)
    with cluster.wire(1) as wire:
        assert wire.produce("t", batch).base_offset == 1
    cluster.kill(1)
    cluster.wait_for_leader("t", broker=2)
    with cluster.wire(2) as wire:
        assert wire.produce("t", batch).base_offset == 1
        assert wire.values("t") == [b"first", b"once"]


def test_sigterm_hands_over_without_losing_acks_1_writes(start_cluster):
    cluster = with_topic(start_cluster())
    values = [b"%d" % number * 20_000 for number in range(200)]
    with cluster.wire(1) as wire:
        for value in values:
            assert wire.produce("t", batch_of(value), acks=1).error_code == 0
    cluster.stop(1)
    assert succeed("consume", "t", "-b", cluster.bootstrap_servers).splitlines() == [
        b"first",
        *values,
    ]
    assert "broker 1 handed over" in cluster.logs(2)


@pytest.mark.parametrize("by_itself", [True, False])
def test_the_preferred_leader_returns(start_cluster, by_itself):
    settings = {
        "leader.imbalance.check.interval.seconds": 1,
        "auto.leader.rebalance.enable": by_itself,
    }
    cluster = with_topic(start_cluster(config=settings))
    cluster.kill(1)
    cluster.wait_for_leader("t", broker=2)
    cluster.start(1)
    cluster.wait_for_isr("t")
    if not by_itself:
        assert (
            succeed("cluster", "elect", "-b", cluster.bootstrap_servers)
            == b"t-0: broker 1 leads.\n"
        )
    cluster.wait_for_leader("t", broker=1)


def test_a_wiped_broker_copies_everything_again(start_cluster):
    cluster = with_topic(start_cluster(), **{"flush.messages": "1"})
    cluster.kill(1)
    shutil.rmtree(cluster.data_directory(1))
    cluster.start(1)
    cluster.wait_for_identical_replicas("t")
    assert succeed("consume", "t", "-b", cluster.bootstrap_servers) == b"first\n"


def test_a_topic_made_again_while_a_broker_was_down_starts_empty_there(start_cluster):
    cluster = with_topic(start_cluster())
    cluster.stop(3)
    succeed("topic", "delete", "t", "--yes", "-b", cluster.bootstrap_servers)
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    with cluster.wire(1) as wire:
        wire.produce("t", batch_of(b"other"))
    cluster.start(3)
    cluster.wait_for_identical_replicas("t")


def test_a_broker_that_missed_a_trimmed_stretch_of_metadata_catches_up(start_cluster, store):
    cluster = start_cluster(zookeeper=store, config={"floodmark.metadata.snapshot.entries": 4})
    cluster.pause(3)
    for number in range(12):
        cluster.create_topic(f"t{number}", assignments=[[1, 2, 3]])
    cluster.resume(3)
    wait_until(lambda: cluster.segments(3, "t11"), "broker 3 to hold the last topic")
    cluster.stop(1, 2, 3)
    cluster.start()
    assert len(report("topic", "list", "-b", cluster.bootstrap_servers)) == 12
