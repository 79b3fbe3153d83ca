"""Many partitions share their disk work, and are spread over turns of the loop, safely."""

from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from floodmark.admin.topics import create_topic, delete_topic
from floodmark.log.directory import DataDirectory, PartitionDir
from floodmark.protocol.generated import PRODUCE
from floodmark.replication import manager
from floodmark.replication.manager import ReplicaManager
from floodmark.replication.partition import Partition
from floodmark.sim.cluster import SimCluster
from floodmark.sim.runs import run_seed
from floodmark.sim.world.disk import FileSystem, ProcessDisk
from floodmark.sim.world.machine import DATA
from floodmark.sim.world.process import SimWorkers
from floodmark.sim.world.scheduler import SECOND
from tests.support.wire import BY_NAME, batch_of, produce_request

PARTITIONS, PER_TURN = 60, 4
DIRS = [PartitionDir(DATA / f"t-{index}", b"i" * 16, index) for index in range(3)]
FILES = ["00000000000000000000.log", "partition.metadata"]


class PowerCutError(Exception):
    pass


def data_directory(files, before_change=lambda: 0):
    host = SimpleNamespace(disk=ProcessDisk(files, before_change), clock=None)
    return DataDirectory(host, DATA, broker_id=1, new_id="d", log_dirs=[DATA], store=DATA / "db")


def found_after_each_power_cut(prepare, work):
    """Yield whether the work had ended, and the directories that the next start finds."""
    for changes in count():
        for rng in (None, *map(Random, range(8))):
            files, allowed = FileSystem(), [-1]

            def before_change(allowed=allowed):
                if allowed[0] == 0:
                    raise PowerCutError
                allowed[0] -= 1
                return 0

            prepare(directory := data_directory(files, before_change))
            allowed[0], has_ended = changes, False
            with suppress(PowerCutError):
                work(directory)
                has_ended = True
            files.lose_power(rng)
            found = data_directory(files).partition_dirs()
            assert all(each in DIRS and [*files.files_in(each.path)] == FILES for each in found)
            yield has_ended, found
        if has_ended:
            return


def create_dirs(directory):
    assert directory.create_partition_dirs(DIRS) == DIRS


def test_a_power_cut_leaves_each_new_directory_whole_or_absent():
    outcomes = list(found_after_each_power_cut(lambda _: None, create_dirs))
    assert all(found == DIRS for has_ended, found in outcomes if has_ended)
    assert {len(found) for _, found in outcomes} == {0, 1, 2, 3}


def test_a_power_cut_leaves_each_deleted_directory_whole_or_absent():
    outcomes = list(
        found_after_each_power_cut(create_dirs, lambda d: d.delete_partition_dirs(DIRS))
    )
    assert not any(found for has_ended, found in outcomes if has_ended)
    assert {len(found) for _, found in outcomes} == {0, 1, 2, 3}


def test_a_directory_that_exists_is_not_reported_as_new():
    directory = data_directory(FileSystem())
    directory.create_partition_dirs(DIRS[:1])
    assert directory.create_partition_dirs(DIRS) == DIRS[1:]


@contextmanager
def three_brokers():
    cluster = SimCluster(0)
    with cluster.running():
        for id in (1, 2, 3):
            cluster.machine(id).power_supply = f"supply-{id}"
            cluster.machine(id).start()
        cluster.scheduler.run_for(3 * SECOND)
        yield cluster
        assert cluster.violation is None


def ask(cluster, request, *arguments, **options):
    with cluster.admin([2]) as admin:
        cluster.complete(request(admin, *arguments, **options))
    cluster.scheduler.run_for(SECOND)


def roles(cluster, id):
    """Count the roles of the broker's partitions, which must all be in step with its image."""
    run = cluster.machine(id).run
    states = [state for _, _, state in run.broker.image.partitions()]
    assert [each.state for each in sorted(run.replicas, key=lambda p: p.key)] == states
    return Counter(each.role.name for each in run.replicas)


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


def test_a_topic_is_created_and_deleted_with_a_few_jobs_for_workers(monkeypatch):
    with three_brokers() as cluster:
        jobs = count_calls(monkeypatch, SimWorkers, "run")
        ask(cluster, create_topic, "t", partitions=PARTITIONS, factor=3)
        assert roles(cluster, 1) == {"LEADER": 20, "FOLLOWER": 40}
        ask(cluster, delete_topic, "t")
        assert len(jobs) < PARTITIONS
        for machine in cluster.machines.values():
            assert not [name for name in machine.files.find(DATA).names if name.startswith("t-")]
            assert not machine.files.find(DATA / "trash").names


def test_a_write_waits_for_a_new_partition_whose_turn_has_not_come(monkeypatch):
    monkeypatch.setattr(manager, "UPDATES_PER_TURN", 1)
    real, is_held = ReplicaManager._update_postponed, True

    async def late(self):
        while is_held:
            await self._host.clock.sleep(10)
        await real(self)

    monkeypatch.setattr(ReplicaManager, "_update_postponed", late)
    with three_brokers() as cluster:
        ask(cluster, create_topic, "t", assignments=[[1]] * 5)
        request = produce_request("t", batch_of(b"x"), partition=4)
        reply = cluster.spawn(cluster.client().ask(PRODUCE, request, 1, BY_NAME))
        cluster.scheduler.run_for(SECOND // 5)
        is_held = False
        cluster.scheduler.run_for(SECOND)
        assert reply.result().responses[0].partition_responses[0].error_code == 0


def test_only_leaders_follow_a_large_change_at_once(monkeypatch):
    monkeypatch.setattr(manager, "UPDATES_PER_TURN", PER_TURN)
    added = count_calls(monkeypatch, ReplicaManager, "_add")
    updated = count_calls(monkeypatch, Partition, "update")
    real, sizes = ReplicaManager._follow, []

    def follow(self, *arguments, **options):
        led = {each.key for each in self.leaders()}
        added.clear()
        updated.clear()
        real(self, *arguments, **options)
        sizes.append(len(added) + sum(each.key not in led for each, *_ in updated))
        topics = self._metadata_log.image.topics
        assert all(x.state == topics[x.key[0]].partitions[x.key[1]] for x in self.leaders())

    monkeypatch.setattr(ReplicaManager, "_follow", follow)
    with three_brokers() as cluster:
        ask(cluster, create_topic, "t", partitions=PARTITIONS, factor=3)
        cluster.machine(1).crash()
        cluster.scheduler.run_for(SECOND)
        assert (roles(cluster, 2) + roles(cluster, 3)) == {"LEADER": 60, "FOLLOWER": 60}
    assert max(sizes) == PER_TURN


@pytest.mark.parametrize("seed", range(3))
def test_random_runs_pass_with_one_update_in_a_turn(monkeypatch, seed):
    monkeypatch.setattr(manager, "UPDATES_PER_TURN", 1)
    assert run_seed(seed).failure is None
