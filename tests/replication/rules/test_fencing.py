import pytest

from floodmark.replication.rules.fencing import check_leader_epoch, has_no_successor_as_of
from tests.support.partitions import partition, tracker


@pytest.mark.parametrize(
    ("requested", "error"),
    [(5, "NONE"), (-1, "NONE"), (4, "FENCED_LEADER_EPOCH"), (6, "UNKNOWN_LEADER_EPOCH")],
)
def test_a_request_to_the_leader_of_epoch_5(requested, error):
    assert check_leader_epoch(requested, 5).name == error


@pytest.mark.parametrize(
    ("replicas", "isr", "fetch_times", "unclean", "is_proved"),
    [
        ("1", "1", [], True, True),
        ("123", "12", [1000, 1500], False, True),
        ("123", "12", [999, 1500], False, False),  # The last fetch may have waited in a socket.
        ("123", "123", [1000, 1500], False, False),  # Broker 3 is silent.
        ("123", "12", [1000, 1500], True, False),
        ("123", "12 elr 3", [1000, 1500], False, False),
        ("123", "1", [1000, 1500], False, False),
    ],
)
def test_what_broker_2s_fetches_prove_of_time_1000(replicas, isr, fetch_times, unclean, is_proved):
    isr, _, elr = isr.partition(" elr ")
    state = partition(replicas, isr=isr, elr=elr)
    view = tracker(state)
    for now_ms in fetch_times:
        view.followers[2].fetches.record(now_ms)
    assert has_no_successor_as_of(1000, state, view, unclean_election=unclean) == is_proved
