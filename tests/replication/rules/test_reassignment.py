import pytest
from msgspec.structs import replace

from floodmark.replication.rules import reassignment
from tests.support.partitions import ids, partition


def reassigning(target, isr="123", **more):
    started = reassignment.start(partition(), ids(target))
    return replace(started, isr=ids(isr), **{name: ids(each) for name, each in more.items()})


@pytest.mark.parametrize(
    ("target", "replicas", "adding", "removing"),
    [("234", "2341", "4", "1"), ("12", "123", "", "3"), ("321", "321", "", "")],
)
def test_starting_drops_no_replica(target, replicas, adding, removing):
    state = reassigning(target)
    assert (state.replicas, state.adding, state.removing) == tuple(
        map(ids, (replicas, adding, removing))
    )
    assert state.replication_factor == 3


@pytest.mark.parametrize(
    ("target", "isr", "can_complete"),
    [
        ("234", "123", False),
        ("234", "134", True),
        ("234", "14", False),
        ("12", "13", False),  # Only one copy would be left.
        ("3", "13", True),  # The minimum is capped at the target's size.
    ],
)
def test_when_it_can_complete(target, isr, can_complete):
    assert reassignment.can_complete(reassigning(target, isr), 2) == can_complete


@pytest.mark.parametrize(
    ("target", "is_paused", "may"),
    [("1234", False, True), ("124", False, False), ("124", True, True), ("234", True, False)],
)
def test_when_leader_1_may_complete_it(target, is_paused, may):
    assert reassignment.leader_may_complete(reassigning(target), may_end_epoch=is_paused) == may


@pytest.mark.parametrize(
    ("isr", "elr", "can_cancel"),
    [("124", "", True), ("1", "", True), ("14", "", False), ("1", "4", False)],
)
def test_when_it_can_be_cancelled(isr, elr, can_cancel):
    assert reassignment.can_cancel(reassigning("234", isr, elr=elr), 2) == can_cancel


@pytest.mark.parametrize(("target", "epoch"), [("1234", 5), ("124", 6)])
def test_dropping_a_replica_begins_a_new_epoch(target, epoch):
    new = reassignment.complete(reassigning(target, "1234"), ids(target), 2)
    assert (new.replicas, new.isr, new.leader_epoch) == (ids(target), ids(target), epoch)
    assert new.reassignment is None
