"""Floodmark and Apache Kafka in turn: three brokers each, the same client and the same settings."""

import argparse
import compileall
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
from confluent_kafka import Producer, libversion

from floodmark.admin.offsets import LATEST, list_offsets
from floodmark.admin.topics import delete_topic
from floodmark.cli.output import note, print_table
from floodmark.protocol.scan import NATIVE
from tests.support import apache_kafka
from tests.support.cluster import Cluster
from tests.support.commands import running
from tests.support.programs import CHECKOUT, free_ports

RECORD_BYTES = 1024
PARTITIONS = 3
CLIENT = {
    "acks": "all",
    "enable.idempotence": True,
    "linger.ms": 5,
    "log_level": 3,
    "queue.buffering.max.kbytes": 65536,
    "delivery.report.only.error": True,
}
# What kafka-server-start.sh passes.
KAFKA_JVM = (
    *("-Xms1g", "-Xmx1g", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
    "-XX:MaxInlineLevel=15",
)
# Floodmark frees a deleted topic's page cache at once, so let Kafka do so too.
KAFKA_SETTINGS = {"log.segment.delete.delay.ms": 0, "log.initial.task.delay.ms": 0}

MEASURES = {
    "throughput": ("Produce, MB/s", "{:.0f}"),
    "cpu": ("Brokers' CPU, s per GB", "{:.2f}"),
    "memory": ("Idle broker, MB resident", "{:.0f}"),
    "start": ("Three brokers ready, s", "{:.2f}"),
    "failover": ("kill -9 to new leader, s", "{:.3f}"),
}


def brokers_of(cluster):
    return [psutil.Process(cluster.pid(id)) for id in cluster.brokers]


def cpu_seconds(cluster):
    return sum(sum(process.cpu_times()[:2]) for process in brokers_of(cluster))


def produce_round(cluster, topic, records):
    cluster.create_topic(topic, partitions=PARTITIONS, replication_factor=3)
    failures = []
    report = {"on_delivery": lambda error, _: failures.append(error)}
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, **CLIENT, **report})
    value = os.urandom(RECORD_BYTES)
    for partition in range(PARTITIONS):  # Connections and the producer id are not measured.
        producer.produce(topic, value, partition=partition)
    producer.flush()

    began, cpu_before = time.perf_counter(), cpu_seconds(cluster)
    for number in range(records):
        while True:
            try:
                producer.produce(topic, value, None, number % PARTITIONS)
                break
            except BufferError:
                producer.poll(0.002)
    producer.flush()
    elapsed, cpu = time.perf_counter() - began, cpu_seconds(cluster) - cpu_before

    async def count_and_delete(admin):
        ends = await list_offsets(admin, await admin.metadata([topic]), LATEST)
        await delete_topic(admin, topic)
        return sum(ends.values())

    stored = cluster.target.run(count_and_delete)
    assert not failures and stored == records + PARTITIONS, (failures[:1], stored)
    size = records * RECORD_BYTES
    return size / 1e6 / elapsed, cpu / (size / 1e9)


def failover_round(cluster, topic):
    cluster.create_topic(topic, assignments=[[1, 2, 3]])
    cluster.wait_for_isr(topic)
    cluster.wait_for_leader(topic, broker=1)
    began = time.perf_counter()
    cluster.kill(1)
    while cluster.listed(topic, via=2)[0].leader_id not in (2, 3):
        time.sleep(0.002)
    elapsed = time.perf_counter() - began
    cluster.start(1)
    cluster.wait_for_isr(topic)
    return elapsed


def floodmark_start(folder):
    """From the start of `floodmark up` to its word that the cluster is ready."""
    folder.mkdir()
    began = time.perf_counter()
    with running(folder / "up.log", "up", "--port", free_ports(3)[0], cwd=folder) as up:
        up.wait_for("is ready")
        return time.perf_counter() - began


def harness_start():
    """In a new interpreter, from before the import."""
    script = (
        "import time; began = time.perf_counter()\n"
        "from floodmark.testing import Cluster\n"
        "with Cluster(): print(time.perf_counter() - began)"
    )
    return float(subprocess.check_output([sys.executable, "-c", script]))


@contextmanager
def floodmark(folder, samples, rounds):
    # As pip does on installing. PYTHONDONTWRITEBYTECODE would have every start compile it all.
    compileall.compile_dir(CHECKOUT / "src", quiet=1)
    samples["start"] = [floodmark_start(folder / f"start-{n}") for n in range(rounds)]
    samples["harness"] = [harness_start() for _ in range(rounds)]
    with Cluster() as cluster:
        yield cluster


@contextmanager
def kafka(folder, samples, rounds):
    with apache_kafka.KafkaCluster(folder, jvm=KAFKA_JVM, settings=KAFKA_SETTINGS) as cluster:
        samples["start"] = [time.time() - min(p.create_time() for p in brokers_of(cluster))]
        yield cluster


def measure(system, options):
    samples = {}
    with (
        tempfile.TemporaryDirectory(dir=options.dir) as folder,
        system(Path(folder), samples, options.rounds) as cluster,
    ):
        produce = partial(produce_round, cluster)
        produce("first", 100)
        samples["memory"] = [process.memory_info().rss / 1e6 for process in brokers_of(cluster)]
        results = []
        for number in range(options.warm_up + options.rounds):
            results.append(produce(f"round-{number}", options.records))
            note(f"{system.__name__}: round {number + 1}, {results[-1][0]:.0f} MB/s")
            time.sleep(1)  # Lets the deletion end outside the measurement.
        samples["throughput"], samples["cpu"] = zip(*results[options.warm_up :], strict=True)
        samples["failover"] = [failover_round(cluster, f"failover-{n}") for n in range(3)]
    return samples


def summary(values, style):
    median, low, high = (style.format(f(values)) for f in (statistics.median, min, max))
    return median if len(values) == 1 else f"{median} ({low}-{high})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=300_000, help="in each round")
    parser.add_argument("--warm-up", type=int, default=8, help="rounds that do not count")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--dir", help="where the brokers keep their data")
    options = parser.parse_args()
    apache_kafka.libs()
    ours, theirs = measure(floodmark, options), measure(kafka, options)
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, "
        f"{'with' if NATIVE else 'without'} the C extension, librdkafka {libversion()[0]}. "
        f"Factor 3, acks=all, {RECORD_BYTES}-byte records. Median (least-most)."
    )
    print_table(
        ["", "FLOODMARK", f"KAFKA {apache_kafka.VERSION}", "RATIO"],
        [
            [
                title,
                summary(ours[key], style),
                summary(theirs[key], style),
                f"{statistics.median(ours[key]) / statistics.median(theirs[key]):.3f}",
            ]
            for key, (title, style) in MEASURES.items()
        ],
    )
    print(f"floodmark.testing.Cluster ready, s: {summary(ours['harness'], '{:.2f}')}")


if __name__ == "__main__":
    main()
