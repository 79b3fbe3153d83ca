"""A broker reads the store while others install their copies of the metadata."""

from contextlib import nullcontext

import pytest

from floodmark.errors import FloodmarkError
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.stores.interface import Snapshot
from floodmark.sim.restores import replace_and_restore
from floodmark.sim.scenario.player import play
from floodmark.sim.scenario.script import load
from floodmark.sim.world.scheduler import MS
from floodmark.sim.world.store import StoreClient
from tests.sim.directed import run_directed
from tests.sim.mutants import without


@pytest.mark.parametrize("has_bug", [False, True])
def test_brokers_may_install_their_copies_at_the_same_time(has_bug):
    scenario = load("restore-from-an-old-backup")
    with without("a newer copy may replace an open restore") if has_bug else nullcontext():
        failures = (
            play("scenario", scenario, seed=seed).failure for seed in range(60 if has_bug else 8)
        )
        assert any(failures) == has_bug


@pytest.mark.parametrize("has_bug", [False, True])
def test_a_reader_between_an_entry_and_its_snapshot_gets_the_newer_copy(has_bug):
    def scenario(run):
        run.play("""
            start 1,2
            create 1,2
            stop 2
            alter retention.ms=-1
            stop 1         -> processes=0
            lose-store
            restore 2      -> result=ok
        """)
        cluster, clients = run.cluster, run.cluster.clients
        store = StoreClient(cluster.store, "reader", clients.loop, 6000)
        reader = MetadataLog(clients.host, store, print, snapshot_entries=99, on_change=len)

        async def read():
            try:
                await reader.catch_up()
            except FloodmarkError:
                return None
            return reader.image.topics_by_name["t"].config

        cluster.machines[1].start()
        cluster.scheduler.run_until(lambda: cluster.store.head > 1, limit=100 * MS, step=50)
        run.play("pause 1")
        assert run.do(read()) == {}
        run.play("resume 1 -> registered=1")
        assert (run.do(read()) == {"retention.ms": "-1"}) != has_bug

    with without("an entry of a newer restore needs its snapshot") if has_bug else nullcontext():
        assert run_directed(scenario).violation is None


def test_a_store_that_has_only_saved_a_snapshot_since_its_copy_is_not_put_back():
    def scenario(run):
        run.play("start 1\ncreate 1\nstop 1 -> processes=0")
        cluster = run.cluster
        copy = cluster.store.contents()
        cluster.store.save_snapshot(Snapshot(copy.head, cluster.checker.image.to_snapshot()), 1)
        replace_and_restore(cluster, copy, None)
        run.play("advance 5s -> leader=1")
        assert not cluster.store.replacements

    assert run_directed(scenario).violation is None
