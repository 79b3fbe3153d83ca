"""The measurements. `results.MEASURES` says in words what each does."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise

from floodmark.admin.client import Admin
from floodmark.admin.moves import log_sizes
from floodmark.errors import FloodmarkError
from floodmark.local.supervisor import temporary_cluster
from floodmark.tools.profiles import Choice
from floodmark.tools.tradeoffs import results as plan
from floodmark.tools.tradeoffs.results import Results
from floodmark.tools.tradeoffs.rig import PATIENCE_S, Rig, Writer

_VALUE = os.urandom(plan.RECORD_BYTES)
_SLOW_FOLLOWER = 2
_STALE = (4, 5)
_SETTINGS = {
    "zookeeper.session.timeout.ms": str(plan.TIMEOUT_MS),
    "replica.lag.time.max.ms": str(plan.TIMEOUT_MS),
    "auto.leader.rebalance.enable": "false",
    "auto.create.topics.enable": "false",
}


def measure_all(on_progress: Callable[[str], None], *, rounds: int) -> Results:
    began = time.monotonic()
    trials: dict[str, Callable[[Rig], None]] = {
        "throughput and disk": partial(_throughput, rounds=rounds),
        "latency": _latency,
        "a slow follower": _slow_follower,
        "a killed leader": _killed_leader,
        "the death of the whole ISR": _killed_isr,
    }
    with temporary_cluster(plan.BROKERS, _SETTINGS) as cluster:
        rig = Rig(cluster)
        for number, (name, trial) in enumerate(trials.items(), start=1):
            on_progress(f"[{number}/{len(trials)}] {time.monotonic() - began:3.0f} s  {name}")
            trial(rig)
    return Results(
        f"{platform.system()}, {os.cpu_count()} cores, Python {platform.python_version()}",
        datetime.now(UTC).isoformat(timespec="seconds"),
        round(time.monotonic() - began, 1),
        rounds,
        rig.rows,
    )


def _throughput(rig: Rig, *, rounds: int) -> None:
    batching = {
        "linger.ms": 5,
        "queue.buffering.max.kbytes": 8192,
        "delivery.report.only.error": True,
    }
    speeds: list[list[float]] = [[] for _ in rig.rows]
    for number in range(rounds):
        for (name, row), own in zip(
            rig.create_topics(f"flood{number}").items(), speeds, strict=True
        ):
            records, seconds = _flood(rig, Writer(rig.target, name, row, batching))
            own.append(records * plan.RECORD_BYTES / seconds / 1e6)
            stored = rig.target.run(partial(_bytes_stored, name))
            row.disk_per_byte = round(stored / (records * plan.RECORD_BYTES), 3)
            row.throughput_mb_s = round(statistics.median(own), 1)
            rig.delete_topics([name])


def _flood(rig: Rig, writer: Writer) -> tuple[int, float]:
    producer, sent = writer.producer, 1
    producer.produce(writer.topic, _VALUE, partition=0)  # Connecting is not measured.
    producer.flush(PATIENCE_S)
    began = time.monotonic()
    while time.monotonic() - began < plan.ROUND_S:
        try:
            for _ in range(100):
                producer.produce(writer.topic, _VALUE, None, 0)
                sent += 1
        except BufferError:
            producer.poll(0.001)
    producer.flush(PATIENCE_S)
    rig.wait_for("every record", [writer.topic], lambda p: p.high_watermark == sent)
    rig.await_calm([writer.topic])
    return sent, time.monotonic() - began


async def _bytes_stored(topic: str, admin: Admin) -> int:
    brokers = (await admin.metadata([])).brokers
    return sum([(await log_sizes(admin, each.node_id)).get((topic, 0), 0) for each in brokers])


def _round_trips_ms(writer: Writer, seconds: float, *, at_least: int, at_most: int) -> list[float]:
    times: list[float] = []
    deadline = time.monotonic() + seconds
    while len(times) < at_least or (len(times) < at_most and time.monotonic() < deadline):
        began = time.perf_counter()
        writer.write([_VALUE])
        times.append((time.perf_counter() - began) * 1000)
    return times


def _connected(rig: Rig, trial: str, **config: str) -> dict[str, Writer]:
    writers = rig.writers(rig.create_topics(trial, config=config))
    with ThreadPoolExecutor(len(writers)) as threads:
        list(threads.map(lambda writer: writer.write([b"first"]), writers.values()))
    rig.await_calm(writers)
    return writers


def _latency(rig: Rig) -> None:
    for name, writer in _connected(rig, "latency").items():
        times = _round_trips_ms(writer, 1, at_least=200, at_most=2000)
        percentiles = statistics.quantiles(times, n=100, method="inclusive")
        writer.row.p50_ms, writer.row.p99_ms = round(percentiles[49], 3), round(percentiles[98], 3)
        rig.await_calm([name])


def _slow_follower(rig: Rig) -> None:
    writers = _connected(rig, "slow")

    def median_ms(writer: Writer) -> float:
        return round(statistics.median(_round_trips_ms(writer, 0.2, at_least=7, at_most=50)), 2)

    async def isrs(admin: Admin) -> list[tuple[bool, bool]]:
        listed = (each.partitions[0] for each in (await admin.metadata(list(writers))).topics)
        return [(_SLOW_FOLLOWER in p.replica_nodes, _SLOW_FOLLOWER in p.isr_nodes) for p in listed]

    rig.cluster.slow(_SLOW_FOLLOWER, plan.SLOW_MS)
    for writer in writers.values():
        writer.row.slow_inside_isr_ms = median_ms(writer)
    if any(holds != is_in for holds, is_in in rig.target.run(isrs)):
        raise FloodmarkError("The slow follower left the ISR too early. Is this machine busy?")
    rig.cluster.slow(_SLOW_FOLLOWER, plan.VERY_SLOW_MS)
    deadline = time.monotonic() + plan.VERY_SLOW_MS / 2000
    while any(is_in for _, is_in in rig.target.run(isrs)):
        if time.monotonic() > deadline:
            raise FloodmarkError("The slow follower never left the ISR. Is this machine busy?")
        _write_steadily(writers.values(), 0.1)
    for writer in writers.values():
        writer.producer.flush(PATIENCE_S)
        writer.row.slow_outside_isr_ms = median_ms(writer)
    rig.cluster.heal()
    rig.await_calm(writers)


def _write_steadily(writers: Iterable[Writer], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for writer in writers:
            writer.send(b"%d" % time.monotonic_ns())
            writer.producer.poll(0)
        time.sleep(0.02)


def _killed_leader(rig: Rig) -> None:
    writers = _connected(rig, "leader", **{"message.timestamp.type": "LogAppendTime"})
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(_write_steadily, writers.values(), plan.DOWNTIME_S + 3)
        time.sleep(1)
        rig.cluster.kill(1)
        time.sleep(plan.DOWNTIME_S)
        rig.cluster.start(1)
        writing.result()
    for writer in writers.values():
        writer.producer.flush(PATIENCE_S)
    rig.await_calm(writers)
    for name, writer in writers.items():
        records = rig.read(name)
        gaps_ms = (b.timestamp - a.timestamp for a, b in pairwise(records[1:]))
        writer.row.write_gap_s = max(gaps_ms) / 1000
        writer.row.lost_with_leader = len({*writer.confirmed} - {each.value for each in records})


def _with_stale_replicas(choice: Choice) -> list[int]:
    """So that killing the same brokers leaves every profile at its minimum."""
    spare = choice.replication_factor - choice.min_insync_replicas
    return [*range(1, choice.min_insync_replicas + 1), *_STALE[:spare]]


def _killed_isr(rig: Rig) -> None:
    named = rig.create_topics("isr", replicas=_with_stale_replicas)
    writers, total = rig.writers(named, **{"linger.ms": 5}), plan.SHARED + plan.ONLY_IN_SYNC
    for writer in writers.values():
        writer.write(b"old %d" % number for number in range(plan.SHARED))
    rig.wait_for("the records to commit", named, lambda p: p.high_watermark == plan.SHARED)
    rig.cluster.kill(*_STALE)
    for writer in writers.values():
        writer.write(b"old %d" % number for number in range(plan.SHARED, total))
    rig.wait_for("the records to commit", named, lambda p: p.high_watermark == total)
    before = {name: rig.read(name) for name in named}
    writers.clear()

    rig.cluster.kill(*(id for id in rig.cluster.ids if id not in _STALE))
    rig.cluster.start(*_STALE)
    rig.wait_for("the dead to be fenced", named, lambda p: p.leader in (None, *_STALE))
    hopeful = rig.writers(named, **{"linger.ms": 5, "message.timeout.ms": 3000})
    for writer in hopeful.values():
        for number in range(plan.AFTERWARDS):
            writer.send(b"new %d" % number)
    for writer in hopeful.values():
        writer.producer.flush(PATIENCE_S)
    rig.cluster.start()
    rig.await_calm(named)
    for name, row in named.items():
        old, now = [[each.value for each in records] for records in (before[name], rig.read(name))]
        row.lost_with_isr = len(set(old) - set(now))
        row.forked_offsets = sum(a != b for a, b in zip(old, now, strict=False))
        row.written_without_isr = len(set(now) - set(old))
