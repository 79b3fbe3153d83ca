"""Each function measures one start or one failover, and returns its figures."""

import subprocess
import tempfile
import time
from pathlib import Path

from bench.systems import ended, python, resident_mb
from floodmark.protocol import generated as api
from tests.support.commands import running
from tests.support.programs import free_ports, wait_until
from tests.support.wire import WireClient, batch_of


def _first_write(port):
    shapes = api.CreateTopicsRequest
    placed = [shapes.CreatableReplicaAssignment(0, [1, 2, 3])]
    with WireClient(port) as wire:
        wire.ask(api.CREATE_TOPICS, shapes([shapes.CreatableTopic("first", -1, -1, placed)]))
        wait_until(lambda: not wire.produce("first", batch_of(b"x")).error_code, "a write")


def start(cluster):
    """Measure a cluster that has only just started."""
    _first_write(cluster.port(1))
    return {"s": time.perf_counter() - cluster.started_at, "resident_mb": resident_mb(cluster)}


def up(source):
    with tempfile.TemporaryDirectory() as folder:
        port, program = free_ports(3)[0], python(source, "-m", "floodmark")
        began = time.perf_counter()
        with running(Path(folder, "log"), "up", "--port", port, program=program, cwd=folder) as it:
            it.wait_for("is ready")
            _first_write(port)
            return {"s": time.perf_counter() - began}


def harness(source):
    """Time the start of a test cluster in a new interpreter, from before the import."""
    script = (
        "import time; began = time.perf_counter()\n"
        "from floodmark.testing import Cluster\n"
        "with Cluster(): print(time.perf_counter() - began)"
    )
    return {"s": float(subprocess.check_output(python(source, "-c", script), timeout=30))}


def failover(cluster, topic, when_ready):
    """Kill a leader, and leave it down. The next call starts it again."""
    cluster.start(*ended(cluster))
    cluster.wait_until(
        "three brokers",
        lambda: cluster.target.run(lambda admin: admin.metadata([])).brokers,
        lambda brokers: len(brokers) == 3,
        timeout=60,
    )
    cluster.create_topic(topic, assignments=[[1, 2, 3]])
    cluster.wait_for_isr(topic)
    cluster.wait_for_leader(topic, broker=1)
    when_ready()
    with cluster.wire(2) as wire:
        request = api.MetadataRequest([api.MetadataRequest.MetadataRequestTopic(name=topic)])
        began = time.perf_counter()
        cluster.kill(1)
        while wire.ask(api.METADATA, request).topics[0].partitions[0].leader_id not in (2, 3):
            assert time.perf_counter() - began < 30, "No new leader came within 30 s."
            time.sleep(0.002)
        return {"s": time.perf_counter() - began}
