"""A broker with little memory keeps serving a good client, whatever bad clients send."""

import random
import re
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from floodmark.protocol import generated as api
from floodmark.protocol.batch import HEADER_BYTES, read_header, write_header
from floodmark.protocol.compression import Compression, compress
from floodmark.protocol.wire import encode_request
from tests.support import requests as make
from tests.support.load import Load
from tests.support.programs import wait_until
from tests.support.wire import BY_NAME, batch_of, fetch_request, produce_request

MB = 1 << 20
CAP_BYTES = 512 * MB


def framed(kind, version, request):
    return b"".join(encode_request(kind, version, 0, "", request))


def four_gigabytes_of_zeros():
    batch = batch_of(b"")[:HEADER_BYTES]
    header = read_header(batch)
    batch += bytes(compress(Compression.ZSTD, bytes(64 * MB))) * 64
    header.size, header.attributes = len(batch), Compression.ZSTD
    write_header(batch, header)
    return batch


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="the cap takes Linux")
def test_a_broker_under_a_memory_cap_survives_bad_requests(start_cluster):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    cluster, rng = start_cluster(brokers=1), random.Random(0)
    resource.prlimit(cluster.pid(1), resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    cluster.create_topic("good")
    cluster.create_topic("large")
    with cluster.wire() as wire:
        for _ in range(60):
            wire.produce("large", batch_of(bytes(MB - 100)))
    bomb = four_gigabytes_of_zeros()
    greedy = framed(api.FETCH, BY_NAME, fetch_request("large", 0, max_bytes=1 << 30))
    crowded = api.MetadataRequest([api.MetadataRequest.MetadataRequestTopic(name="")] * 2_000_000)
    attacks = {
        "oversized": [(2**31 - 1).to_bytes(4), b"\xff" * 4] * 10,
        "garbage": [
            (n := 1 << rng.randrange(16)).to_bytes(4) + rng.randbytes(n) for _ in range(200)
        ],
        "stalled": [(100 * MB).to_bytes(4) + bytes(size) for size in (0, 50_000)] * 500,
        "truncated": [(100 * MB).to_bytes(4) + bytes(60 * MB)] * 9,
        "never read": [greedy * 50] * 30,
        "too many elements": [framed(api.METADATA, 1, crowded)] * 4,
    }

    def send(data):
        connection = held.enter_context(socket.create_connection(("127.0.0.1", cluster.port(1))))
        with suppress(ConnectionError):
            connection.sendall(data)

    with (
        Load(cluster, "good", rate=500) as load,
        ThreadPoolExecutor(12) as pool,
        ExitStack() as held,
    ):
        for payloads in attacks.values():
            list(pool.map(send, payloads))
            load.wait_for_progress(50)
            with cluster.wire() as wire:
                assert "decompress" in wire.produce("large", bomb).error_message
                assert wire.produce("large", batch_of(bytes(MB - 100))).error_code == 0
    assert load.report.acknowledged and not load.report.anomalies
    peak = re.search(r"VmHWM:\s+([0-9]+)", Path(f"/proc/{cluster.pid(1)}/status").read_text())
    assert int(peak[1]) * 1024 < CAP_BYTES


def test_idle_and_half_sent_connections_are_closed_but_not_waiting_ones(start_cluster):
    limits = {"connections.max.idle.ms": 600, "floodmark.connections.max.stall.ms": 200}
    cluster = start_cluster(brokers=1, config=limits)
    cluster.create_topic("t")
    with cluster.wire() as waiting, cluster.wire() as idle, cluster.wire() as halting:
        reply = waiting.send(api.FETCH, fetch_request("t", 0, wait_ms=60_000), BY_NAME)
        halting.socket.sendall(b"\0\0\1\0half")
        for each in (halting, idle):
            with pytest.raises(ConnectionResetError):
                each.read_frame()
        with cluster.wire() as wire:
            wire.produce("t", batch_of(b"x"))
        assert reply().responses[0].partitions[0].records
    assert "in the middle of a request" in cluster.logs()


def test_one_address_cannot_take_every_connection(start_cluster):
    cluster = start_cluster(brokers=1, config={"max.connections.per.ip": 4})
    with ExitStack() as held:
        *_, extra = (held.enter_context(cluster.wire(source="127.0.0.2")) for _ in range(5))
        with pytest.raises(ConnectionResetError):
            extra.read_frame()
        assert cluster.create_topic("t")


def test_groups_and_producers_beyond_their_limits_are_refused(start_cluster):
    limits = {f"floodmark.max.{what}.per.partition": 2 for what in ("groups", "producers")}
    cluster = start_cluster(brokers=1, config=limits | {"offsets.topic.num.partitions": 1})
    topic = cluster.create_topic("t"), b""
    with cluster.wire() as wire:

        def write(id, sequence=0):
            batch = batch_of(b"x", producer_id=id, producer_epoch=0, base_sequence=sequence)
            return wire.produce("t", batch).error_code

        def commit(group):
            reply = wire.ask(api.OFFSET_COMMIT, make.commit(group, topic, 0), 9)
            return reply.topics[0].partitions[0].error_code

        wire.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest(coordinator_keys=["a"]))
        wait_until(lambda: commit("a") == 0, "a coordinator")
        assert [bool(commit(group)) for group in "bca"] == [False, True, False]
        assert [bool(each) for each in (write(1), write(2), write(3), write(1, 1))] == [0, 0, 1, 0]
    assert "raise floodmark.max.groups.per.partition" in cluster.logs()


def test_replies_that_wait_behind_a_write_count_as_memory(start_cluster):
    cluster = start_cluster(brokers=2, config={"queued.max.request.bytes": 32 * MB})
    cluster.create_topic("t", assignments=[[1, 2]])
    with ExitStack() as held:
        first, *others = (held.enter_context(cluster.wire(1)) for _ in range(13))
        for _ in range(16):
            first.produce("t", batch_of(bytes(MB - 100)))
        cluster.pause(2)
        for each in others:
            each.send(api.PRODUCE, produce_request("t", batch_of(b"x")), BY_NAME)
            each.send(api.FETCH, fetch_request("t", 0, max_bytes=50 * MB), BY_NAME)
        for _ in range(3):
            first.ask(api.METADATA, api.MetadataRequest([]))
        assert psutil.Process(cluster.pid(1)).memory_info().rss < 130 * MB


def test_consumers_that_wake_together_share_the_memory(start_cluster):
    cluster, request = (
        start_cluster(brokers=1),
        fetch_request("t", 0, wait_ms=60_000, max_bytes=50 * MB),
    )
    cluster.create_topic("t")
    request.min_bytes = 20 * MB
    with ExitStack() as held, ThreadPoolExecutor(12) as pool:
        writer, *readers = (held.enter_context(cluster.wire()) for _ in range(13))
        replies = [pool.submit(each.send(api.FETCH, request, BY_NAME)) for each in readers]
        for _ in range(21):
            writer.produce("t", batch_of(bytes(MB - 100)))
        assert all(each.result().responses[0].partitions[0].records for each in replies)
