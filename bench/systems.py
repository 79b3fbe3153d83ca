"""These helpers start three brokers of either kind, and measure their CPU time and memory."""

import statistics
import subprocess
import sys
from pathlib import Path

import psutil

import floodmark
from floodmark.admin.cluster import wait_for_cluster
from floodmark.config.topic import FLUSH_ON_ONE_MACHINE
from floodmark.testing.observer import Observer
from tests.support import apache_kafka
from tests.support.inspection import Inspection
from tests.support.programs import free_ports
from tests.support.secured import Authority, java_settings, write_settings

BROKERS = [1, 2, 3]
SOURCE = Path(floodmark.__file__).parents[1]

# kafka-server-start.sh passes these options.
KAFKA_JVM = (
    *("-Xms1g", "-Xmx1g", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
    "-XX:MaxInlineLevel=15",
)
SHARED_SETTINGS = {"min.insync.replicas": 2, "inter.broker.listener.name": "PLAINTEXT"}
KAFKA_SETTINGS = {
    # Floodmark frees a deleted topic's page cache at once, so let Kafka do so too.
    "log.segment.delete.delay.ms": 0,
    "log.initial.task.delay.ms": 0,
    "group.initial.rebalance.delay.ms": 0,  # This shortens only the set-up of a round.
}


class TlsListener:
    """Each broker has a second listener, so that TLS is measured on the same warm processes."""

    def __init__(self, folder):
        self.authority = Authority(folder)
        self._ports = dict(zip(BROKERS, free_ports(len(BROKERS)), strict=True))
        self.servers = ",".join(f"127.0.0.1:{port}" for port in self._ports.values())
        self.settings = java_settings(self.authority, certificate=self.authority.issue("broker"))
        del self.settings["security.protocol"]

    def of(self, broker):
        return f"SSL://127.0.0.1:{self._ports[broker]}"


class Kafka(apache_kafka.KafkaCluster):
    def __init__(self, folder):
        self.tls = TlsListener(folder)
        settings = SHARED_SETTINGS | KAFKA_SETTINGS | self.tls.settings
        super().__init__(folder, jvm=KAFKA_JVM, settings=settings)
        for id in BROKERS:
            plain = f"PLAINTEXT://{self.address(id)},CONTROLLER://127.0.0.1:{self._voters[id]}"
            self._own_settings[id] = {"listeners": f"{plain},{self.tls.of(id)}"}


class Floodmark(Observer, Inspection):
    """These are three `floodmark broker` processes that run the code in the folder `source`.

    Unlike the brokers of `floodmark.testing`, they have no layer that injects faults.
    """

    def __init__(self, folder, source=SOURCE, *, fsyncs=False):
        self.data, self.source, self.brokers, self.processes = folder, source, BROKERS, {}
        self.tls = TlsListener(folder)
        self._ports = dict(zip(BROKERS, free_ports(len(BROKERS)), strict=True))
        self.bootstrap_servers = ",".join(map(self.address, BROKERS))
        for id in BROKERS:
            own = {
                "broker.id": id,
                "listeners": f"PLAINTEXT://{self.address(id)},{self.tls.of(id)}",
                "log.dirs": folder / f"node-{id}",
                "metadata.store": folder / "metadata.db",
                FLUSH_ON_ONE_MACHINE: str(fsyncs).lower(),
            }
            settings = SHARED_SETTINGS | self.tls.settings | own
            write_settings(folder / f"node-{id}.properties", settings)

    def __enter__(self):
        try:
            self.start(*BROKERS)
            self._run(
                lambda admin: wait_for_cluster(admin, brokers=3, in_sync=False, timeout_ms=60_000)
            )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill(*self.processes)

    def start(self, *ids):
        for id in ids:
            path = self.data / f"node-{id}.properties"
            with path.with_suffix(".log").open("ab") as log:
                command = python(self.source, "-m", "floodmark", "broker", path)
                self.processes[id] = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self, *ids):
        for id in ids:
            self.processes[id].kill()
            self.processes[id].wait()

    def address(self, id):
        return f"127.0.0.1:{self._ports[id]}"

    def _answering(self):
        return {id: self.address(id) for id in BROKERS if self.processes[id].poll() is None}

    def pid(self, id):
        return self.processes[id].pid


def python(source, *arguments):
    """Return a command that imports Floodmark from `source`, whatever is installed."""
    return ["env", f"PYTHONPATH={source}", sys.executable, "-P", *map(str, arguments)]


def brokers_of(cluster):
    return [psutil.Process(pid) for id in cluster.brokers if (pid := cluster.pid(id))]


def cpu_seconds(cluster):
    return sum(sum(process.cpu_times()[:2]) for process in brokers_of(cluster))


def resident_mb(cluster):
    return statistics.mean(process.memory_info().rss for process in brokers_of(cluster)) / 1e6


def summary(values, style):
    median, low, high = (style.format(f(values)) for f in (statistics.median, min, max))
    return median if low == high else f"{median} ({low}-{high})"
