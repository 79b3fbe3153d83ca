"""A drained broker gets no new replicas until the operator takes it back."""

import pytest

from floodmark.admin.client import RefusedError
from floodmark.admin.reassignment import reassign
from floodmark.admin.topics import create_topic, grow_topic
from floodmark.protocol import generated as api
from tests.support.commands import fail, report, succeed


def test_a_drained_broker_gets_no_replicas_until_it_is_taken_back(start_cluster):
    settings = {"default.replication.factor": 2, "num.partitions": 3}
    settings |= {"offsets.topic.num.partitions": 3, "floodmark.metadata.snapshot.entries": 2}
    cluster = start_cluster(config=settings)
    where, run = ("-b", cluster.bootstrap_servers), cluster.target.run

    def holders(topic):
        return {broker for each in cluster.partitions(topic) for broker in each.replicas}

    cluster.create_topic("t", partitions=3, replication_factor=2)
    succeed("cluster", "drain", 3, *where)
    cluster.restart(*cluster.brokers)

    cluster.create_topic("new", partitions=3, replication_factor=2)
    run(lambda admin: grow_topic(admin, "t", 6))
    run(lambda admin: admin.metadata(["auto"], auto_create=True))
    run(lambda admin: admin.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest("", 0, ["g"])))
    for topic in ("t", "new", "auto", "__consumer_offsets"):
        assert holders(topic) == {1, 2}, topic
    assert all(
        3 not in each["target"] for each in report("cluster", "rebalance", "--dry-run", *where)
    )
    assert "undrain 3" in fail("topic", "alter", "t", "--replication-factor", 3, *where)
    for refused in (
        lambda admin: create_topic(admin, "wide", factor=3),
        lambda admin: create_topic(admin, "placed", assignments=[[3]]),
        lambda admin: reassign(admin, {("t", 0): [1, 3]}),
    ):
        with pytest.raises(RefusedError, match="undrain 3"):
            run(refused)
    assert b"up, drained" in succeed("cluster", "describe", *where)

    # No other broker could take broker 2's replicas, so that drain changes nothing.
    assert "undrain 3" in fail("cluster", "drain", 2, *where)
    succeed("cluster", "undrain", 3, *where)
    assert not any(each["drained"] for each in report("cluster", "describe", *where)["brokers"])
    cluster.create_topic("wide", replication_factor=3)
    assert holders("wide") == {1, 2, 3}
