"""A coordinator answers only while no successor can have newer state."""

from floodmark.protocol import generated as api
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import PARTITION_STATUS, PartitionStatusRequest
from tests.support import requests as make
from tests.support.programs import wait_until
from tests.support.zookeeper import ZooKeeper

SESSION = {"broker.session.timeout.ms": 2000}
INTERNAL = ("__consumer_offsets", "__transaction_state")


def coordinated_by_broker_1(cluster):
    """Make broker 1 coordinate, and return a topic for which group "g" has committed offset 10."""
    for name in INTERNAL:
        cluster.create_topic(name, assignments=[[1, 2, 3]], config={"cleanup.policy": "compact"})
    cluster.create_topic("t", assignments=[[2, 3]])
    with cluster.wire(1) as wire:
        listed = wire.ask(api.METADATA, api.MetadataRequest(None)).topics
        (topic,) = [(each.name, each.topic_id) for each in listed if each.name == "t"]
        commit(wire, topic, 10)
    return topic


def commit(wire, topic, offset):
    def is_acknowledged():
        reply = wire.ask(api.OFFSET_COMMIT, make.commit("g", topic, offset))
        return not reply.topics[0].partitions[0].error_code

    wait_until(is_acknowledged, f"the commit of {offset}")


def committed(wire, topic):
    (group,) = wire.ask(api.OFFSET_FETCH, make.fetch_offsets("g", topic)).groups
    if group.error_code:
        return ErrorCode(group.error_code).name
    return group.topics[0].partitions[0].committed_offset


def test_an_isolated_coordinator_answers_nothing_from_its_old_state(start_cluster):
    cluster = start_cluster(config=SESSION)
    topic = coordinated_by_broker_1(cluster)
    with cluster.wire(1) as old, cluster.wire(2) as new:
        producer = old.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest("x", 60_000))
        assert (producer.error_code, committed(old, topic)) == (0, 10)
        cluster.isolate(1)
        commit(new, topic, 90)
        assert (committed(old, topic), committed(new, topic)) == ("NOT_COORDINATOR", 90)

        end = api.EndTxnRequest("x", producer.producer_id, producer.producer_epoch, True)
        describe = api.DescribeTransactionsRequest(["x"])
        answers = [
            old.ask(api.DESCRIBE_GROUPS, api.DescribeGroupsRequest(["g"])).groups[0],
            old.ask(api.CONSUMER_GROUP_DESCRIBE, api.ConsumerGroupDescribeRequest(["g"])).groups[0],
            old.ask(api.DELETE_GROUPS, api.DeleteGroupsRequest(["unknown"])).results[0],
            old.ask(api.HEARTBEAT, api.HeartbeatRequest("g", 1, "member")),
            old.ask(api.DESCRIBE_TRANSACTIONS, describe).transaction_states[0],
            old.ask(api.END_TXN, end),
        ]
        assert [each.error_code for each in answers] == [ErrorCode.NOT_COORDINATOR] * len(answers)
        partitions = [api.DescribeProducersRequest.TopicRequest(INTERNAL[0], [0])]
        (found,) = old.ask(api.DESCRIBE_PRODUCERS, api.DescribeProducersRequest(partitions)).topics
        assert found.partitions[0].error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
        for kind in (api.LIST_GROUPS, api.LIST_TRANSACTIONS):
            assert old.ask(kind, kind.request()).error_code == ErrorCode.COORDINATOR_NOT_AVAILABLE


def test_groups_go_on_while_only_the_store_is_away(start_cluster, tmp_path):
    with ZooKeeper(tmp_path) as zookeeper:
        settings = SESSION | {"replica.fetch.wait.max.ms": 100}
        cluster = start_cluster(zookeeper=zookeeper.fresh_path(), config=settings)
        topic = coordinated_by_broker_1(cluster)
    with cluster.wire(1) as wire:
        wait_until(
            lambda: not wire.ask(PARTITION_STATUS, PartitionStatusRequest("", 0)).session_left_ms,
            "broker 1 to lose its session",
        )
        assert committed(wire, topic) == 10
        commit(wire, topic, 20)
        assert committed(wire, topic) == 20
        # Broker 3 could be elected unnoticed, so broker 1 stops answering once 3 is silent.
        cluster.cut(1, 3)
        assert committed(wire, topic) == "NOT_COORDINATOR"
    cluster.kill(*cluster.brokers)
