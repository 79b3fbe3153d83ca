"""These helpers start three brokers of either kind, and measure their CPU time and memory."""

import statistics
from contextlib import contextmanager

import psutil

from floodmark.config.credentials import Credentials
from tests.support import apache_kafka
from tests.support.cluster import Cluster
from tests.support.secured import Authority, java_settings

# kafka-server-start.sh passes these options.
KAFKA_JVM = (
    *("-Xms1g", "-Xmx1g", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
    "-XX:MaxInlineLevel=15",
)
# Floodmark frees a deleted topic's page cache at once, so let Kafka do so too.
KAFKA_SETTINGS = {"log.segment.delete.delay.ms": 0, "log.initial.task.delay.ms": 0}


def _tls_settings(authority):
    return java_settings(authority, certificate=authority.issue("broker")) | {
        "listener.security.protocol.map": "PLAINTEXT:SSL,CONTROLLER:PLAINTEXT"
    }


@contextmanager
def floodmark(folder, *, tls=False):
    settings = _tls_settings(Authority(folder)) if tls else {}
    settings.pop("security.protocol", None)
    with Cluster(config=settings) as cluster:
        yield cluster


@contextmanager
def kafka(folder, *, tls=False):
    settings = _tls_settings(Authority(folder)) if tls else {}
    cluster = apache_kafka.KafkaCluster(
        folder,
        jvm=KAFKA_JVM,
        settings=KAFKA_SETTINGS | settings | {"inter.broker.listener.name": "PLAINTEXT"},
        credentials=Credentials.parse(settings),
    )
    with cluster:
        yield cluster


def brokers_of(cluster):
    return [psutil.Process(pid) for id in cluster.brokers if (pid := cluster.pid(id))]


def cpu_seconds(cluster):
    return sum(sum(process.cpu_times()[:2]) for process in brokers_of(cluster))


def resident_mb(cluster):
    return statistics.mean(process.memory_info().rss for process in brokers_of(cluster)) / 1e6


def summary(values, style):
    median, low, high = (style.format(f(values)) for f in (statistics.median, min, max))
    return median if low == high else f"{median} ({low}-{high})"
