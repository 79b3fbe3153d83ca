"""These tests run real consumers in groups of the classic protocol."""

import pytest
from confluent_kafka import Consumer

from tests.support.clients import CLIENTS
from tests.support.commands import succeed
from tests.support.group_clients import GROUP_CLIENTS, check_resuming
from tests.support.programs import wait_until


@pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python", "aiokafka"])
def test_resuming_after_the_coordinator_is_killed(start_cluster, client):
    check_resuming(start_cluster(), CLIENTS[client], GROUP_CLIENTS[client])


class PollingConsumer:
    def __init__(self, cluster, topic, **settings):
        self.revoked, self.read = [], []
        self.consumer = Consumer(
            {
                "bootstrap.servers": cluster.bootstrap_servers,
                "group.id": topic,
                "auto.offset.reset": "earliest",
                "heartbeat.interval.ms": 200,
                "log_level": 0,
            }
            | {key.replace("_", "."): value for key, value in settings.items()}
        )
        self.consumer.subscribe([topic], on_revoke=lambda _, lost: self.revoked.extend(lost))

    def poll(self):
        self.read += [each.value() for each in self.consumer.consume(100, 0.02) if not each.error()]
        return len(self.consumer.assignment())


def wait_for_shares(*members, share):
    wait_until(
        lambda: [each.poll() for each in members] == [share] * len(members), "the rebalance", 60
    )


@pytest.mark.parametrize(("strategy", "revoked"), [("range", 4), ("cooperative-sticky", 2)])
def test_members_share_partitions(shared, name, strategy, revoked):
    shared.create_topic(name, partitions=4)
    first = PollingConsumer(shared, name, partition_assignment_strategy=strategy)
    wait_for_shares(first, share=4)
    second = PollingConsumer(shared, name, partition_assignment_strategy=strategy)
    wait_for_shares(first, second, share=2)
    assert len(first.revoked) == revoked
    second.consumer.close()
    wait_for_shares(first, share=4)
    first.consumer.close()


def test_a_static_member_restarts_without_a_rebalance(shared, name):
    shared.create_topic(name, partitions=4)
    staying, leaving = (PollingConsumer(shared, name, group_instance_id=id) for id in "ab")
    wait_for_shares(staying, leaving, share=2)
    staying.revoked.clear()
    leaving.consumer.close()
    returning = PollingConsumer(shared, name, group_instance_id="b")
    wait_for_shares(staying, returning, share=2)
    assert staying.revoked == []
    for member in (staying, returning):
        member.consumer.close()


def test_members_carry_on_through_their_coordinators_death(start_cluster):
    cluster = start_cluster()
    cluster.create_topic("t", partitions=2)
    members = [PollingConsumer(cluster, "t", auto_commit_interval_ms=100) for _ in range(2)]
    wait_for_shares(*members, share=1)
    before = cluster.group("t")
    cluster.kill(before.coordinator)
    for partition in (0, 1):
        succeed(
            "produce", "t", "--partition", partition, "-b", cluster.bootstrap_servers, stdin=b"x\n"
        )

    def has_committed():
        for member in members:
            member.poll()
        return [each.committed for each in cluster.group("t").offsets] == [1, 1]

    wait_until(has_committed, "commits at the new coordinator", 60)
    assert cluster.group("t").members == before.members
    assert [member.read for member in members] == [[b"x"], [b"x"]]
    for member in members:
        member.consumer.close()
