"""These tests cover KIP-848 groups through confluent-kafka, and the assignors directly."""

import random
from contextlib import ExitStack

import pytest
from confluent_kafka import Consumer

from floodmark.coordinator.group.assignors import GroupSpec, assign_range, assign_uniform
from tests.support.commands import report
from tests.support.exactly_once import SETTINGS


class ConsumersInOneThread(ExitStack):
    """One thread polls every consumer, so each partition's owner is known at every moment."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.owned, self.revoked, self.doubly_owned = cluster, {}, [], []
        self.callback(lambda: [self.leave(each) for each in list(self.owned)])

    def join(self, topic="t", protocol="consumer", **more):
        settings = {"bootstrap.servers": self.cluster.bootstrap_servers, "group.id": "g"}
        if protocol == "classic":
            more |= {"heartbeat.interval.ms": 100}
        consumer = Consumer(settings | {"group.protocol": protocol, "log_level": 0} | more)
        owned = self.owned[consumer] = set()

        def gain(_, partitions):
            gained = {(each.topic, each.partition) for each in partitions}
            self.doubly_owned += gained & set().union(*self.owned.values())
            owned.update(gained)

        def lose(_, partitions):
            self.revoked += partitions
            owned.difference_update((each.topic, each.partition) for each in partitions)

        consumer.subscribe([topic], gain, lose)
        return consumer

    def leave(self, consumer):
        consumer.close()
        del self.owned[consumer]

    def wait_for_shares(self, shares, kind="consumer"):
        def look():
            for consumer in self.owned:
                consumer.poll(0.01)
            group = self.cluster.group("g")
            return sorted(map(len, self.owned.values())), group.type, group.state

        self.cluster.wait_until("a balance", look, (shares, kind, "Stable").__eq__, timeout=60)
        assert not self.doubly_owned


@pytest.fixture
def members(start_cluster):
    cluster = start_cluster(config=SETTINGS | {"group.consumer.session.timeout.ms": 20_000})
    cluster.create_topic("t", partitions=6)
    with ConsumersInOneThread(cluster) as group:
        yield group


def test_only_what_must_move_moves_and_a_new_coordinator_moves_nothing(members):
    cluster, first = members.cluster, members.join()
    members.wait_for_shares([6])
    members.join()
    members.wait_for_shares([3, 3])
    cluster.kill(cluster.group("g").coordinator)
    members.join()
    members.wait_for_shares([2, 2, 2])
    assert len(members.revoked) == 3 + 2
    members.leave(first)
    members.wait_for_shares([3, 3])
    assert [each["type"] for each in report("group", "list", "-b", cluster.bootstrap_servers)] == [
        "consumer"
    ]


def test_a_pattern_follows_new_topics_and_a_static_member_keeps_its_share(members):
    def static(name):
        return members.join("^t.*", **{"group.instance.id": name, "group.remote.assignor": "range"})

    first = static("a")
    # Until the first member has them, librdkafka may disown partitions that it is about to take.
    members.wait_for_shares([6])
    static("b")
    members.wait_for_shares([3, 3])
    members.cluster.create_topic("t2", partitions=2)
    members.wait_for_shares([4, 4])
    before = set(members.owned[first])
    members.leave(first)
    members.revoked.clear()
    again = static("a")
    members.wait_for_shares([4, 4])
    assert (members.owned[again], members.revoked) == (before, [])


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_a_live_group_changes_protocol_and_back(members, strategy):
    classic = {"protocol": "classic", "partition.assignment.strategy": strategy}
    members.join(**classic)
    members.wait_for_shares([6], "classic")  # From now on a sticky assignor sends user data.
    members.join(**classic)
    members.wait_for_shares([3, 3], "classic")
    new = members.join()
    members.wait_for_shares([2, 2, 2])
    members.leave(new)
    members.wait_for_shares([3, 3], "classic")


@pytest.mark.parametrize("assign", [assign_uniform, assign_range])
def test_every_partition_goes_to_one_subscriber_and_a_second_pass_moves_nothing(assign):
    for rng in map(random.Random, range(200)):
        names = list("abcde"[: rng.randint(1, 5)])
        sizes = {bytes([topic]): rng.randint(1, 9) for topic in range(rng.randint(1, 4))}
        subscribers = {t: sorted(rng.sample(names, rng.randint(1, len(names)))) for t in sizes}
        target = assign(GroupSpec(subscribers, sizes, {name: set() for name in names}))
        given = [(each, name) for name, held in target.items() for each in held]
        assert sorted(each for each, _ in given) == [(t, i) for t in sizes for i in range(sizes[t])]
        assert all(name in subscribers[topic] for (topic, _), name in given)
        assert assign(GroupSpec(subscribers, sizes, target)) == target
        if assign is assign_uniform:
            for (topic, _), name in given:
                assert all(len(target[name]) <= len(target[m]) + 1 for m in subscribers[topic])
