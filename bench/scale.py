"""Measure partitions, failover, connections, log, metadata and a rack's failure, at two sizes."""

import argparse
import os
import random
import resource
import statistics
import time
from contextlib import ExitStack
from functools import partial

from bench.systems import brokers_of, cpu_seconds, resident_mb
from floodmark.admin.cluster import elect_leaders
from floodmark.admin.topics import create_topic, topic_metadata
from floodmark.cli.output import note, print_table
from floodmark.protocol import generated as api
from floodmark.protocol.batch import read_header, write_header
from floodmark.protocol.resources import ConfigResourceType
from floodmark.sim import cluster as simulated
from floodmark.sim.world.scheduler import MS, SECOND
from tests.support.cluster import Cluster
from tests.support.programs import wait_until
from tests.support.wire import BY_NAME, batch_of, fetch_request

LIMIT_S = 900
IDLE_S = 4
PARTITION_COUNTS = 1000, 10_000  # With these, broker 1 is the last partition's preferred leader.
KILLS = 5
RETRY_S = 0.005


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_ms(work, times=200):
    return 1000 * statistics.median(seconds(work) for _ in range(times))


def write_when_led(cluster, broker, partition):
    """Brokers take partitions in order, so a commit on the last one shows that all are ready."""
    deadline = time.monotonic() + LIMIT_S
    with cluster.wire(broker) as wire:
        while code := wire.produce("t", batch_of(b"x"), partition=partition).error_code:
            assert time.monotonic() < deadline, f"the write still fails with error {code}"
            time.sleep(RETRY_S)


def create(cluster, count):
    turns = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
    placed = [turns[index % 3] for index in range(count)]
    cluster.target.run(lambda admin: create_topic(admin, "t", assignments=placed))
    write_when_led(cluster, 1, count - 1)


def partitions():
    for count in PARTITION_COUNTS:
        with Cluster() as cluster:
            base_mb = resident_mb(cluster)
            figures = {"create, s": seconds(partial(create, cluster, count))}
            time.sleep(2)
            before = cpu_seconds(cluster)
            time.sleep(IDLE_S)
            figures["idle, % of a core"] = 100 * (cpu_seconds(cluster) - before) / IDLE_S / 3
            with cluster.wire(1) as wire:
                figures["one write, ms"] = median_ms(lambda w=wire: w.produce("t", batch_of(b"x")))
            figures["added memory, MB"] = resident_mb(cluster) - base_mb
            figures["open files"] = brokers_of(cluster)[0].num_fds()
        yield f"{count} partitions", figures


def failover():
    for count in PARTITION_COUNTS:
        with Cluster() as cluster:
            create(cluster, count)
            times = []
            for kill in range(KILLS):
                if kill:
                    bring_back(cluster)
                time.sleep(2)
                times.append(1000 * seconds(partial(fail_over, cluster, count)))
        figures = {f"failover, median of {KILLS} kills, ms": statistics.median(times)}
        yield (
            f"{count} partitions",
            figures | {"fastest, ms": min(times), "slowest, ms": max(times)},
        )


def fail_over(cluster, count):
    cluster.kill(1)
    write_when_led(cluster, 2, count - 1)


def bring_back(cluster):
    """Start broker 1, and wait until it leads a third of the partitions again."""

    async def is_as_created(admin):
        (topic,) = (await topic_metadata(admin, "t")).topics
        if any(len(each.isr_nodes) < len(each.replica_nodes) for each in topic.partitions):
            return False
        if all(each.leader_id == each.replica_nodes[0] for each in topic.partitions):
            return True
        await elect_leaders(admin, topic=None, partition=None, unclean=False)
        return False

    cluster.start(1)
    wait_until(lambda: cluster.target.run(is_as_created), "the preferred leaders", LIMIT_S)


def connections(rounds=20):
    for count in (100, 1000):
        with Cluster(brokers=1) as cluster, ExitStack() as held:
            cluster.create_topic("t")
            base_mb, times = resident_mb(cluster), []
            writer, *readers = (held.enter_context(cluster.wire()) for _ in range(count + 1))
            for offset in range(rounds):
                began, request = time.perf_counter(), fetch_request("t", offset, wait_ms=60_000)
                replies = [each.send(api.FETCH, request, BY_NAME) for each in readers]
                writer.produce("t", batch_of(b"x"))
                assert all(reply().responses[0].partitions[0].records for reply in replies)
                times.append(1000 * (time.perf_counter() - began))
            figures = {"a record to all, ms": statistics.median(times)}
            figures["added memory, MB"] = resident_mb(cluster) - base_mb
        yield f"{count} connections", figures


def log():
    values, written = [os.urandom(999) for _ in range(990)], 0
    with Cluster(brokers=2, config={"min.insync.replicas": 1}) as cluster:
        cluster.create_topic("t", assignments=[[1, 2]], config={"retention.ms": -1})
        for gigabytes in (1, 10):
            cluster.wipe(2)
            with cluster.wire(1) as wire:
                batch = batch_of(*values)
                header = read_header(batch)
                for number in range(written, gigabytes * 1000):
                    header.base_timestamp = number
                    write_header(batch, header)
                    assert wire.produce("t", batch).error_code == 0
            written = gigabytes * 1000
            cluster.kill(1)
            figures = {"restart after kill -9, s": seconds(lambda: restart(cluster))}
            with cluster.wire(1) as wire:

                def seek(wire=wire, written=written):
                    wanted = random.randrange(written)
                    assert wire.offset("t", wanted).timestamp == wanted

                figures["seek by time, ms"] = median_ms(seek)
            figures["follower catches up, s"] = seconds(lambda: catch_up(cluster))
            figures["memory, MB"] = resident_mb(cluster)
            yield f"{gigabytes} GB of log", figures


def restart(cluster):
    cluster.start(1)
    with cluster.wire(1) as wire:
        wait_until(lambda: not wire.offset("t", -1).error_code, "a leader", LIMIT_S)


def catch_up(cluster):
    cluster.start(2)
    cluster.wait_for_isr("t", timeout=LIMIT_S)


def metadata():
    shapes, made = api.IncrementalAlterConfigsRequest, 0
    with Cluster(brokers=1) as cluster:
        cluster.create_topic("t")
        for count in (10_000, 100_000):
            began = time.perf_counter()
            with cluster.wire() as wire:
                for number in range(made, count):
                    edit = [shapes.AlterableConfig("retention.ms", 0, str(number))]
                    request = shapes(
                        [shapes.AlterConfigsResource(ConfigResourceType.TOPIC, "t", edit)]
                    )
                    reply = wire.ask(api.INCREMENTAL_ALTER_CONFIGS, request)
                    assert reply.responses[0].error_code == 0
            figures = {"one change, ms": 1000 * (time.perf_counter() - began) / (count - made)}
            figures["memory, MB"], made = resident_mb(cluster), count
            files = cluster.data_directory(1).parent.glob("metadata.db*")
            figures["store, MB"] = sum(each.stat().st_size for each in files) / 1e6
            cluster.kill(1)
            figures["restart, s"] = seconds(lambda: restart(cluster))
            yield f"{count} metadata changes", figures


def rack():
    """A third of the brokers crash, and later return. Times are simulated, at 1 ms a message."""
    for count in (3, 30):
        yield f"{count} simulated brokers", _lose_rack(simulated.SimCluster(0), count)


def _lose_rack(cluster, count):
    figures, ids, run = {}, range(1, count + 1), cluster.scheduler
    failing = [cluster.machine(id) for id in ids if id % 3 == 0]

    def is_led():
        states = (model.stored for _, model in cluster.checker.live_partitions())
        return all(each.leader > 0 and each.leader % 3 for each in states)

    with cluster.running():
        for id in ids:
            cluster.machine(id).settings = {"broker.rack": f"rack-{id % 3}"}
            cluster.machine(id).start()
        run.run_for(3 * SECOND)
        with cluster.admin([1]) as admin:
            cluster.complete(create_topic(admin, "t", partitions=10 * count))
        run.run_for(SECOND)
        for what, act, is_over in (
            ("failure", "crash", is_led),
            ("return", "start", lambda: not cluster.healed.unhealed()),
        ):
            counts, began, head = cluster.trace.counts.copy(), run.now, cluster.store.head
            for machine in failing:
                getattr(machine, act)()
            assert run.run_until(is_over, limit=60 * SECOND, step=10 * MS), cluster.violation
            figures[f"{what}: time, s"] = (run.now - began) / SECOND
            run.run_for(SECOND)
            figures[f"{what}: entries"] = cluster.store.head - head
            figures[f"{what}: conflicts"] = (cluster.trace.counts - counts)[
                "append lost its position"
            ]
    return figures


def main():
    jobs = {job.__name__: job for job in (partitions, failover, connections, log, metadata, rack)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(jobs)}; by default, all")
    names = parser.parse_args().jobs or list(jobs)
    if unknown := [name for name in names if name not in jobs]:
        parser.error(f"there is no job {unknown[0]!r}; choose from {', '.join(jobs)}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in names:
        note(f"Measuring {name}.")
        (small, few), (large, many) = jobs[name]()
        rows = [
            [key, f"{few[key]:.4g}", f"{many[key]:.4g}", few[key] and f"{many[key] / few[key]:.1f}"]
            for key in few
        ]
        print_table(["", small.upper(), large.upper(), "TIMES"], rows)


if __name__ == "__main__":
    main()
