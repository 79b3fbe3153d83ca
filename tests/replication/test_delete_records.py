"""An acknowledged DeleteRecords holds on every later leader."""

import pytest

from floodmark.admin.offsets import delete_records
from floodmark.admin.reassignment import reassign
from tests.support.wire import batch_of

VALUES = [b"%d" % number for number in range(30)]


def write(cluster, values, broker=1):
    """In batches of ten."""
    with cluster.wire(broker) as wire:
        for first in range(0, len(values), 10):
            assert wire.produce("t", batch_of(*values[first : first + 10])).error_code == 0


def delete_below(cluster, offset):
    assert cluster.target.run(lambda admin: delete_records(admin, "t", 0, offset=offset)) == offset


def stored(cluster):
    return [(each.offset, each.value) for each in cluster.records("t")]


def test_replicas_that_were_down_do_not_bring_deleted_records_back(start_cluster):
    cluster = start_cluster(brokers=4, config={"floodmark.metadata.snapshot.entries": 2})
    cluster.create_topic("t", assignments=[[1, 2, 3]], config={"flush.messages": 1})
    write(cluster, VALUES)
    cluster.stop(2)
    cluster.stop(3)
    delete_below(cluster, 15)
    cluster.power_cut(1)
    cluster.start(2, 3)
    cluster.wait_for_isr("t", brokers=[2, 3])
    assert stored(cluster) == list(enumerate(VALUES))[15:]

    cluster.target.run(lambda admin: reassign(admin, {("t", 0): [4]}))
    cluster.wait_for_leader("t", broker=4)
    assert stored(cluster) == list(enumerate(VALUES))[15:]


@pytest.mark.parametrize("offset", [20, 25], ids=["between batches", "inside a batch"])
def test_an_unclean_leader_that_ends_below_the_deletion_skips_its_offsets(start_cluster, offset):
    cluster = start_cluster(brokers=2)
    config = {"unclean.leader.election.enable": True, "min.insync.replicas": 1}
    cluster.create_topic("t", assignments=[[1, 2]], config=config)
    write(cluster, VALUES[:10])
    cluster.stop(2)
    write(cluster, VALUES[10:])
    delete_below(cluster, offset)
    cluster.stop(1)
    cluster.start(2)
    cluster.wait_for_leader("t", broker=2)
    assert stored(cluster) == []
    write(cluster, [b"new"], broker=2)
    assert stored(cluster) == [(offset, b"new")]

    cluster.start(1)
    cluster.wait_for_isr("t")
    # The ledger keeps whole batches, and none that was deleted as a whole.
    (loss,) = cluster.wait_until(
        "the lost records", cluster.losses, lambda found: found and found[0].status == "saved"
    )
    assert (loss.first_offset, loss.last_offset) == (20, 29)
    cluster.stop(2)
    assert stored(cluster) == [(offset, b"new")]
