"""Give a broker work that grows with data, and read its loop's longest turn from its metrics."""

import argparse
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from floodmark.admin.topics import create_topic
from floodmark.cli.output import note
from floodmark.config.topic import TopicConfig
from floodmark.host.system import SystemDisk
from floodmark.log.flush import Flush
from floodmark.log.recovery import open_log
from floodmark.protocol import extensions as own
from floodmark.protocol import generated as api
from floodmark.protocol.batch import assign_offset, read_header, write_header
from floodmark.protocol.compression import Compression
from floodmark.protocol.records import BatchRecord, build_batch
from floodmark.protocol.resources import ConfigResourceType, ElectionType
from floodmark.protocol.wire import decode_response
from floodmark.replication.offsets import LATEST, MAX_TIMESTAMP
from tests.support import requests as make
from tests.support.cluster import Cluster
from tests.support.programs import free_ports, wait_until
from tests.support.wire import BY_NAME, batch_of, produce_request

PARTITIONS = 10_000
BATCHES = 6_000_000
CLIENTS = 400
LIMIT_S = 300
WINDOW_S = 5  # The metric covers this much of the past.
QUIET_S = 0.03  # The metric shows up to about this much for a broker that has only short turns.


class Broker:
    """This is one broker, with a client connection and its metrics."""

    def __init__(self, cluster, metrics_port):
        self.cluster, self._port = cluster, metrics_port
        self.wire = self._connect()

    def _connect(self):
        wire = self.cluster.wire()
        wire.socket.settimeout(LIMIT_S)
        return wire

    @contextmanager
    def stopped(self):
        self.wire.__exit__()
        self.cluster.stop(1)
        yield self.cluster.data_directory(1) / "t-0"
        self.cluster.start(1)
        self.wire = self._connect()
        wait_until(lambda: not self.wire.offset("t", LATEST).error_code, "a leader", LIMIT_S)

    def wait_for_logs(self, count):
        def are_open():
            reply = self.wire.ask(api.DESCRIBE_LOG_DIRS, api.DescribeLogDirsRequest(None))
            return sum(len(topic.partitions) for topic in reply.results[0].topics) == count

        wait_until(are_open, "the logs", LIMIT_S)

    def longest_turn_s(self):
        with urlopen(f"http://127.0.0.1:{self._port}/metrics") as reply:
            lines = [each for each in reply.read().decode().splitlines() if "longest_turn" in each]
        (family,) = text_string_to_metric_families("\n".join(lines))
        return next(s.value for s in family.samples if s.labels["window"] == f"{WINDOW_S}s")

    def measure(self, work):
        """Return the longest turn during the work, and how long the work took."""
        deadline = time.monotonic() + WINDOW_S
        while self.longest_turn_s() > QUIET_S and time.monotonic() < deadline:
            time.sleep(0.5)
        began, longest = time.perf_counter(), 0
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(work)
            while not wait([running], timeout=1).done:
                longest = max(longest, self.longest_turn_s())
        running.result()
        elapsed = time.perf_counter() - began
        return max(longest, self.longest_turn_s()), elapsed


@contextmanager
def started(settings=None):
    (port,) = free_ports(1)
    settings = {"floodmark.metrics.listener": f"127.0.0.1:{port}"} | (settings or {})
    with Cluster(brokers=1, config=settings) as cluster:
        broker = Broker(cluster, port)
        try:
            yield broker
        finally:
            broker.wire.__exit__()


# Each group of cases prepares a broker, and yields a title, that broker and the work for each case.


def partitions():
    with started() as broker:
        cluster, ask = broker.cluster, broker.wire.ask
        cluster.target.run(lambda admin: create_topic(admin, "t", partitions=PARTITIONS))

        def list_offsets(at):
            shapes = api.ListOffsetsRequest
            wanted = [shapes.ListOffsetsPartition(i, -1, at) for i in range(PARTITIONS)]
            reply = ask(api.LIST_OFFSETS, shapes(-1, topics=[shapes.ListOffsetsTopic("t", wanted)]))
            return not any(each.error_code for each in reply.topics[0].partitions)

        def metadata():
            with ExitStack() as held:
                wires = [held.enter_context(cluster.wire()) for _ in range(CLIENTS)]
                for each in wires:
                    each.send(api.METADATA, api.MetadataRequest(None))
                (frame,) = {bytes(each.read_frame()) for each in wires}
            _, reply = decode_response(api.METADATA, api.METADATA.max_version, memoryview(frame))
            assert len(reply.topics[0].partitions) == PARTITIONS

        def describe():
            assert list_offsets(LATEST) and list_offsets(0)
            (log_dir,) = ask(api.DESCRIBE_LOG_DIRS, api.DescribeLogDirsRequest(None)).results
            assert len(log_dir.topics[0].partitions) == PARTITIONS
            replicas = ask(own.DESCRIBE_REPLICAS, own.DescribeReplicasRequest(["t"])).replicas
            assert len(replicas) == PARTITIONS
            request = api.ElectLeadersRequest(ElectionType.PREFERRED, None)
            assert not ask(api.ELECT_LEADERS, request).error_code

        broker.wait_for_logs(PARTITIONS)
        yield f"{CLIENTS} clients ask for the Metadata of 10,000 partitions", broker, metadata
        title = (
            "ListOffsets, DescribeLogDirs, DescribeReplicas and ElectLeaders of those partitions"
        )
        yield title, broker, describe
        yield (
            "Ten scrapes of that broker's metrics",
            broker,
            lambda: [broker.longest_turn_s() for _ in range(10)],
        )


def configs(topics=2000):
    with started() as broker:
        shapes, names = api.CreateTopicsRequest, [f"t{n}" for n in range(topics)]
        request = shapes([shapes.CreatableTopic(name, 1, 1) for name in names], LIMIT_S * 1000)
        assert not any(t.error_code for t in broker.wire.ask(api.CREATE_TOPICS, request).topics)
        broker.wait_for_logs(topics)

        def describe():
            resource = partial(
                api.DescribeConfigsRequest.DescribeConfigsResource, ConfigResourceType.TOPIC
            )
            request = api.DescribeConfigsRequest([resource(n, None) for n in names], True, True)
            assert all(r.configs for r in broker.wire.ask(api.DESCRIBE_CONFIGS, request).results)

        yield f"DescribeConfigs of {topics:,} topics, with their documentation", broker, describe


def write_small_batches(folder):
    """The timestamps rise, but the first is the greatest. Once it is deleted, no index helps."""
    log = open_log(SystemDisk(), folder, TopicConfig.resolve({}), print)
    segment, batch, unwritten = log.segments[-1], batch_of(b"x"), bytearray()
    header = read_header(batch)
    for offset in range(BATCHES):
        if offset % 1000 < 2:  # Only a new timestamp needs a new checksum.
            header.base_timestamp = header.max_timestamp = offset // 1000 if offset else BATCHES
            write_header(batch, header)
        assign_offset(batch, header, offset, 0)
        segment.track_batch(header, log.config.index_interval_bytes)
        unwritten += batch
        if len(unwritten) > 1 << 20 or offset == BATCHES - 1:
            segment.file.write(segment.summary.size - len(unwritten), unwritten)
            unwritten.clear()
    log.epochs.assign(0, 0)
    log.end_offset = BATCHES
    Flush(log, checkpoint=True).run()
    log.close()


def log():
    def read_last():
        fetch = partial(broker.wire.fetch, "t", BATCHES - 2)
        records = wait_until(lambda: fetch().records, "the records", LIMIT_S)
        assert read_header(records).base_offset == BATCHES - 2

    def seek():
        last = BATCHES - 1000
        assert broker.wire.offset("t", 0).offset == BATCHES // 10
        assert broker.wire.offset("t", last // 1000).offset == last
        assert broker.wire.offset("t", MAX_TIMESTAMP).offset == last

    def lose_index(folder):
        for path in folder.glob("*index"):
            path.unlink()

    with started() as broker:
        broker.cluster.create_topic("t", config={"retention.ms": -1})
        with broker.stopped() as folder:
            write_small_batches(folder)
        broker.wire.ask(api.DELETE_RECORDS, make.delete_records(("t",), BATCHES // 10))
        yield "Seek by time after DeleteRecords, in 6 million one-record batches", broker, seek
        with broker.stopped() as folder:
            lose_index(folder)
        yield "The first read of that log after its index is lost", broker, read_last
        with broker.stopped() as folder:
            pass
        lose_index(folder)
        yield "The same, if the index is lost while the broker runs", broker, read_last


def text(size):
    """Return words that gzip shrinks to about half."""
    return random.Random(size).randbytes(size // 2).hex().encode()


def produce():
    def send(request):
        reply = broker.wire.ask(api.PRODUCE, request, BY_NAME)
        assert not any(each.error_code for each in reply.responses[0].partition_responses), reply

    with started() as broker:
        create, now_ms = broker.cluster.create_topic, time.time_ns() // 10**6
        create("timed", partitions=100, config={"message.timestamp.before.max.ms": 10**9})
        batch = batch_of(*[b"x"] * 96_000, timestamp=now_ms)
        request = produce_request("timed", batch)
        request.topic_data[0].partition_data = [
            api.ProduceRequest.PartitionProduceData(index, batch)
            for index in range(round(91 * 2**20 / len(batch)))
        ]
        title = "A 91 MiB request, with `message.timestamp.before.max.ms` set"
        yield title, broker, partial(send, request)
        create("zipped", config={"compression.type": "gzip", "max.message.bytes": 60_000_000})
        request = produce_request("zipped", batch_of(text(50_000_000), timestamp=now_ms))
        title = "A 50 MB record to a topic with `compression.type=gzip`"
        yield title, broker, partial(send, request)


def compaction(batches=125):
    def compact():
        cluster.alter_topic("t", {"max.compaction.lag.ms": "1"})
        done = f"compacted below offset {2 * batches}"
        wait_until(lambda: done in cluster.logs(1), "compaction", LIMIT_S)

    with started({"log.cleaner.backoff.ms": 200}) as broker:
        cluster, value = broker.cluster, text(400_000)
        cluster.create_topic("t", config={"cleanup.policy": "compact"})
        for number in range(batches):  # Each batch loses a record, and so is compressed again.
            records = [BatchRecord(0, 0, key, value) for key in (b"same", b"%d" % number)]
            batch = build_batch(records, compression=Compression.GZIP)
            assert not broker.wire.produce("t", batch).error_code
        yield "Compacting 100 MB of gzipped 400 KB records", broker, compact


def main():
    groups = {each.__name__: each for each in (partitions, configs, log, produce, compaction)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    rows = []
    for name in parser.parse_args().only:
        for title, broker, work in groups[name]():
            known = len(broker.cluster.logs(1))
            note(f"Measuring: {title}.")
            longest_s, elapsed_s = broker.measure(work)
            rows.append(f"| {title} | {longest_s:.3f} | {elapsed_s:.2f} |")
            for line in broker.cluster.logs(1)[known:].splitlines():
                if "turn of the event loop" in line:
                    note(line)
    print("| Work | Longest turn, CPU seconds | Seconds in all |", "| --- | --- | --- |", sep="\n")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
