"""Each function runs one round of a load, checks that every record arrived, and returns figures."""

import multiprocessing
import os
import random
import re
import socket
import statistics
import tempfile
import time
from contextlib import contextmanager
from itertools import count, product

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from bench.systems import cpu_seconds, resident_mb
from floodmark.admin.offsets import LATEST, list_offsets
from floodmark.admin.topics import delete_topic
from tests.support import apache_kafka

PARTITIONS = 3
ROUND_S = 2
CLIENT = {
    "acks": "all",
    "enable.idempotence": True,
    "linger.ms": 5,
    "log_level": 3,
    "queue.buffering.max.kbytes": 32768,
    "delivery.report.only.error": True,
}
ONE_AT_A_TIME = {"batch.num.messages": 1, "linger.ms": 0, "queue.buffering.max.messages": 500}
_names = (f"bench-{number}" for number in count())


@contextmanager
def _topic(cluster, config=None):
    name = cluster.create_topic(next(_names), PARTITIONS, replication_factor=3, config=config)
    yield name
    cluster.target.run(lambda admin: delete_topic(admin, name))
    time.sleep(0.5)  # The deletion must end before the next measurement begins.


def _stored(cluster, topic):
    async def ends(admin):
        return await list_offsets(admin, await admin.metadata([topic]), LATEST)

    return sum(cluster.target.run(ends).values())


def _connection_settings(cluster):
    return {
        "bootstrap.servers": cluster.bootstrap_servers
    } | cluster.target.credentials.for_librdkafka()


def _producers(cluster, topic, settings=None, count=1):
    """Return producers that have written to every partition, so that setup is not measured."""
    producers = [
        Producer(_connection_settings(cluster) | CLIENT | (settings or {})) for _ in range(count)
    ]
    for producer, partition in product(producers, range(PARTITIONS)):
        producer.produce(topic, b"", partition=partition)
    for producer in producers:
        producer.flush()
    return producers


def _consumer(connection, topic):
    settings = {"group.id": "unused", "enable.auto.commit": False, "fetch.queue.backoff.ms": 5}
    consumer = Consumer(connection | settings)
    consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
    return consumer


class _Meter:
    def __init__(self, cluster):
        self._cluster, self._cpu, self.began = cluster, cpu_seconds(cluster), time.perf_counter()

    def read(self, records, size, elapsed=None):
        elapsed = elapsed or time.perf_counter() - self.began
        cpu = cpu_seconds(self._cluster) - self._cpu
        return {
            "MB/s": records * size / 1e6 / elapsed,
            "records/s": records / elapsed,
            "CPU s/GB": cpu / (records * size / 1e9),
            "MB resident": resident_mb(self._cluster),
        }


def _values(size):
    """Return text values that lz4 compresses to about half their size."""
    rng = random.Random(0)
    words = [rng.randbytes(6).hex().encode() for _ in range(2000)]
    return [b" ".join(rng.choices(words, k=size))[:size] for _ in range(1000)]


def produce(cluster, size, settings=None):
    with _topic(cluster) as topic:
        (producer,), values, sent = _producers(cluster, topic, settings), _values(size), 0
        meter = _Meter(cluster)
        while time.perf_counter() - meter.began < ROUND_S:
            try:
                for value in values:
                    producer.produce(topic, value, None, sent % PARTITIONS)
                    sent += 1
            except BufferError:
                producer.poll(0.002)
        producer.flush()
        figures = meter.read(sent, size)
        assert _stored(cluster, topic) == sent + PARTITIONS
    return figures


def produce_flushed(cluster, size, producers=32):
    """Each producer keeps one record under way to each partition, and every replica fsyncs it."""
    with _topic(cluster, {"flush.messages": 1}) as topic:
        settings = ONE_AT_A_TIME | {"queue.buffering.max.messages": PARTITIONS}
        sent = dict.fromkeys(_producers(cluster, topic, settings, producers), 0)
        meter, value = _Meter(cluster), bytes(size)
        while time.perf_counter() - meter.began < ROUND_S:
            for producer in sent:
                producer.poll(0)
                for _ in range(PARTITIONS - len(producer)):
                    producer.produce(topic, value, None, sent[producer] % PARTITIONS)
                    sent[producer] += 1
            time.sleep(0.001)
        for producer in sent:
            producer.flush()
        figures = meter.read(sum(sent.values()), size)
        assert _stored(cluster, topic) == sum(sent.values()) + producers * PARTITIONS
    return figures


def _fill(cluster, topic, records, size):
    (producer,), value = _producers(cluster, topic), os.urandom(size)
    for number in range(records - PARTITIONS):
        while len(producer) > 20_000:
            producer.poll(0.002)
        producer.produce(topic, value, None, number % PARTITIONS)
    producer.flush()


def consume(cluster, size, records=200_000, passes=3):
    with _topic(cluster) as topic:
        _fill(cluster, topic, records, size)
        meter = _Meter(cluster)
        for _ in range(passes):
            consumer, left = _consumer(_connection_settings(cluster), topic), records
            while left:
                read = consumer.consume(min(left, 5000), 30)
                assert read
                left -= len(read)
            consumer.close()
        return meter.read(records * passes, size)


def _time_arrivals(connection, topic, records, pipe):
    consumer, waits = _consumer(connection, topic), []
    consumer.consume(PARTITIONS, 30)
    pipe.send("ready")
    while len(waits) < records:
        for each in [consumer.poll(30), *consumer.consume(5000, 0)]:
            waits.append(time.monotonic_ns() - int.from_bytes(each.value()[:8]))
    pipe.send(statistics.quantiles(waits, n=100)[-1] / 1e6)


def latency(cluster, size, rate):
    """Measure from when each record was due, so that a stall counts for every record it delays."""
    records, padding = round(rate * ROUND_S), os.urandom(size - 8)
    with _topic(cluster) as topic:
        (producer,), (pipe, far_end) = _producers(cluster, topic), multiprocessing.Pipe()
        arguments = _connection_settings(cluster), topic, records, far_end
        multiprocessing.get_context("spawn").Process(target=_time_arrivals, args=arguments).start()
        far_end.close()
        pipe.recv()
        began = time.monotonic_ns()
        for number in range(records):
            due = began + round(number * 1e9 / rate)
            while due > time.monotonic_ns() or len(producer) > 30_000:
                producer.poll(0)
                time.sleep(0.001)
            producer.produce(topic, due.to_bytes(8) + padding, None, number % PARTITIONS)
        producer.flush()
        return {"p99 ms": pipe.recv()}


def _perf_tool(name, *arguments):
    command = apache_kafka.java(f"org.apache.kafka.tools.{name}", *arguments, jvm=("-Xmx512m",))
    return apache_kafka.run(command)


def java_produce(cluster, size, records):
    with _topic(cluster) as topic:
        meter = _Meter(cluster)
        said = _perf_tool(
            *("ProducerPerformance", "--bootstrap-server", cluster.bootstrap_servers),
            *("--topic", topic, "--num-records", records, "--record-size", size),
            *("--throughput", -1, "--command-property", "acks=all", "batch.size=262144"),
        )
        rate = float(re.findall(r"([0-9.]+) records/sec", said)[-1])
        figures = meter.read(records, size, records / rate)
        assert _stored(cluster, topic) == records
    return figures


def java_consume(cluster, size, records=400_000):
    with _topic(cluster) as topic:
        _fill(cluster, topic, records, size)
        meter = _Meter(cluster)
        said = _perf_tool(
            *("ConsumerPerformance", "--bootstrap-server", cluster.bootstrap_servers),
            *("--topic", topic, "--num-records", records, "--timeout", 60_000),
        )
        *_, read, _, _, fetching_ms, _, _ = said.splitlines()[-1].split(", ")
        assert int(read) == records
        return meter.read(records, size, int(fetching_ms) / 1000)


def _receive(server, path):
    connection, _ = server.accept()
    space = memoryview(bytearray(1 << 20))
    with open(path, "wb", buffering=0) as file:
        while size := connection.recv_into(space):
            file.write(space[:size])


def plain_copy(megabytes=200):
    """Measure the machine's limit: three processes each copy bytes from a socket into a file."""
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as server:
        fork = multiprocessing.get_context("fork").Process
        receivers = [fork(target=_receive, args=(server, f"{folder}/{n}")) for n in range(3)]
        for each in receivers:
            each.start()
        lines = [socket.create_connection(server.getsockname()) for _ in receivers]
        data, began = os.urandom(10**6), time.perf_counter()
        for line in lines * megabytes:
            line.sendall(data)
        for line in lines:
            line.close()
        for each in receivers:
            each.join()
        return megabytes / (time.perf_counter() - began)
