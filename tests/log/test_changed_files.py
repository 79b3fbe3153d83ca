"""Files that an operator removes, damages or adds by hand cost no valid record."""

import re
import shutil
from contextlib import suppress

import pytest

from floodmark.admin.topics import delete_topic
from floodmark.protocol.generated import DELETE_RECORDS
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support import commands, requests
from tests.support.programs import wait_until
from tests.support.wire import batch_of

VALUES = [b"%04d" % number * 40 for number in range(100)]
GARBAGE = b'{"\xff\xfe not what was written'


def fill(cluster, topic, replicas=(1,)):
    """Write 100 records in 10 segments."""
    size = 10 * len(batch_of(VALUES[0]))
    cluster.create_topic(topic, assignments=[list(replicas)], config={"segment.bytes": size})
    with cluster.wire(replicas[0]) as wire:
        replies = [wire.produce(topic, batch_of(value)) for value in VALUES]
    assert not any(each.error_code for each in replies)
    for broker in replicas:
        path = partition_dir(cluster, topic, broker)
        wait_until(lambda path=path: any(int(p.stem) > 90 for p in path.glob("*.checkpoint")), "it")
        assert len(list(path.glob("*.log"))) == 10


def partition_dir(cluster, topic, broker=1):
    return cluster.data_directory(broker) / f"{topic}-0"


def segment(cluster, topic, base, broker=1):
    return partition_dir(cluster, topic, broker) / f"{base:020}.log"


def remove(cluster, topic, pattern, broker=1):
    paths = list(partition_dir(cluster, topic, broker).glob(pattern))
    assert paths
    for path in paths:
        path.unlink()


def damage(path, how):
    path.unlink(missing_ok=True)
    if how == "directory":
        (path / "inside").mkdir(parents=True)
    elif how != "missing":
        path.write_bytes(GARBAGE if how == "garbage" else b"")


def values(cluster, topic):
    return [record.value for record in cluster.records(topic)]


def next_offset(cluster, topic):
    with cluster.wire(cluster.wait_for_leader(topic)) as wire:
        return wire.produce(topic, batch_of(b"next")).base_offset


def delete_before(cluster, topic, offset):
    with cluster.wire(cluster.wait_for_leader(topic)) as wire:
        reply = wire.ask(DELETE_RECORDS, requests.delete_records([topic], offset))
    assert reply.topics[0].partitions[0].low_watermark == offset


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_removing_the_oldest_segments_everywhere_keeps_the_rest(start_cluster, end):
    cluster = start_cluster()
    cases = {
        "segment": (10, ["*00.log"]),
        "with-its-files": (10, ["*00.*"]),
        "three": (30, ["*0[012]0.*"]),
        "and-all-hints": (10, ["*00.log", "*index", "*.checkpoint"]),
        "emptied": (10, []),
    }
    for topic in cases:
        fill(cluster, topic, (1, 2, 3))
    getattr(cluster, end)(1, 2, 3)
    for broker in cluster.brokers:
        segment(cluster, "emptied", 0, broker).write_bytes(b"")
        for topic, (_, patterns) in cases.items():
            for pattern in patterns:
                remove(cluster, topic, pattern, broker)
    cluster.start()
    for topic, (start, _) in cases.items():
        cluster.wait_for_isr(topic, size=3)
        assert next_offset(cluster, topic) == 100, topic
        assert values(cluster, topic) == [*VALUES[start:], b"next"], topic


def test_segments_removed_on_some_brokers_are_copied_back(start_cluster):
    cluster = start_cluster()
    cases = {
        f"{place}-on-{len(brokers)}-{brokers[0]}": (base, brokers)
        for place, base in (("oldest", 0), ("middle", 40))
        for brokers in ((1,), (3,), (1, 2))
    }
    for topic in cases:
        fill(cluster, topic, (1, 2, 3))
    whole = {topic: cluster.segments(1, topic) for topic in cases}
    for broker in (3, 2, 1):  # Broker 1 is the last to stop and the first to start, so it leads.
        cluster.stop(broker)
    for topic, (base, brokers) in cases.items():
        for broker in brokers:
            segment(cluster, topic, base, broker).unlink()
    for broker in (1, 2, 3):
        cluster.start(broker)
    for topic in cases:
        cluster.wait_for_identical_replicas(topic)
        assert cluster.segments(1, topic) == whole[topic], topic


def test_the_only_copy_keeps_what_surrounds_a_removed_segment(start_cluster):
    cluster = start_cluster(brokers=1)
    for topic in ("middle", "unhinted", "back", "running"):
        fill(cluster, topic)
    cluster.stop(1)
    remove(cluster, "middle", "*0[45]0.*")
    for pattern in ("*0[45]0.log", "*index", "*.checkpoint"):
        remove(cluster, "unhinted", pattern)
    oldest = segment(cluster, "back", 0)
    content = oldest.read_bytes()
    oldest.unlink()
    cluster.start()
    for topic in ("middle", "unhinted"):
        wait_until(lambda topic=topic: topic in [each.topic for each in cluster.losses()], "a loss")
        assert next_offset(cluster, topic) == 100
        assert values(cluster, topic) == [*VALUES[:40], *VALUES[60:], b"next"]
    assert len(cluster.losses()) == 2
    assert values(cluster, "back") == VALUES[10:]

    cluster.stop(1)
    oldest.write_bytes(content)
    cluster.start()
    cluster.wait_for_leader("back")
    assert values(cluster, "back") == VALUES

    cluster.wait_for_leader("running")
    segment(cluster, "running", 0).unlink()
    with cluster.wire() as wire:
        assert wire.fetch("running", 0).error_code
        wait_until(lambda: wire.offset("running", -2).offset == 10, "the new start")
    assert values(cluster, "running") == VALUES[10:]


def test_a_gap_that_hides_the_end_of_a_transaction_waits_for_an_operator(start_cluster):
    from confluent_kafka import Producer

    cluster = start_cluster(brokers=1)
    cluster.create_topic("t", config={"segment.bytes": 1024})
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, "transactional.id": "id"})
    producer.init_transactions()
    for finish in (producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        producer.produce("t", finish.__name__.encode() * 100)
        producer.flush()
        finish()
    del producer
    wait_until(segment(cluster, "t", 3).exists, "the second marker")
    cluster.stop(1)
    marker = segment(cluster, "t", 1)
    content = marker.read_bytes()
    marker.unlink()
    cluster.start()
    cluster.wait_for_offline("t")
    assert f"{marker.name} is missing" in described(cluster, "t")
    marker.write_bytes(content)
    cluster.wait_for_leader("t")
    assert values(cluster, "t") == [b"commit_transaction" * 100]


def described(cluster, topic):
    output = commands.succeed("topic", "describe", topic, "-b", cluster.bootstrap_servers)
    return " ".join(output.decode().split())


@pytest.mark.parametrize("how", ["garbage", "empty", "missing", "directory"])
def test_no_file_beside_the_segments_costs_a_record(start_cluster, how):
    cluster = start_cluster(brokers=1)
    cases = {
        "start-state": ["origin.json"],
        "id": ["partition.metadata"],
        "checkpoints": ["*.checkpoint"],
        "indexes": ["*index"],
        "all": ["origin.json", "partition.metadata", "*.checkpoint", "*index"],
    }
    for topic in cases:
        fill(cluster, topic)
        delete_before(cluster, topic, 25)
    cluster.stop(1)
    for topic, patterns in cases.items():
        for pattern in patterns:
            for path in list(partition_dir(cluster, topic).glob(pattern)):
                damage(path, how)
        damage(partition_dir(cluster, topic) / "origin.json.tmp", how)
    for name in ("floodmark.json", "clean-stop.json", "last-known", ".lock", "trash"):
        shutil.rmtree(cluster.data_directory(1) / name, ignore_errors=True)
        damage(cluster.data_directory(1) / name, how)
    cluster.start()
    for topic in cases:
        assert next_offset(cluster, topic) == 100, topic
        assert values(cluster, topic) == [*VALUES[25:], b"next"], topic
        delete_before(cluster, topic, 35)
    cluster.restart(1)
    for topic in cases:
        cluster.wait_for_leader(topic)
        assert values(cluster, topic) == [*VALUES[35:], b"next"], topic
    assert "after a clean stop" in cluster.logs(1)


def test_a_start_state_that_is_wrong_but_well_formed_is_not_believed(start_cluster):
    cluster = start_cluster(brokers=1)
    for topic, start in (("edited", 25), ("copied", 25), ("other", 70)):
        fill(cluster, topic)
        delete_before(cluster, topic, start)
    cluster.stop(1)
    edited = partition_dir(cluster, "edited") / "origin.json"
    edited.write_text(edited.read_text().replace(":20,", ":60,").replace(":25,", ":65,"))
    shutil.copy(partition_dir(cluster, "other") / "origin.json", partition_dir(cluster, "copied"))
    cluster.start()
    for topic in ("edited", "copied"):
        cluster.wait_for_leader(topic)
        assert values(cluster, topic) == VALUES[25:]


def test_a_follower_learns_of_a_purged_tombstone_though_the_start_state_is_lost(start_cluster):
    settings = {"min.insync.replicas": 1, "log.cleaner.backoff.ms": 50}
    cluster = start_cluster(brokers=2, config=settings)
    config = {"cleanup.policy": "compact", "segment.bytes": 1024, "delete.retention.ms": 0}
    config["min.cleanable.dirty.ratio"] = 0
    cluster.create_topic("t", assignments=[[1, 2]], config=config)

    def write(key, value):
        with cluster.wire(1) as wire:
            assert not wire.produce("t", build_batch([BatchRecord(0, 1000, key, value)])).error_code

    def holds_deleted_key(broker):
        paths = partition_dir(cluster, "t", broker).glob("*.log")
        with suppress(FileNotFoundError):  # Compaction may be replacing a segment.
            return any(b"deleted-key" in path.read_bytes() for path in paths)
        return True

    write(b"deleted-key", b"value")
    cluster.stop(2)
    write(b"deleted-key", None)
    for key in (b"a", b"b"):
        write(key, bytes(900))
    wait_until(lambda: not holds_deleted_key(1), "the tombstone to be purged")
    cluster.stop(1)
    for pattern in ("origin.json", "*.checkpoint"):
        remove(cluster, "t", pattern)
    cluster.start()
    cluster.wait_for_isr("t", size=2)
    assert not holds_deleted_key(2)


def test_a_log_of_unknown_topic_waits_for_an_operator_or_a_leader(start_cluster):
    cluster = start_cluster(brokers=2, config={"min.insync.replicas": 1})
    fill(cluster, "alone")
    fill(cluster, "shared", (2, 1))
    fill(cluster, "intact")
    cluster.create_topic("deleted")
    cluster.target.run(lambda admin: delete_topic(admin, "deleted"))
    cluster.kill(1)
    for topic in ("alone", "shared"):
        damage(partition_dir(cluster, topic) / "partition.metadata", "garbage")
    damage(cluster.data_directory(1) / "last-known/high-watermarks", "missing")
    cluster.start(1)
    cluster.wait_for_leader("intact")
    assert values(cluster, "intact") == VALUES
    cluster.wait_for_identical_replicas("shared")
    assert len(list(cluster.data_directory(1).glob("stray/*/shared-0/*.log"))) == 10

    cluster.wait_for_offline("alone")
    (fix,) = re.findall(r"write '(.*?)' into that file", described(cluster, "alone"))
    (partition_dir(cluster, "alone") / "partition.metadata").write_text(fix + "\n")
    cluster.wait_for_leader("alone")
    assert values(cluster, "alone") == VALUES


def test_foreign_files_and_directories_are_left_alone(start_cluster):
    cluster = start_cluster(brokers=1)
    fill(cluster, "t")
    cluster.stop(1)
    root = cluster.data_directory(1)
    (root / "stray").rmdir()
    names = ["notes-2026", "photos-2025/cat.jpg", "cut/notes", "cut/0/x/y", "t-0/notes.log"]
    names += ["t-0/backup/x", f"t-0/{'٣' * 20}.log"]
    in_the_way = ["later-0", "stray", f"t-0/{100:020}.log/x"]
    for name in names + in_the_way:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("mine")
    cluster.start()
    fill(cluster, "later")
    assert next_offset(cluster, "t") == 100
    assert values(cluster, "t") == [*VALUES, b"next"]
    assert all((root / name).read_text() == "mine" for name in names)
    kept = [path for path in root.rglob("*") if path.is_file() and path.read_bytes() == b"mine"]
    assert len(kept) == len(names + in_the_way)
    assert not cluster.losses()


def test_a_directory_without_any_identity_is_refused_with_a_fix_that_works(start_cluster):
    cluster = start_cluster(brokers=1)
    fill(cluster, "t")
    cluster.stop(1)
    for path in cluster.data_directory(1).glob("floodmark.json*"):
        path.unlink()
    with pytest.raises(Exception, match="into that file") as refusal:
        cluster.start()
    fix = re.search(r"write (\{.*\}) into", str(refusal.value))[1]
    (cluster.data_directory(1) / "floodmark.json").write_text(fix)
    cluster.start()
    cluster.wait_for_leader("t")
    assert values(cluster, "t") == VALUES
