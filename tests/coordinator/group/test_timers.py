"""These tests cover the group coordinator's timeouts and expiry, on the simulator's clock."""

import pytest

from floodmark.admin.topics import delete_topic
from floodmark.coordinator.runtime import partition_for
from floodmark.protocol import generated as api
from floodmark.protocol.errors import ErrorCode
from tests.support import requests as make
from tests.support.world import simulated


@pytest.fixture
def world():
    with simulated() as world:
        yield world


def test_a_silent_member_is_removed_and_its_commit_refused(world):
    world.start()
    topic, member = world.create("t"), world.join_and_sync(session_ms=6000)
    for _ in range(3):
        world.wait(5)
        assert world.ask(api.HEARTBEAT, api.HeartbeatRequest("g", 1, member)).error_code == 0
    world.wait(6.1)
    assert world.state() == ("Empty", 0)
    assert world.commit(topic, 1, generation=1, member=member) == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_member_that_heartbeats_but_does_not_join_or_sync_is_removed(world):
    world.start()
    stuck = world.join_and_sync(session_ms=10_000)
    joining = world.join(session_ms=10_000)
    for _ in range(2):
        world.wait(4.9)
        world.ask(api.HEARTBEAT, api.HeartbeatRequest("g", 1, stuck))
    assert not joining.done()
    world.wait(0.5)
    assert world.state() == ("CompletingRebalance", 1)
    for _ in range(2):
        world.wait(5)
        world.ask(api.HEARTBEAT, api.HeartbeatRequest("g", 2, joining.result().member_id))
    assert world.state() == ("Empty", 0)


def test_the_initial_delay_gathers_members_up_to_the_limit(world):
    world.start(group_initial_rebalance_delay_ms=3000)
    joining = []
    for _ in range(3):
        joining.append(world.join())
        world.wait(2)
    assert world.ask(api.JOIN_GROUP, make.join("g")).error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
    world.wait(2)
    assert [each.result().generation_id for each in joining] == [1, 1, 1]


def test_offsets_expire_only_once_nobody_uses_them(world):
    world.start()
    used, unused = world.create("used"), world.create("unused")
    member = world.join_and_sync(topics=["used"])
    for offset, topic in enumerate((used, unused)):
        assert world.commit(topic, offset, generation=1, member=member) == 0
    world.wait(130)
    assert world.offsets() == [0]
    world.ask(api.LEAVE_GROUP, make.leave("g", member))
    world.wait(110)
    assert world.offsets() == [0]
    world.wait(25)
    assert (world.offsets(), world.state()) == ([], ("Dead", 0))


def test_a_recreated_topic_has_no_offsets(world):
    world.start()
    world.commit(world.create("t"), 5)
    with world.cluster.admin([1]) as admin:
        world.cluster.complete(delete_topic(admin, "t"))
    world.create("t")
    assert world.offsets() == []


def test_a_group_survives_compaction_and_a_crash(world):
    world.start()
    topic, member = world.create("t"), world.join_and_sync()
    for offset in range(200):
        world.commit(topic, offset, generation=1, member=member)
    world.wait(20)
    assert world.cluster.trace.counts["log compacted"]
    world.machine.crash()
    world.start()
    assert (world.offsets(), world.state()) == ([199], ("Stable", 1))
    assert world.commit(topic, 200, generation=1, member=member) == 0


def test_groups_go_to_the_partitions_that_kafka_would_choose():
    # The second name has Java's least hash code, whose absolute value overflows.
    assert [partition_for(name, 50) for name in ("test-group", "polygenelubricants")] == [12, 0]
