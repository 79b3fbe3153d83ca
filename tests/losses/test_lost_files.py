"""Committed records that vanish from every replica are a loss, and the ledger says so."""

import shutil

import pytest

from tests.support import commands
from tests.support.by_hand import numbers_in, put_back, write


def listed(cluster, *flags):
    cluster.wait_for_isr("t")
    return commands.report("losses", "list", "-b", cluster.bootstrap_servers, *flags)


def summary(losses):
    return [(e["status"], e["first_offset"], e["last_offset"], e["records"]) for e in losses]


@pytest.mark.parametrize("brokers", [1, 3])
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_removed_folder_is_a_loss(start_cluster, brokers, end):
    cluster = start_cluster(brokers=brokers)
    cluster.create_topic("t", assignments=[cluster.brokers])
    cluster.create_topic("untouched", assignments=[cluster.brokers])
    for topic in ("untouched", "t"):
        write(cluster, topic, range(100))
    getattr(cluster, end)(*cluster.brokers)
    for broker in cluster.brokers:
        shutil.rmtree(cluster.data_directory(broker) / "t-0")
    cluster.start()
    assert numbers_in(cluster, "untouched") == list(range(100))
    assert summary(listed(cluster)) == [("gone", 0, 99, 100)]
    findings = commands.run("audit", "--json", "-b", cluster.bootstrap_servers).stdout
    assert b"lost-records" in findings


def test_a_removed_folder_is_a_loss_even_if_its_high_watermark_is_unreadable(start_cluster):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t")
    write(cluster, "t", range(100))
    cluster.kill(1)
    shutil.rmtree(cluster.data_directory(1) / "t-0")
    remembered = cluster.data_directory(1) / "last-known/high-watermarks"
    with remembered.open("r+b") as file:
        file.truncate(remembered.stat().st_size - 10)
    cluster.start()
    assert summary(listed(cluster)) == [("untraced", 0, None, 0)]


def test_a_removed_last_segment_is_a_loss(start_cluster):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t", config={"segment.bytes": 1500})
    for first in range(0, 300, 100):
        write(cluster, "t", range(first, first + 100))
    cluster.kill(1)
    max(cluster.data_directory(1).glob("t-0/*.log")).unlink()
    cluster.start()
    assert summary(listed(cluster)) == [("gone", 200, 299, 100)]


def overwrite(copy, target):
    for path in (*target.glob("t-0/*"), target / "clean-stop.json"):
        path.unlink(missing_ok=True)
    shutil.copytree(copy, target, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("brokers", "is_copied_live", "end", "bring_back"),
    [
        (1, False, "stop", put_back),
        (3, False, "stop", put_back),
        (1, True, "kill", put_back),
        (1, True, "kill", overwrite),
    ],
)
def test_an_older_copy_of_log_dirs_is_a_loss(
    start_cluster, tmp_path, brokers, is_copied_live, end, bring_back
):
    cluster = start_cluster(brokers=brokers)
    cluster.create_topic("t", assignments=[cluster.brokers])
    write(cluster, "t", range(10))
    if not is_copied_live:
        cluster.stop(*cluster.brokers)
    for broker in cluster.brokers:
        shutil.copytree(cluster.data_directory(broker), tmp_path / str(broker))
    cluster.start()
    cluster.wait_for_isr("t")
    write(cluster, "t", range(10, 100))
    getattr(cluster, end)(*cluster.brokers)
    for broker in cluster.brokers:
        bring_back(tmp_path / str(broker), cluster.data_directory(broker))
    cluster.start()
    # No broker can remember how far the log went, since that was in the directory too.
    assert summary(listed(cluster)) == [("untraced", 10, None, 0)]


def test_one_replica_that_remembers_is_enough(start_cluster, tmp_path):
    cluster = start_cluster(brokers=2)
    cluster.create_topic("t", assignments=[[1, 2]])
    write(cluster, "t", range(10))
    cluster.wait_for_identical_replicas("t")
    shutil.copytree(cluster.data_directory(2), tmp_path / "copy")
    write(cluster, "t", range(10, 100))
    cluster.kill(1, 2)
    shutil.rmtree(cluster.data_directory(1) / "t-0")
    put_back(tmp_path / "copy", cluster.data_directory(2))
    cluster.start()
    assert numbers_in(cluster, "t") == list(range(10))
    assert summary(listed(cluster)) == [("gone", 10, 99, 90)]


def test_a_mere_crash_and_a_moved_directory_are_no_loss(start_cluster, tmp_path):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t")
    write(cluster, "t", range(100))
    cluster.kill(1)
    cluster.start()
    cluster.stop(1)
    shutil.copytree(cluster.data_directory(1), tmp_path / "copy")
    put_back(tmp_path / "copy", cluster.data_directory(1))
    cluster.start()
    cluster.kill(1)
    cluster.start()
    assert numbers_in(cluster, "t") == list(range(100))
    assert {each["status"] for each in listed(cluster, "--all")} == {"harmless"}


@pytest.mark.parametrize("content", [b"", b"garbage" * 100, None])
def test_nothing_that_a_broker_remembers_can_cost_a_record(start_cluster, content):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t")
    write(cluster, "t", range(100))
    cluster.stop(1)
    paths = list(cluster.data_directory(1).glob("last-known/*"))
    assert len(paths) == 4
    for path in paths:
        path.unlink()
        path.mkdir() if content is None else path.write_bytes(content)
    cluster.start()
    assert numbers_in(cluster, "t") == list(range(100))
    assert listed(cluster) == []


def test_a_log_from_a_later_epoch_waits_and_stops_no_other_partition(start_cluster):
    cluster = start_cluster(brokers=1)
    for topic in ("t", "other"):
        cluster.create_topic(topic)
        write(cluster, topic, range(100))
    cluster.kill(1)
    (segment,) = cluster.data_directory(1).glob("t-0/*.log")
    data = bytearray(segment.read_bytes())
    data[12] = 1  # This is the top byte of the leader epoch, which no checksum covers.
    segment.write_bytes(data)
    cluster.start()
    assert numbers_in(cluster, "other") == list(range(100))
    described = commands.run("topic", "describe", "t", "-b", cluster.bootstrap_servers).stdout
    assert b"which the metadata store has not reached" in described
    assert segment.read_bytes() == data
