"""Time a first subscriber, and measure how the costs of groups, members and compaction grow."""

import argparse
import random
import resource
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
from confluent_kafka import Consumer

from floodmark.cli.output import print_table
from floodmark.log.compaction import BUFFER_BYTES_PER_KEY
from floodmark.protocol import generated as api
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support import requests as make
from tests.support.cluster import Cluster
from tests.support.commands import running, succeed
from tests.support.programs import free_ports, wait_until
from tests.support.wire import BY_NAME, produce_request

PIPELINE = 200
DEFAULT_MAP_KEYS = 2**27 // BUFFER_BYTES_PER_KEY
# Each gives the keys, the writes of each key, the records in a batch, and the keys in a full map.
COMPACTIONS = [
    (100_000, 2, 1000, DEFAULT_MAP_KEYS),
    (1_000_000, 2, 1000, DEFAULT_MAP_KEYS),
    (1_000_000, 2, 1000, 250_000),
    (1_000_000, 2, 1000, 62_500),
    (100_000, 2, 1, DEFAULT_MAP_KEYS),
    (2000, 100, 1, DEFAULT_MAP_KEYS),
]


def first_record_s(folder):
    """Time the cluster's first consumer, whose start includes creating `__consumer_offsets`."""
    server = f"127.0.0.1:{(port := free_ports(3)[0])}"
    with running(folder / "up.log", "up", "--port", port, cwd=folder) as up:
        up.wait_for("is ready")
        succeed("produce", "t", "-b", server, stdin=b"first\n")
        began = time.perf_counter()
        settings = {"group.id": "g", "auto.offset.reset": "earliest"}
        consumer = Consumer({"bootstrap.servers": server, **settings})
        consumer.subscribe(["t"])
        assert consumer.poll(30).value() == b"first"
        elapsed = time.perf_counter() - began
        consumer.close()
    return elapsed


def prepare_groups(cluster, wire):
    topic = cluster.create_topic("t"), b""
    wire.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest(coordinator_keys=["g"]))
    wire.ask(api.DESCRIBE_LOG_DIRS, api.DescribeLogDirsRequest())  # This waits for the new logs.
    return topic


def groups(cluster, wire, count):
    """Each of `count` groups commits an offset."""
    topic = prepare_groups(cluster, wire)
    yield
    for start in range(0, count, PIPELINE):
        requests = (make.commit(f"group-{n}", topic, 1) for n in range(start, start + PIPELINE))
        for reply in [wire.send(api.OFFSET_COMMIT, request, 9) for request in requests]:
            assert reply().topics[0].partitions[0].error_code == 0
    assert len(wire.ask(api.LIST_GROUPS, api.ListGroupsRequest()).groups) == count
    yield


def members(cluster, wire, count):
    """`count` members join one group and get their assignments, each on its own connection."""
    prepare_groups(cluster, wire)
    yield
    with ExitStack() as stack:
        wires = [stack.enter_context(cluster.wire()) for _ in range(count)]
        ids = [each.ask(api.JOIN_GROUP, make.join("g")).member_id for each in wires]
        pairs = list(zip(wires, ids, strict=True))
        joins = [each.send(api.JOIN_GROUP, make.join("g", id)) for each, id in pairs]
        replies = [join() for join in joins]
        syncs = [
            each.send(api.SYNC_GROUP, make.sync("g", 1, id, {m.member_id: b"x" for m in r.members}))
            for (each, id), r in zip(pairs, replies, strict=True)
        ]
        assert all(sync().assignment == b"x" for sync in syncs)
        yield


def compaction(cluster, wire, count, *, per_batch, writes):
    """Each of `count` keys is written `writes` times, and then the log is compacted."""
    cluster.create_topic("t", config={"cleanup.policy": "compact"})
    batches = [
        build_batch(
            [BatchRecord(0, 0, b"key-%d" % n, bytes(20)) for n in range(at, at + per_batch)]
        )
        for at in range(0, count, per_batch)
    ] * writes
    if per_batch == 1:  # Commits come in no order, so what is kept lies between what is removed.
        random.Random(0).shuffle(batches)
    for start in range(0, len(batches), PIPELINE):
        requests = (produce_request("t", batch) for batch in batches[start : start + PIPELINE])
        for reply in [wire.send(api.PRODUCE, request, BY_NAME) for request in requests]:
            assert reply().responses[0].partition_responses[0].error_code == 0
    yield
    cluster.alter_topic("t", {"max.compaction.lag.ms": "1"})
    done = f"compacted below offset {writes * count},"
    wait_until(lambda: done in cluster.logs(1), "compaction", 600)
    yield


def cost(job, count, map_keys=DEFAULT_MAP_KEYS):
    """Return the broker's CPU time for the job, and the growth of its peak memory."""
    settings = {
        "log.cleaner.backoff.ms": 200,
        "log.cleaner.dedupe.buffer.size": map_keys * BUFFER_BYTES_PER_KEY,
    }
    with Cluster(brokers=1, config=settings) as cluster, cluster.wire() as wire:
        process, steps = psutil.Process(cluster.pid(1)), job(cluster, wire, count)
        next(steps)
        cpu_before, memory_before = sum(process.cpu_times()[:2]), process.memory_info().rss
        next(steps)
        cpu = sum(process.cpu_times()[:2]) - cpu_before
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        steps.close()
    return cpu, (peak - memory_before) / 1e6


def print_compactions():
    rows = []
    for keys, writes, per_batch, map_keys in COMPACTIONS:
        job = partial(compaction, per_batch=per_batch, writes=writes)
        cpu, memory = cost(job, keys, map_keys)
        load = [f"{keys} x {writes}", per_batch, f"{keys / map_keys:.2f}"]
        rows.append([*load, f"{cpu:.2f}", f"{cpu * 1e6 / (keys * writes):.2f}", f"{memory:.1f}"])
    load = ["COMPACTED KEYS x WRITES", "RECORDS IN A BATCH", "FULL MAPS"]
    print_table([*load, "BROKER CPU, S", "MICROSECONDS A RECORD", "ADDED MEMORY, MB"], rows)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as root:
        firsts = [first_record_s(Path(tempfile.mkdtemp(dir=root))) for _ in range(5)]
        median = statistics.median(firsts)
        print(
            f"First subscriber's first record: {median:.2f} s ({min(firsts):.2f}-{max(firsts):.2f})"
        )
        rows = []
        for job, count in ((groups, 5000), (members, 400)):
            (cpu, memory), (more_cpu, more_memory) = (cost(job, n) for n in (count, 10 * count))
            rows.append(
                [
                    f"{count} -> {10 * count} {job.__name__}",
                    f"{cpu:.2f} -> {more_cpu:.2f} ({more_cpu / cpu:.1f}x)",
                    f"{memory:.1f} -> {more_memory:.1f} ({more_memory / memory:.1f}x)",
                ]
            )
    print_table(["", "BROKER CPU, S", "ADDED MEMORY, MB"], rows)
    print_compactions()


if __name__ == "__main__":
    main()
