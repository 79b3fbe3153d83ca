"""The simulator confirms `explain`: its numbers hold, and one more failure breaks them."""

from itertools import product

import pytest

from floodmark.sim.scenario.player import play
from floodmark.tools.explain import explain
from floodmark.tools.profiles import ACKS, Profile
from tests.support.commands import fail, report, succeed

SHAPES = [
    pytest.param(factor, minimum, marks=[pytest.mark.long] if factor > 3 else [])
    for factor in range(1, 6)
    for minimum in range(1, factor + 1)
]


def ids(first, last):
    return ",".join(map(str, range(first, last + 1)))


def failure_of(profile, *steps):
    everyone = ids(1, profile.replication_factor)
    settings = " ".join(map("=".join, profile.topic_settings.items()))
    opening = [f"start {everyone}", f"create {everyone} {settings}"]
    return play("story", "\n".join([*opening, *filter(None, steps)])).failure


def assert_only_the_expectation_fails(failure):
    assert failure
    assert failure.guarantee == "expectation", failure


def write_after_losing(profile, down, fact):
    """Crash `down` brokers, the leader first, and then produce a record."""
    return failure_of(
        profile, down and f"crash {ids(1, down)}", f"produce a acks={profile.acks} -> {fact}"
    )


def read_after_destroying(profile, in_sync, destroyed):
    """Wipe brokers when the ISR is small and followers have only what the producer waited for."""
    factor = profile.replication_factor
    unreplicated = profile.acks != "all" and destroyed and factor > 1
    return failure_of(
        profile,
        in_sync < factor and f"stop {ids(in_sync + 1, factor)}",
        unreplicated and f"cut 1 {ids(2, factor)}",
        f"produce a acks={profile.acks}",
        destroyed and f"wipe {ids(1, destroyed)}",
        "advance 8s",  # Without this wait, what the leader had sent would still arrive.
        "heal",
        f"start {ids(1, factor)}",
        "advance 15s -> read=a",
    )


@pytest.mark.parametrize(("factor", "minimum"), SHAPES)
def test_the_numbers_hold_and_one_more_failure_breaks_them(factor, minimum):
    for acks, unclean in product(ACKS, [False, True]):
        profile = Profile(factor, minimum, unclean, acks)
        explanation = explain(profile)
        taken = "log=a" if acks == "0" else "result=0"
        for limit, fact in (
            (explanation.writes_survive, taken),
            (explanation.reads_survive, "read=a"),
        ):
            assert write_after_losing(profile, limit, fact) is None
            assert_only_the_expectation_fails(write_after_losing(profile, limit + 1, fact))
        for in_sync in dict.fromkeys([minimum, factor]):
            assert read_after_destroying(profile, in_sync, explanation.data_survives) is None
        broken = read_after_destroying(profile, minimum, explanation.data_survives + 1)
        assert_only_the_expectation_fails(broken)
        for story in (explanation.data_loss, explanation.writes_stop):
            assert play(story.title, story.scenario).failure is None, story.scenario


def test_the_command_starts_from_defaults_a_profile_or_a_live_topic(shared, name):
    def numbers(*arguments):
        found = report("explain", *arguments)
        return found["writes_survive"], found["data_survives"]

    assert numbers("--replication-factor", 3, "--min-insync-replicas", 2, "--acks", "all") == (1, 1)
    assert numbers("--profile", "finance") == (2, 2)
    assert numbers("--profile", "finance", "--acks", 1) == (4, 0)
    made = succeed(
        "topic", "create", name, "--profile", "available", "-b", shared.bootstrap_servers
    )
    assert b"acks=all enable.idempotence=true" in made
    assert numbers(name, "-b", shared.bootstrap_servers) == (2, 0)
    assert b"History can fork" in succeed("explain", name, "-b", shared.bootstrap_servers)
    assert "does not exist" in fail("explain", "absent", "-b", shared.bootstrap_servers)
