"""What a data directory keeps, and who may read it."""

import json
import shutil
from functools import partial
from os import umask

from floodmark.protocol.generated import (
    CREATE_TOPICS,
    DELETE_TOPICS,
    CreateTopicsRequest,
    DeleteTopicsRequest,
)
from tests.support.commands import running, succeed
from tests.support.programs import free_ports, wait_until
from tests.support.wire import batch_of


def test_every_topic_deleted_while_a_broker_is_down_is_erased(start_cluster, tmp_path):
    cluster = start_cluster(brokers=2, config={"floodmark.metadata.snapshot.entries": 100})
    names, root = [f"gone{number}" for number in range(1300)], cluster.data_directory(2)
    on_second = [CreateTopicsRequest.CreatableReplicaAssignment(0, [2])]
    topics = [CreateTopicsRequest.CreatableTopic(name, -1, -1, on_second) for name in names]
    with cluster.wire(1) as wire:
        created = wire.ask(CREATE_TOPICS, CreateTopicsRequest(topics, 120_000))
        assert not any(each.error_code for each in created.topics)
        cluster.create_topic("kept", assignments=[[2]])
        with cluster.wire(2) as second:
            write = partial(second.produce, "kept", batch_of(b"value"))
            wait_until(lambda: not write().error_code, "the last of the new logs", 120)
        cluster.stop(2)
        assert len(list(root.glob("gone*"))) == len(names)
        request = DeleteTopicsRequest(topic_names=names, timeout_ms=120_000)
        assert not any(each.error_code for each in wire.ask(DELETE_TOPICS, request, 5).responses)
    shutil.copytree(root / "kept-0", root / "unknown-0")
    (root / "unknown-0" / "partition.metadata").write_text(f"version: 0\ntopic_id: {'A' * 22}")

    cluster.start(2)
    wait_until(lambda: [path.name for path in root.glob("*-0")] == ["kept-0"], "the erasure", 120)
    assert [path.name for path in root.glob("stray/*/*")] == ["unknown-0"]

    def remembered():
        properties = root.with_suffix(".properties")
        succeed("metadata", "backup", properties, tmp_path / "backup.json")
        return len(json.loads((tmp_path / "backup.json").read_text())["deleted_topics"])

    wait_until(lambda: remembered() == 1000, "the cluster to forget the oldest deletions")


def test_new_data_is_private(tmp_path):
    port, data = free_ports(1)[0], tmp_path / "data"
    up = ("up", "--brokers", 1, "--port", port, "--data", data, "--topic", "t:1")
    for is_first_run in (True, False):
        with running(tmp_path / "up.log", *up, preexec_fn=partial(umask, 0)) as cluster:
            cluster.broker_pids()
            succeed("produce", "t", "-b", f"127.0.0.1:{port}", stdin=b"secret\n")
        if is_first_run:
            (segment,) = data.glob("broker-1/t-0/*.log")
            segment.write_bytes(segment.read_bytes() + b"a torn write")
    assert list(data.glob("broker-1/cut/*/*.log"))
    created = [data, data / "broker-1", *data.glob("broker-1/**/*")]
    assert [path for path in created if path.stat().st_mode & 0o077] == []
