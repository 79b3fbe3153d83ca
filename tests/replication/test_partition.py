"""The roles and log states that one partition goes through, on simulated brokers."""

from floodmark.replication.partition import Partition
from tests.sim.directed import run_directed


def states_of_broker_1(monkeypatch, steps):
    seen, transition = [], Partition._transition

    def recording(partition):
        is_new = transition(partition)
        state = f"{partition.role.name} {partition.replica_log.state.name}"
        if partition._me == 1 and seen[-1:] != [state]:
            seen.append(state)
        return is_new

    monkeypatch.setattr(Partition, "_transition", recording)
    assert run_directed(lambda director: director.play(steps)).violation is None
    return seen


def test_a_deposed_leader_truncates_and_then_follows(monkeypatch):
    steps = """
        start 1,2,3
        create 1,2,3
        advance 6s
        isolate 1
        produce a via=1 acks=1
        advance 8s         -> leader=2
        heal
        advance 8s         -> isr=1,2,3 log.1=none
        stop 1             -> processes=2
    """
    assert states_of_broker_1(monkeypatch, steps) == [
        *("NONE CREATING", "LEADER OPEN", "FOLLOWER OPEN"),
        *("NONE TRUNCATING", "FOLLOWER OPEN", "NONE STOPPED"),
    ]


def test_a_log_that_fails_has_no_role_until_the_metadata_has_it_back(monkeypatch):
    steps = """
        start 1,2,3
        create 2,1,3
        fill-disk 1
        produce a          -> isr=2,3
        heal
        advance 5s         -> isr=1,2,3
    """
    assert states_of_broker_1(monkeypatch, steps) == [
        *("NONE CREATING", "FOLLOWER OPEN", "NONE FAILED", "NONE OPEN", "FOLLOWER OPEN")
    ]


def test_the_only_replica_is_leaderless_after_a_crash_until_it_has_reported_its_log(monkeypatch):
    steps = "start 1\ncreate 1\nproduce a\ncrash 1\nstart 1 -> leader=1"
    assert states_of_broker_1(monkeypatch, steps)[-2:] == ["LEADERLESS OPEN", "LEADER OPEN"]
