"""Disks that fill up, rot and fail."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

from tests.support import commands
from tests.support.cluster import Cluster
from tests.support.load import Load
from tests.support.programs import CHECKOUT, require, wait_until
from tests.support.wire import batch_of

WITH_OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")
VALUES = [b"%04d" % number * 100 for number in range(40)]


def test_a_really_full_file_system():
    works = shutil.which("unshare") and not subprocess.run([*WITH_OWN_MOUNTS, "true"]).returncode
    require("A mount namespace", works, "use Linux, and allow user namespaces")
    subprocess.run(
        [*WITH_OWN_MOUNTS, sys.executable, "-m", "tests.cluster.test_disks"],
        cwd=CHECKOUT,
        check=True,
    )


def fill_and_free(cluster, disk):
    cluster.create_topic("t", assignments=[[1, 2, 3]], config={"segment.bytes": 100_000})
    with Load(cluster, "t") as load:
        with suppress(OSError), (disk / ".ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))
        cluster.wait_for_leader("t", 0, other_than=1)
        cluster.wait_for_isr("t", brokers=[2, 3])
        load.wait_for_progress()
        assert "No space left on device" in cluster.logs(1)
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
    sound = cluster.segments(1, "t")
    # Offset, length, epoch, checksum and value; on the leader and on followers.
    for number, position in enumerate((7, 11, 15, 18, 300, 1500)):
        flip(cluster, number % 3 + 1, number, position)
    wait_until(lambda: all(cluster.segments(id, "t") == sound for id in cluster.brokers), "repairs")
    with cluster.wire(1) as wire:
        assert wire.values("t") == VALUES


def test_damage_is_neither_served_nor_copied(start_cluster):
    cluster = filled(start_cluster, **{"floodmark.scrub.bytes.per.second": 0})
    sound = cluster.segments(1, "t")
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
    assert cluster.segments(3, "t") == sound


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


if __name__ == "__main__":
    with Cluster() as cluster:
        cluster.wipe(1)
        (disk := cluster.data_directory(1)).mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "small", disk], check=True)
        try:
            cluster.start(1)
            fill_and_free(cluster, disk)
        finally:
            print(cluster.timeline())
            subprocess.run(["umount", "--lazy", disk], check=True)
