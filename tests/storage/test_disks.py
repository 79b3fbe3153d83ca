"""Disks that fill up, rot and fail."""

import os
import shutil
import subprocess
from contextlib import suppress

from floodmark.admin.topics import delete_topic
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support import commands
from tests.support.cluster import Cluster
from tests.support.load import Load
from tests.support.mounts import run_with_own_mounts
from tests.support.programs import wait_until
from tests.support.wire import batch_of

VALUES = [b"%04d" % number * 100 for number in range(40)]


def test_a_really_full_file_system():
    run_with_own_mounts("tests.storage.test_disks")


def fill_and_free(cluster, disk):
    cluster.create_topic("t", assignments=[[1, 2, 3]], config={"segment.bytes": 100_000})
    with Load(cluster, "t") as load:
        with suppress(OSError), (disk / ".ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))
        cluster.wait_for_leader("t", 0, other_than=1)
        cluster.wait_for_isr("t", brokers=[2, 3])
        load.wait_for_progress()
        assert "is full, and takes no writes" in cluster.logs(1)
        (disk / ".ballast").unlink()
        cluster.wait_for_isr("t", size=3)
        load.wait_for_progress()
    assert not load.report.anomalies
    cluster.wait_for_identical_replicas("t")
    assert cluster.logs(1).count("serving on") == 2


def filled(start_cluster, **config):
    cluster = start_cluster(config={"log.segment.bytes": 2000} | config)
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    with cluster.wire(1) as wire:
        for value in VALUES:
            wire.produce("t", batch_of(value))
    cluster.wait_for_identical_replicas("t")
    return cluster


def flip(cluster, broker, segment, position):
    path = sorted(cluster.data_directory(broker).glob("t-0/*.log"))[segment]
    with path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, position)[0] ^ 1]), position)


def test_the_background_check_mends_a_flipped_byte_wherever_it_is(start_cluster):
    cluster = filled(start_cluster, **{"floodmark.scrub.interval.ms": 100})
    undamaged = cluster.segments(1, "t")
    # Offset, length, epoch, checksum and value; on the leader and on followers.
    for number, position in enumerate((7, 11, 15, 18, 300, 1500)):
        flip(cluster, number % 3 + 1, number, position)
    wait_until(
        lambda: all(cluster.segments(id, "t") == undamaged for id in cluster.brokers), "repairs"
    )
    with cluster.wire(1) as wire:
        assert wire.values("t") == VALUES


def test_damage_is_neither_served_nor_copied(start_cluster):
    cluster = filled(start_cluster, **{"floodmark.scrub.bytes.per.second": 0})
    undamaged = cluster.segments(1, "t")
    cluster.stop(2)
    cluster.wipe(3)
    flip(cluster, 1, 0, 300)
    cluster.start(3)
    with cluster.wire(1) as wire:
        refused = wire.fetch("t", 0)
        assert refused.error_code and not refused.records
        cluster.wait_until(
            "a report", lambda: cluster.logs(1), lambda log: "is damaged at offset 0" in log
        )
        assert cluster.partition("t").isr == [1]
        cluster.start(2)
        cluster.wait_for_identical_replicas("t")
        assert wire.values("t") == VALUES
    assert cluster.segments(3, "t") == undamaged


def test_damage_in_the_newest_segment_is_not_served_once_it_is_no_longer_fresh(start_cluster):
    cluster = filled(start_cluster)
    cluster.stop(2, 3)
    flip(cluster, 1, -1, 300)
    with cluster.wire(1) as wire:
        wait_until(lambda: wire.fetch("t", 36).error_code, "a refusal")


def test_an_offset_that_has_rotted_is_not_served(start_cluster):
    cluster, batch = start_cluster(brokers=1), batch_of(bytes(3000), bytes(3000))
    cluster.create_topic("t", config={"segment.bytes": 30_000})
    with cluster.wire() as wire:
        for _ in range(8):
            wire.produce("t", batch)
        flip(cluster, 1, 0, len(batch) + 7)
        assert wire.fetch("t", 3).error_code == ErrorCode.KAFKA_STORAGE_ERROR


def test_damage_that_shortens_the_only_copy_at_start_is_in_the_ledger(start_cluster):
    cluster = start_cluster(brokers=1)
    cluster.create_topic("t")
    with cluster.wire() as wire:
        wire.produce("t", batch_of(VALUES[0]))
    cluster.kill(1)
    flip(cluster, 1, 0, 300)
    cluster.start()
    cluster.wait_for_leader("t")
    assert [each.topic for each in cluster.losses()] == ["t"]


def test_damage_before_a_fork_does_not_keep_a_replica_from_returning(start_cluster):
    cluster = start_cluster(brokers=2, config={"min.insync.replicas": 1})
    cluster.create_topic("t", assignments=[[1, 2]], config={"unclean.leader.election.enable": True})

    def write(broker, values):
        cluster.wait_for_leader("t", broker=broker)
        with cluster.wire(broker) as wire:
            assert not any(wire.produce("t", batch_of(each)).error_code for each in values)

    write(1, VALUES[:3])
    cluster.stop(2)
    write(1, VALUES[3:6])
    cluster.stop(1)
    cluster.start(2)
    write(2, VALUES[6:9])
    flip(cluster, 1, 0, 7)
    cluster.start(1)
    cluster.wait_for_identical_replicas("t")
    assert cluster.losses()


def test_one_of_two_directories_fails_alone(start_cluster, tmp_path):
    cluster = start_cluster(brokers=2)
    settings = {
        "broker.id": 3,
        "listeners": "PLAINTEXT://127.0.0.1:0",
        "log.dirs": f"{tmp_path}/a,{tmp_path}/b",
        "metadata.store": cluster.data_directory(1).with_name("metadata.db"),
    }
    third = ("broker", *(f"--override={key}={value}" for key, value in settings.items()))
    with commands.running(tmp_path / "log", *third) as running:
        running.wait_for("serving on")
        cluster.create_topic("t", assignments=[[3, 1, 2]] * 2, config={"segment.bytes": 1024})
        with Load(cluster, "t") as load:
            (doomed,) = (int(path.name[-1]) for path in tmp_path.glob("a/t-*"))
            (tmp_path / "a").rename(tmp_path / "unplugged")
            running.wait_for("/a is out of use")
            cluster.wait_for_leader("t", doomed, other_than=3)
            load.wait_for_progress()
            assert cluster.partition("t", 1 - doomed).leader == 3
        assert not load.report.anomalies
    with commands.running(tmp_path / "log", *third):
        wait_until(
            lambda: [len(each.isr) for each in cluster.partitions("t")] == [3, 3], "the ISRs"
        )


def compact_without_room(cluster):
    cluster.create_topic("keys", assignments=[[1]], config={"segment.bytes": 10 << 20})
    with cluster.wire(1) as wire:
        for key in range(50):
            wire.produce("keys", build_batch([BatchRecord(0, 1000, b"%d" % key, bytes(500_000))]))
    cluster.alter_topic("keys", {"cleanup.policy": "compact"})
    wait_until(lambda: "cannot be compacted until" in cluster.logs(1), "a warning")
    assert "is out of use" not in cluster.logs(1)
    cluster.target.run(lambda admin: delete_topic(admin, "keys"))


if __name__ == "__main__":
    with Cluster(config={"log.cleaner.backoff.ms": 100}) as cluster:
        cluster.wipe(1)
        (disk := cluster.data_directory(1)).mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "small", disk], check=True)
        try:
            cluster.start(1)
            compact_without_room(cluster)
            wait_until(lambda: shutil.disk_usage(disk).used < 1 << 20, "the deletion")
            fill_and_free(cluster, disk)
        finally:
            print(cluster.timeline())
            subprocess.run(["umount", "--lazy", disk], check=True)
