import pytest

from floodmark.log.epochs import LeaderEpochCache
from floodmark.metadata.model import Deletion, LossMark
from floodmark.replication.rules import truncation
from floodmark.replication.rules.truncation import EpochEnd, LogStart, TailStatus, Truncation


def log(epochs):
    """Each digit is one record, and gives its leader epoch."""
    starts = [(int(epoch), epochs.index(epoch)) for epoch in dict.fromkeys(epochs)]
    return LeaderEpochCache(starts), len(epochs)


@pytest.mark.parametrize(
    ("leader", "follower", "offsets"),
    [
        ("00011", "", []),
        ("00011", "00", []),
        ("00011", "00011", []),
        ("00011", "00000", [3]),
        ("00022", "0001", [3]),
        ("00022", "011", [1]),
        ("002", "01", [1]),  # Both have two records up to epoch 1, but not the same two.
        ("0224", "00113", [3, 1]),  # Epoch 2 is missing here, so it takes a second round.
        ("11", "000", [0]),
    ],
)
def test_a_follower_truncates_until_its_log_matches(leader, follower, offsets):
    found = []
    while diverging := truncation.diverging_epoch(
        *log(leader), last_fetched_epoch=log(follower)[0].last_epoch, fetch_offset=len(follower)
    ):
        step = truncation.truncate_to_leader(
            *log(follower), diverging, high_watermark=0, loss_marks=()
        )
        found.append(step.offset)
        follower = follower[: step.offset]
    assert found == offsets
    assert leader.startswith(follower)


@pytest.mark.parametrize(
    ("high_watermark", "lossy_epochs", "status"),
    [
        (2, [], TailStatus.NEVER_COMMITTED),
        (2, [1], TailStatus.NEVER_COMMITTED),  # That election came before these records.
        (2, [2], TailStatus.MAY_BE_COMMITTED),
        (3, [], TailStatus.COMMITTED),
    ],
)
def test_what_is_known_of_the_truncated_records(high_watermark, lossy_epochs, status):
    marks = tuple(LossMark(epoch, 1, 2, True, 0) for epoch in lossy_epochs)
    assert truncation.truncate_to_leader(
        *log("1111"), EpochEnd(1, 2), high_watermark=high_watermark, loss_marks=marks
    ) == Truncation(2, status)


@pytest.mark.parametrize(
    ("requested", "answer"), [(0, (0, 3)), (1, (0, 3)), (2, (2, 5)), (3, (3, 5)), (4, (-1, -1))]
)
def test_offset_for_leader_epoch(requested, answer):
    assert truncation.end_of_epoch(*log("00022"), requested=requested, leader_epoch=3) == answer


@pytest.mark.parametrize(
    ("cleaned_below", "first_lost", "expected"),
    [
        (50, 10, (50, TailStatus.NEVER_COMMITTED, False)),
        (51, None, (50, TailStatus.NEVER_COMMITTED, True)),
        (51, 10, (10, TailStatus.MAY_BE_COMMITTED, True)),
    ],
)
def test_truncating_into_cleaned_records_empties_the_log(cleaned_below, first_lost, expected):
    planned = Truncation(50, TailStatus.NEVER_COMMITTED)
    assert expected == truncation.allow_for_cleanup(
        planned, cleaned_below=cleaned_below, first_lost_offset=first_lost
    )


@pytest.mark.parametrize(
    ("leader", "purge_offset_at_copy", "is_emptied"),
    [
        (LogStart(50), 0, False),
        (LogStart(51), 0, True),
        (LogStart(0, -1, 50), 0, False),
        (LogStart(0, -1, 80), 0, True),
        (LogStart(0, -1, 80), 80, False),  # It has copied only what that purge left.
    ],
)
def test_when_a_follower_at_50_drops_its_whole_log(leader, purge_offset_at_copy, is_emptied):
    found = truncation.truncate_fully_to_follow(
        50, leader, purge_offset_at_copy=purge_offset_at_copy
    )
    assert (found and found.start) == (leader if is_emptied else None)


@pytest.mark.parametrize(("log_end", "start"), [(59, LogStart(60, 2)), (60, None)])
def test_a_leader_skips_the_deleted_offsets(log_end, start):
    found = truncation.truncate_fully_to_lead(log_end, Deletion(65, 3, 60, 2))
    assert (found and found.start) == start


@pytest.mark.parametrize(
    ("offset", "status", "skips"),
    [
        (0, TailStatus.COMMITTED, True),
        (50, TailStatus.COMMITTED, False),
        (0, TailStatus.NEVER_COMMITTED, False),
    ],
)
def test_dropping_committed_records_below_the_leaders_start_skips_there(offset, status, skips):
    full = truncation.truncate_fully_after(Truncation(offset, status), LogStart(50, 3))
    assert (full and full.start) == (LogStart(50, 3) if skips else None)
