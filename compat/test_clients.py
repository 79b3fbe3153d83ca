"""Eight clients produce, consume in a group, and resume after their coordinator is killed."""

import fcntl
import subprocess
from functools import partial

import pytest

from floodmark.protocol.records import Record, build_batch
from tests.support.clients import CLIENTS
from tests.support.group_clients import GROUP_CLIENTS, check_resuming
from tests.support.programs import CHECKOUT, require_program, wait_until

HERE = CHECKOUT / "compat"


def build(client):
    binary = CHECKOUT / ".cache/go-client"
    binary.parent.mkdir(exist_ok=True)
    with binary.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if client == "kafkajs":
            install = [require_program("npm"), "install", "--no-package-lock", "--silent"]
            subprocess.run(install, cwd=HERE / "node", check=True)
            return [require_program("node"), HERE / "node/client.js"]
        subprocess.run([require_program("go"), "build", "-o", binary], cwd=HERE / "go", check=True)
        return [binary, client]


def produce(program, servers, topic, values):
    subprocess.run(
        [*program, "produce", servers, topic], input=b"\n".join(values), check=True, timeout=90
    )


def consume(program, servers, topic, group, count):
    command = [*program, "consume", servers, topic, group, str(count)]
    return subprocess.check_output(command, timeout=90).splitlines()


def in_use(client):
    if client in CLIENTS:
        return CLIENTS[client], GROUP_CLIENTS[client]
    program = build(client)
    return partial(produce, program), partial(consume, program)


ALL = [*CLIENTS, "franz-go", "sarama", "kafkajs"]


@pytest.mark.parametrize("client", ALL)
def test_resuming_after_the_coordinator_is_killed(start_cluster, client):
    check_resuming(start_cluster(), *in_use(client))


@pytest.mark.parametrize("client", ALL)
def test_reading_across_the_empty_batches_that_compaction_leaves(start_cluster, client):
    cluster = start_cluster(brokers=1, config={"log.cleaner.backoff.ms": 100})
    cluster.create_topic("t", config={"cleanup.policy": "compact", "max.compaction.lag.ms": "1"})
    with cluster.wire() as wire:
        for key, value in (b"a1", b"b2", b"a3", b"c4", b"c5", b"a6"):
            wire.produce("t", build_batch([Record(0, 1000, bytes([key]), bytes([value]))]))
        wait_until(lambda: wire.values("t") == [b"2", b"5", b"6"], "compaction")
    assert in_use(client)[1](cluster.bootstrap_servers, "t", "g", 3) == [b"2", b"5", b"6"]
