import pytest

from floodmark.replication.rules.flush import all_replicas_flush, confirmable_end_offset
from tests.support.partitions import brokers, partition


@pytest.mark.parametrize(("flush_messages", "end"), [(1, 7), (2, 9)])
def test_what_a_replica_may_claim(flush_messages, end):
    assert confirmable_end_offset(log_end=9, durable_end=7, flush_messages=flush_messages) == end


@pytest.mark.parametrize(
    ("machines", "isr", "setting", "flushes"),
    [
        ("aaa", "123", "true", True),
        ("aaa", "123", "false", False),
        ("aaa", "123", None, False),  # These brokers have the setting off.
        ("aab", "123", "true", False),
        ("aab", "12", "true", True),
        ("aa ", "123", "true", True),  # Broker 3 cannot name its machine.
    ],
)
def test_an_isr_on_one_machine_flushes(machines, isr, setting, flushes):
    assert all_replicas_flush(partition(isr=isr), brokers(machines=machines), setting) == flushes
