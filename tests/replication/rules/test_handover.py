import pytest

from floodmark.metadata.model import Reassignment
from floodmark.replication.rules import handover
from tests.support.partitions import brokers, partition, tracker

LEAVES = Reassignment((1, 2), (3, 2))


@pytest.mark.parametrize(
    ("now_ms", "has_waiting_writes", "refuses_writes", "may_end_epoch", "may_pause_again"),
    [
        (0, False, True, True, False),
        (199, True, True, False, False),
        (200, True, True, True, False),
        (1000, False, False, False, False),
        (6000, False, False, False, True),
    ],
)
def test_the_pause(now_ms, has_waiting_writes, refuses_writes, may_end_epoch, may_pause_again):
    pause = handover.Handover()
    assert pause.try_pause(0)
    assert pause.refuses_writes(now_ms, is_stopping=False) == refuses_writes
    assert may_end_epoch == pause.may_end_epoch(
        now_ms, is_stopping=False, has_waiting_writes=has_waiting_writes
    )
    assert pause.try_pause(now_ms) == may_pause_again


@pytest.mark.parametrize(
    ("in_doubt", "acks", "required"), [(False, 1, 1), (True, 1, -1), (True, 0, 0)]
)
def test_writes_wait_for_the_isr_while_a_handover_is_in_doubt(in_doubt, acks, required):
    pause = handover.Handover()
    pause.in_doubt = in_doubt
    assert pause.required_acks(acks) == required


@pytest.mark.parametrize(
    ("state", "stopping", "is_reassigned", "expected"),
    [
        ({}, "", False, []),
        ({"wanted_leader": 3}, "", False, [3]),
        ({}, "1", False, [2, 3]),
        ({"isr": "12"}, "12", False, []),
        ({"reassignment": LEAVES}, "", False, []),
        ({"reassignment": LEAVES}, "2", True, [3]),
    ],
)
def test_successors(state, stopping, is_reassigned, expected):
    assert expected == handover.successors(
        partition(**state),
        brokers(stopping=stopping),
        is_stopping="1" in stopping,
        is_reassigned=is_reassigned,
    )


@pytest.mark.parametrize(
    ("full", "is_internal", "expected"),
    [("", False, []), ("1", False, [2, 3]), ("13", False, [2]), ("1", True, [3])],
)
def test_successors_of_a_full_leader(full, is_internal, expected):
    assert expected == handover.successors_with_disk_space(
        partition(), brokers(full=full, machines="aab"), is_internal_topic=is_internal
    )


def test_a_stopping_leader_prefers_a_successor_with_room():
    found = handover.successors(
        partition(), brokers(full="2"), is_stopping=True, is_reassigned=False
    )
    assert found == [3, 2]


def test_a_successor_needs_the_whole_log():
    view = tracker(partition(), {2: 99, 3: 100})
    assert handover.caught_up([2, 3], view, leader_end=100) == [3]
