"""Measure Apache Kafka and Floodmark in turn: three brokers each, the same clients and settings."""

import argparse
import compileall
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import cycle, takewhile
from pathlib import Path

from confluent_kafka import libversion

from bench import loads
from bench.systems import brokers_of, floodmark, kafka, resident_mb, summary
from floodmark.cli.output import note, print_table
from floodmark.config.topic import FLUSH_ON_ONE_MACHINE
from floodmark.protocol import generated as api
from floodmark.protocol.scan import NATIVE
from tests.support import apache_kafka
from tests.support.cluster import Cluster
from tests.support.commands import running
from tests.support.programs import CHECKOUT, free_ports, wait_until
from tests.support.wire import WireClient, batch_of

FIRST = "produce 1 KiB"
LOADS = {
    FIRST: partial(loads.produce, size=1024),
    "produce 100 B": partial(loads.produce, size=100),
    "produce lz4": partial(loads.produce, size=1024, settings={"compression.type": "lz4"}),
    "consume": partial(loads.consume, size=1024),
    "one-record requests": partial(loads.produce, size=100, settings=loads.ONE_AT_A_TIME),
    "flush.messages=1": partial(loads.produce_flushed, size=100),
}
# Each of these loads starts a JVM, so they get fewer rounds. The brokers are warm by then.
JAVA_LOADS = {
    "Java produce 1 KiB": partial(loads.java_produce, size=1024, records=400_000),
    "Java produce 100 B": partial(loads.java_produce, size=100, records=2_000_000),
    "Java consume": partial(loads.java_consume, size=1024),
}
SHOWN = {"one-record requests": ["records/s"], "flush.messages=1": ["records/s"]}
SHOWN[FIRST] = ["MB/s", "CPU s/GB", "MB resident"]


def first_write(port, topic):
    with WireClient(port) as wire:
        wait_until(lambda: not wire.produce(topic, batch_of(b"x")).error_code, "a write")


def floodmark_start():
    with tempfile.TemporaryDirectory() as folder:
        began, port = time.perf_counter(), free_ports(3)[0]
        with running(Path(folder, "log"), "up", "--port", port, cwd=folder) as up:
            up.wait_for("is ready")
            with WireClient(port) as wire:
                shapes = api.CreateTopicsRequest
                placed = [shapes.CreatableReplicaAssignment(0, [1, 2, 3])]
                wire.ask(api.CREATE_TOPICS, shapes([shapes.CreatableTopic("t", -1, -1, placed)]))
            first_write(port, "t")
            return {"s": time.perf_counter() - began}


def kafka_start(cluster):
    first_write(cluster.port(1), cluster.create_topic("t", assignments=[[1, 2, 3]]))
    return {"s": time.time() - min(each.create_time() for each in brokers_of(cluster))}


def harness_start():
    """Time the start of a test cluster in a new interpreter, from before the import."""
    script = (
        "import time; began = time.perf_counter()\n"
        "from floodmark.testing import Cluster\n"
        "with Cluster(): print(time.perf_counter() - began)"
    )
    return float(subprocess.check_output([sys.executable, "-c", script]))


def on_one_machine():
    """Measure the default fsync of `floodmark up`. Other loads run without fsync, as Kafka does."""
    with Cluster(config={FLUSH_ON_ONE_MACHINE: True}) as cluster:
        LOADS[FIRST](cluster)
        return LOADS[FIRST](cluster)["MB/s"]


def failover(cluster):
    topic = cluster.create_topic(f"failover-{time.time_ns()}", assignments=[[1, 2, 3]])
    cluster.wait_for_isr(topic)
    cluster.wait_for_leader(topic, broker=1)
    began = time.perf_counter()
    cluster.kill(1)
    while cluster.listed(topic, via=2)[0].leader_id not in (2, 3):
        time.sleep(0.002)
    elapsed = time.perf_counter() - began
    cluster.start(1)
    cluster.wait_for_isr(topic)
    return {"s": elapsed}


class Samples(defaultdict):
    """This mapping holds a list of samples for each (measure, unit)."""

    def __init__(self, system, options):
        super().__init__(list)
        self._system, self._options = system, options

    def wants(self, title):
        return re.search(self._options.only, title)

    def take(self, title, load, *, warm_up=0, rounds=None):
        for number in range(-warm_up, rounds or self._options.rounds) if self.wants(title) else ():
            figures = load()
            note(f"{self._system.__name__}, {title}: {next(iter(figures.values())):.3g}")
            for unit in SHOWN.get(title, list(figures)[:1] + ["CPU s/GB"] * ("MB/s" in figures)):
                if number >= 0:
                    self[title, unit].append(figures[unit])


def warm(cluster, some, seconds):
    until = time.monotonic() + seconds
    for load in takewhile(lambda _: time.monotonic() < until, cycle(some)):
        note(f"warming up: {load(cluster)['records/s']:.0f} records/s")


def measure(system, options, kafkas=None):
    samples, few = Samples(system, options), min(options.rounds, 3)
    with tempfile.TemporaryDirectory() as folder, system(Path(folder)) as cluster:
        if system is kafka:
            samples.take("start to first write", partial(kafka_start, cluster), rounds=1)
        else:
            samples.take("start to first write", floodmark_start)
        samples.take("idle broker", lambda: {"MB resident": resident_mb(cluster)}, rounds=1)
        if system is kafka:
            warm(cluster, LOADS.values(), options.warm_up)
        for title, load in LOADS.items():
            samples.take(title, partial(load, cluster), warm_up=1)
        if peak := (kafkas or samples).get((FIRST, "MB/s")):
            rate = statistics.median(peak) * 1e6 / 1024 / 2
            samples.take("end to end", partial(loads.latency, cluster, 1024, rate), warm_up=1)
        for title, load in JAVA_LOADS.items():
            samples.take(title, partial(load, cluster), rounds=few)
        samples.take("kill -9 to new leader", partial(failover, cluster), rounds=few)
    if samples.wants(title := "produce over TLS"):
        with tempfile.TemporaryDirectory() as folder, system(Path(folder), tls=True) as cluster:
            if system is kafka:
                warm(cluster, [LOADS[FIRST]], options.warm_up / 2)
            samples.take(title, partial(LOADS[FIRST], cluster), warm_up=1)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--warm-up", type=int, default=600, help="seconds of load for the JVM")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="the measures that match this pattern")
    options = parser.parse_args()
    apache_kafka.libs()
    # Compile as pip does, or PYTHONDONTWRITEBYTECODE would make every start compile the source.
    compileall.compile_dir(CHECKOUT / "src", quiet=1)
    theirs = measure(kafka, options)
    ours = measure(floodmark, options, theirs)
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, "
        f"{'with' if NATIVE else 'without'} the C extension, librdkafka {libversion()[0]}. "
        "Factor 3, acks=all. Median (least-most)."
    )
    rows = []
    for key, mine in ours.items():
        median = statistics.median(mine)
        style = "{:.0f}" if median > 30 else "{:.1f}" if median > 3 else "{:.3f}"
        ratio = f"{median / statistics.median(theirs[key]):.3f}"
        rows.append([", ".join(key), summary(mine, style), summary(theirs[key], style), ratio])
    print_table(["", "FLOODMARK", f"KAFKA {apache_kafka.VERSION}", "RATIO"], rows)
    for title, once, style in (
        ("A plain copy to three files, MB/s", loads.plain_copy, "{:.0f}"),
        ("floodmark.testing.Cluster ready, s", harness_start, "{:.2f}"),
        ("Produce 1 KiB with the fsync of one machine, MB/s", on_one_machine, "{:.0f}"),
    ):
        print(f"{title}: {summary([once() for _ in range(options.rounds)], style)}")


if __name__ == "__main__":
    main()
