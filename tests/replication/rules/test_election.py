import pytest

from floodmark.metadata.model import NO_LEADER, HighWatermarkCheckpoint, LogReport
from floodmark.replication.rules import election
from tests.support.partitions import brokers, ids, partition


def leaderless(logs, **trusted):
    reports = tuple(LogReport(broker, tuple(ends.items())) for broker, ends in logs.items())
    return partition(isr="", leader=NO_LEADER, reports=reports, **trusted)


@pytest.mark.parametrize(
    ("before", "status", "leader", "isr", "elr"),
    [
        ({"isr": "123"}, {"fenced": "1"}, 2, "23", ""),
        ({"isr": "123"}, {"fenced": "1", "stopping": "2"}, 3, "23", ""),
        ({"isr": "13"}, {"fenced": "1"}, 3, "3", "1"),
        ({"isr": "1", "elr": "3"}, {"fenced": "1"}, 3, "3", "1"),
        ({"isr": "1", "elr": "3"}, {"fenced": "13"}, NO_LEADER, "", "13"),
        ({"isr": "1", "elr": "3", "offline_replicas": "3"}, {"fenced": "1"}, NO_LEADER, "", "13"),
        ({"isr": "1", "last_known_elr": "3"}, {"fenced": "1"}, NO_LEADER, "", "1"),
    ],
)
def test_who_succeeds_a_fenced_leader(before, status, leader, isr, elr):
    new = election.after_fencing(partition(**before), 1, brokers(**status), 2)
    assert (new.leader, new.leader_epoch, new.isr, new.elr) == (leader, 6, ids(isr), ids(elr))


def test_fencing_a_follower_keeps_the_epoch():
    new = election.after_fencing(partition(), 3, brokers(fenced="3"), 2)
    assert (new.leader, new.leader_epoch, new.isr) == (1, 5, (1, 2))


@pytest.mark.parametrize(("is_intact", "elr", "lost"), [(True, "2", ""), (False, "", "2")])
def test_a_failed_log_begins_a_new_epoch(is_intact, elr, lost):
    new = election.after_log_failure(partition(isr="12"), 2, brokers(), 2, is_intact=is_intact)
    assert (new.leader, new.leader_epoch, new.offline_replicas) == (1, 6, (2,))
    assert (new.elr, new.possibly_lost_data) == (ids(elr), ids(lost))


@pytest.mark.parametrize(
    ("logs", "fenced", "allow_unclean", "choice"),
    [
        # Each log gives the end offset of each of its leader epochs.
        ({3: {0: 350}}, "12", False, None),
        ({3: {0: 350}}, "12", True, (3, True)),
        ({3: {0: 350}}, "1", True, None),  # Broker 2 runs, and has yet to report.
        ({2: {0: 900}, 3: {0: 350}}, "1", False, None),  # Broker 1 may have more.
        ({1: {0: 880}, 2: {0: 900}, 3: {0: 350}}, "", False, (2, False)),
        ({1: {0: 900}, 2: {0: 800, 1: 850}}, "3", False, (2, False)),  # The epoch decides.
        # Broker 3 was not complete, so it wins only by holding the best log and more.
        ({1: {0: 900}, 2: {0: 900}, 3: {0: 350, 1: 950}}, "", False, (1, False)),
        ({1: {0: 880}, 2: {0: 880}, 3: {0: 900}}, "", False, (3, False)),
    ],
)
def test_recovery_after_brokers_1_and_2_crashed(logs, fenced, allow_unclean, choice):
    state = leaderless(logs, last_known_elr="12")
    found = election.choose_by_logs(state, brokers(fenced=fenced), allow_unclean=allow_unclean)
    assert found == choice


def test_a_remembered_high_watermark_outweighs_a_newer_epoch():
    reports = (
        LogReport(1, ((0, 900),), 0, HighWatermarkCheckpoint(0, 900, 0)),
        LogReport(2, ((0, 5), (1, 9))),
    )
    assert election.most_complete(partition(reports=reports, last_known_elr="12")).broker == 1


@pytest.mark.parametrize(("unclean", "last_known_elr"), [(False, "1"), (True, "")])
def test_a_recovery_is_marked_as_a_possible_loss(unclean, last_known_elr):
    state = leaderless({2: {0: 900}}, last_known_elr="12")
    new = election.after_recovery(state, election.RecoveryChoice(2, unclean), 2, time_ms=0)
    assert (new.leader, new.isr, new.last_known_elr) == (2, (2,), ids(last_known_elr))
    assert [(mark.leader_epoch, mark.end_offset) for mark in new.loss_marks] == [(6, 900)]
