"""The metadata comes back from a backup that is out of date."""

from floodmark.admin.moves import reassign
from floodmark.admin.topics import grow_topic
from tests.support import commands
from tests.support.load import Load
from tests.support.programs import wait_until
from tests.support.wire import batch_of


def files(cluster):
    properties = cluster.data_directory(1).with_suffix(".properties")
    return properties, properties.with_name("backup.json")


def lose_store(cluster):
    for path in cluster.data_directory(1).parent.glob("metadata.db*"):
        if path.is_file():
            path.unlink()


def restore(cluster):
    cluster.stop(*cluster.brokers)
    lose_store(cluster)
    commands.succeed("metadata", "restore", *files(cluster))


def write(cluster, *values, partition=0):
    with cluster.wire(cluster.wait_for_leader("t", partition)) as wire:
        batch = batch_of(*values)
        wait_until(lambda: not wire.produce("t", batch, partition=partition).error_code, "a write")


def test_a_store_comes_back_from_a_backup_that_the_logs_have_outrun(start_cluster):
    properties, file = files(cluster := start_cluster())
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    with Load(cluster, "t", rate=500) as load:
        commands.succeed("metadata", "backup", properties, file)
        assert file.stat().st_mode & 0o077 == 0
        assert "never overwritten" in commands.fail("metadata", "restore", properties, file)
        cluster.create_topic("later")
        cluster.kill(1)  # The backup will name it as the leader.
        load.wait_for_progress()
        cluster.kill(2, 3)
        lose_store(cluster)
        assert "no whole backup" in commands.fail("metadata", "restore", properties, properties)
        assert "There is no" in commands.fail("metadata", "backup", properties, file)
        commands.succeed("metadata", "restore", properties, file)
        cluster.start(1)
        assert cluster.partition("t").leader is None
        cluster.start()
        load.wait_for_progress()
    assert not load.report.anomalies
    cluster.wait_for_identical_replicas("t")
    # Nobody can tell any more that what only the first leader had was never committed.
    assert all(each.saved_on == [1] for each in cluster.losses())
    assert list(cluster.data_directory(2).glob("stray/*/later-0"))


def test_a_partition_that_is_added_again_does_not_take_the_old_ones_log(start_cluster):
    cluster = start_cluster()
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    commands.succeed("metadata", "backup", *files(cluster))
    cluster.target.run(lambda admin: grow_topic(admin, "t", 2))
    write(cluster, b"old", partition=1)
    restore(cluster)
    cluster.start(1, 2)
    cluster.target.run(lambda admin: grow_topic(admin, "t", 2))
    write(cluster, b"new", partition=1)
    write(cluster, b"newer", partition=1)
    cluster.start(3)
    cluster.wait_for_identical_replicas("t")
    assert [each.value for each in cluster.records("t", 1)] == [b"new", b"newer"]


def test_records_of_a_replica_that_the_backup_does_not_know_reach_the_ledger(start_cluster):
    cluster = start_cluster(brokers=2)
    cluster.create_topic("t", assignments=[[1]])
    commands.succeed("metadata", "backup", *files(cluster))
    cluster.target.run(lambda admin: reassign(admin, {("t", 0): [2]}))
    cluster.wait_for_leader("t", broker=2)
    write(cluster, b"a", b"b")
    restore(cluster)
    cluster.start()
    wait_until(lambda: [each.records for each in cluster.losses()] == [2], "the ledger")
    wait_until(lambda: list(cluster.data_directory(2).glob("stray/*/t-0")), "the log to be kept")
