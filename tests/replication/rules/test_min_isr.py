import pytest

from floodmark.replication.rules.min_isr import can_spare_replica, effective_min_isr, refuses_write
from tests.support.partitions import ids, partition


@pytest.mark.parametrize(("setting", "replicas", "minimum"), [(2, 3, 2), (2, 1, 1), (3, 3, 3)])
def test_the_minimum_is_capped_at_the_replication_factor(setting, replicas, minimum):
    assert effective_min_isr(setting, replicas) == minimum


@pytest.mark.parametrize(
    ("acks", "isr", "is_refused"),
    [(-1, "12", False), (-1, "1", True), (1, "1", False), (0, "1", False)],
)
def test_only_acks_all_is_refused_under_the_minimum(acks, isr, is_refused):
    assert refuses_write(acks, ids(isr), 2) == is_refused


@pytest.mark.parametrize(
    ("replicas", "isr", "minimum", "can_spare"),
    [
        ("123", "123", 2, True),
        ("123", "13", 2, False),
        ("123", "12", 2, True),  # Broker 3 is not in the ISR.
        ("123", "123", 3, True),
        ("3", "3", 1, False),  # The only copy is never dropped.
    ],
)
def test_whether_broker_3_may_drop_its_log(replicas, isr, minimum, can_spare):
    assert can_spare_replica(partition(replicas, isr=isr), 3, minimum) == can_spare
