"""These are the loads of the comparison. The program in `go/` makes them, and checks each round."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache

from bench.systems import cpu_seconds, ended, resident_mb
from tests.support.programs import CHECKOUT, require_program

PATIENCE_S = 30
# The dashboard's benchmark gives these settings to confluent-kafka.
CLIENT = {
    "acks": "all",
    "enable.idempotence": True,
    "linger.ms": 5,
    "log_level": 3,
    "queue.buffering.max.kbytes": 32768,
    "delivery.report.only.error": True,
}


@dataclass(frozen=True)
class Load:
    title: str
    flags: str
    unit: str = "records"
    # A round writes so much that its topic must be deleted before the kernel writes it back.
    is_bulky: bool = False
    uses_tls: bool = False
    shows_fsync: bool = False  # It also runs with the fsync of replicas on one machine.

    @property
    def is_paced(self):
        """A paced load has a fixed rate, so its result is its latency."""
        return "-rate" in self.flags.split()


_BULK = "-size 1024 -linger 5ms"
LOADS = {
    "bulk": Load(
        "1 producer, 3 partitions, 1 KiB, flat out", _BULK, is_bulky=True, shows_fsync=True
    ),
    "wide": Load(
        "8 producers, 96 partitions, flat out",
        "-producers 8 -partitions 96 -linger 5ms",
        is_bulky=True,
    ),
    "paced": Load(
        "16 producers, 96 partitions, 5,000 a second, 1 reader",
        "-producers 16 -partitions 96 -linger 5ms -rate 5000 -readers 1",
    ),
    "fan-out": Load(
        "2 producers, 12 partitions, 2,000 a second, 20 readers",
        "-producers 2 -partitions 12 -linger 5ms -rate 2000 -readers 20",
    ),
    "waiting": Load(
        "32 producers on 12 partitions, each waiting for each record",
        "-producers 32 -partitions 12 -wait",
        shows_fsync=True,
    ),
    "single": Load("1 producer on 3 partitions, waiting for each record", "-wait"),
    "transactions": Load(
        "16 producers, transactions of 3 records over 12 partitions",
        "-producers 16 -partitions 12 -transaction 3",
        "transactions",
    ),
    "commits": Load(
        "16 groups, each committing 12 partitions", "-groups 16 -partitions 12", "commits"
    ),
    # These four have other shapes, to show whether a gain holds beyond the eight above.
    "acks-1": Load(
        "8 producers on 6 partitions, `acks=1`, 500 B, each waiting for each record",
        "-producers 8 -partitions 6 -size 500 -wait -leader-ack",
    ),
    "lz4": Load(
        "4 producers, 24 partitions, 4 KiB with lz4, flat out",
        "-producers 4 -partitions 24 -size 4096 -linger 5ms -lz4",
        is_bulky=True,
    ),
    "fan-in": Load(
        "10 producers to 10 of 500 partitions, 1,000 a second, 1 reader of all",
        "-producers 10 -partitions 500 -busy 10 -rate 1000 -readers 1",
    ),
    "read-committed": Load(
        "4 producers, 50 transactions of 10 records a second, 2 `read_committed` readers",
        "-producers 4 -partitions 6 -transaction 10 -rate 50 -readers 2",
        "transactions",
    ),
    "tls": Load("1 producer over TLS, 1 KiB, flat out", _BULK, is_bulky=True, uses_tls=True),
    "consume": Load(
        "8 readers of a backlog of 150,000 records of 1 KiB",
        f"{_BULK} -backlog 150000 -readers 8",
        is_bulky=True,
    ),
    "flush": Load(
        "`flush.messages=1`: 32 producers on 3 partitions, each waiting for each record",
        "-producers 32 -wait -config flush.messages=1",
    ),
}


class RoundError(Exception):
    pass


@cache
def program():
    binary = CHECKOUT / ".cache/go-load"
    build = [require_program("go"), "build", "-buildvcs=false", "-o", binary]
    subprocess.run(build, cwd=CHECKOUT / "bench/go", check=True)
    return binary


def run_round(load, cluster, topic, seconds, *, others=(), when_ready=lambda: None):
    """Return the figures of one round. The CPU time of `others`, idle clusters, is given too."""
    command = [program(), "-handshake", "-topic", topic, "-seconds", str(seconds)]
    command += ["-patience", f"{PATIENCE_S}s"]
    if load.uses_tls:
        command += ["-servers", cluster.tls.servers, "-ca", cluster.tls.authority.file]
    else:
        command += ["-servers", cluster.bootstrap_servers]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    cpu = {}
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen([*command, *load.flags.split()], stderr=errors, **pipes) as process,
    ):
        while (line := process.stdout.readline().strip()) in ("ready", "begin", "end"):
            if line == "ready":
                when_ready()
            cpu[line] = cpu_seconds(cluster), sum(map(cpu_seconds, others))
            resident = resident_mb(cluster)
            print(file=process.stdin, flush=True)
        if status := process.wait():
            errors.seek(0)
            raise RoundError(errors.read().strip() or f"The load ended with status {status}.")
    # Two replicas would be cheaper than three. Kafka lists a dead broker until its session ends.
    if ended(cluster) or any(len(each.isr_nodes) < 3 for each in cluster.listed(topic)):
        raise RoundError("A broker ended, or left an ISR.")
    figures = json.loads(line)
    own, idle = (after - before for before, after in zip(cpu["begin"], cpu["end"], strict=True))
    return figures | {
        "cpu_us": own / figures["operations"] * 1e6,
        "broker_cores": own / figures["seconds"],
        "client_cores": figures["client_cpu_s"] / figures["seconds"],
        "idle_cores": idle / figures["seconds"],
        "resident_mb": resident,
    }
