import pytest

from floodmark.log.epochs import LeaderEpochCache
from floodmark.metadata.model import Deletion, HighWatermarkCheckpoint
from floodmark.replication.rules import high_watermark
from tests.support.partitions import ids, partition, tracker

EPOCHS = LeaderEpochCache([(0, 0), (2, 50)])


@pytest.mark.parametrize(
    ("isr", "proposed", "min_isr", "current", "expected"),
    [
        ("123", "", 2, 0, 70),
        ("12", "", 2, 0, 90),
        ("12", "3", 2, 0, 70),  # The proposal may already be stored.
        ("1", "", 2, 60, 60),
        ("1", "2", 2, 60, 60),  # A proposed member does not count towards the minimum.
        ("1", "", 1, 60, 100),
        ("123", "", 2, 80, 80),  # It never falls.
    ],
)
def test_a_leader_at_100_with_followers_at_90_and_70(isr, proposed, min_isr, current, expected):
    view = tracker(partition(isr=isr), {2: 90, 3: 70})
    view.pending_isr_additions = ids(proposed)
    found = high_watermark.on_leader(current, leader_end=100, tracker=view, min_isr=min_isr)
    assert found == expected


@pytest.mark.parametrize(("leaders", "expected"), [(60, 60), (90, 70), (10, 50)])
def test_a_follower_at_70_that_knew_of_50(leaders, expected):
    assert high_watermark.on_follower(50, leader_high_watermark=leaders, log_end=70) == expected


@pytest.mark.parametrize(("offset", "is_told"), [(79, False), (80, True)])
def test_a_new_leader_withholds_its_latest_offset(offset, is_told):
    assert high_watermark.is_up_to_date(offset, epoch_start=80) == is_told


@pytest.mark.parametrize(
    ("epoch", "offset", "expected"), [(2, 70, 70), (2, 90, 80), (0, 60, 50), (1, 60, 5)]
)
def test_a_remembered_value_counts_as_far_as_the_log_has_its_epoch(epoch, offset, expected):
    remembered = HighWatermarkCheckpoint(epoch, offset, 0)
    assert high_watermark.after_restart(remembered, EPOCHS, log_start=5, log_end=80) == expected


@pytest.mark.parametrize(("offset", "epoch", "expected"), [(60, 2, 60), (60, 1, 0), (90, 2, 0)])
def test_a_log_with_the_last_deleted_record_is_committed_that_far(offset, epoch, expected):
    deletion = Deletion(offset, epoch, offset, epoch)
    assert high_watermark.implied_by_deletion(deletion, EPOCHS, log_end=80) == expected
