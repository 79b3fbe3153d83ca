import pytest

from floodmark.replication.rules.isr import LAG_STEPS, FetchTimes, with_isr
from tests.support.partitions import BROKER_EPOCH, brokers, ids, partition, tracker


@pytest.mark.parametrize(
    ("fetches", "leader_end", "now_ms", "lags"),
    [
        # Each fetch has its time, its offset and the leader's end offset.
        ([], 100, 10_000, False),
        ([], 100, 10_001, True),
        ([(1000, 100, 100)], 100, 60_000, False),  # It is silent, but lacks nothing.
        ([(1000, 100, 100)], 101, 11_001, True),
        ([(1000, 50, 100), (9000, 99, 200)], 200, 10_001, True),
        # It never reaches the end, but it has all that the leader had at 6 s.
        ([(6000, 50, 100), (9000, 70, 200), (12_000, 100, 300)], 300, 16_000, False),
        ([(6000, 50, 100), (9000, 70, 200), (12_000, 100, 300)], 300, 16_001, True),
    ],
)
def test_lag_is_the_age_of_the_oldest_missing_record(fetches, leader_end, now_ms, lags):
    view = tracker(partition("12", isr="12"))
    for time_ms, offset, end in fetches:
        view.record_fetch(2, BROKER_EPOCH, offset, leader_end=end, now_ms=time_ms)
    assert view.out_of_sync_replicas(leader_end=leader_end, now_ms=now_ms) == ((2,) * lags)


def test_what_is_kept_of_a_follower_that_stays_behind_is_bounded():
    view = tracker(partition())
    for now_ms in range(30_000):
        view.record_fetch(2, BROKER_EPOCH, 0, leader_end=now_ms + 1, now_ms=now_ms)
    assert len(view.followers[2].leader_ends) <= LAG_STEPS + 2


def test_a_stall_of_the_leader_is_not_lag():
    view = tracker(partition(), {2: 100, 3: 100})
    view.discount_leader_stall(20_000, now_ms=20_000)
    assert view.out_of_sync_replicas(leader_end=101, now_ms=25_000) == ()


def test_fetches_that_leave_out_an_idle_partition_count():
    view, session = tracker(partition(), {2: 100, 3: 100}), FetchTimes()
    view.followers[2].idle_sessions.append(session)
    session.record(59_000)
    assert view.out_of_sync_replicas(leader_end=101, now_ms=60_000) == (3,)


@pytest.mark.parametrize(
    ("end", "epoch_start", "broker_epoch", "status", "now_ms", "joins"),
    [
        (80, 0, BROKER_EPOCH, {}, 0, True),
        (79, 0, BROKER_EPOCH, {}, 0, False),  # It lacks a committed record.
        (80, 90, BROKER_EPOCH, {}, 0, False),  # The old leader may have committed up to 90.
        (80, 0, BROKER_EPOCH - 1, {}, 0, False),  # An earlier process made the fetch.
        (80, 0, BROKER_EPOCH, {"fenced": "3"}, 0, False),
        (80, 0, BROKER_EPOCH, {"stopping": "3"}, 0, False),
        (80, 0, BROKER_EPOCH, {}, 10_001, False),  # It would have to leave again at once.
    ],
)
def test_who_may_join(end, epoch_start, broker_epoch, status, now_ms, joins):
    view = tracker(partition(isr="12"), epoch_start=epoch_start)
    view.record_fetch(3, broker_epoch, end, leader_end=end, now_ms=0)
    info = brokers(**status)[3]
    assert view.may_join(info, high_watermark=80, leader_end=100, now_ms=now_ms) == joins


def test_commits_wait_for_both_sides_of_a_proposal():
    view = tracker(partition(isr="12"), {3: 100}, now_ms=20_000)
    proposal = view.propose(brokers(), high_watermark=80, leader_end=100, now_ms=20_000)
    assert proposal == ((1, 3), (3,), (2,))
    assert view.maximal_isr() == [view.followers[2], view.followers[3]]


@pytest.mark.parametrize(
    ("before", "isr", "elr", "last_known_elr"),
    [
        ({"isr": "123"}, "12", "", ""),
        ({"isr": "12"}, "1", "2", ""),  # Broker 3 left while records could still commit.
        ({"isr": "123"}, "1", "23", ""),
        ({"isr": "1", "elr": "2", "last_known_elr": "3"}, "1", "2", "3"),
        ({"isr": "1", "elr": "2", "last_known_elr": "3"}, "12", "", ""),
    ],
)
def test_the_elr_after_a_change_of_the_isr(before, isr, elr, last_known_elr):
    new = with_isr(partition(**before), ids(isr), 2)
    assert (new.isr, new.elr, new.last_known_elr) == (ids(isr), ids(elr), ids(last_known_elr))
