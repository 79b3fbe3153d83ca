"""Metrics, probes, logs, and the backup of the metadata."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from tests.support import commands
from tests.support.load import Load
from tests.support.programs import CHECKOUT, free_ports
from tests.support.wire import batch_of


def get(port, path):
    try:
        return 200, urlopen(f"http://127.0.0.1:{port}{path}").read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def test_metrics_and_logs_follow_an_unclean_election(start_cluster):
    ports = dict(enumerate(free_ports(2), start=1))
    settings = {
        "floodmark.metrics.listener": f"127.0.0.1:{ports[1]}",
        "floodmark.log.format": "json",
    }
    cluster = start_cluster(brokers=2, config=settings | {"min.insync.replicas": 1})

    def families(broker):
        return list(text_string_to_metric_families(get(ports[broker], "/metrics")[1]))

    def expect(*brokers, **wanted):
        def sums():
            samples = [s for each in brokers for family in families(each) for s in family.samples]
            return {n: sum(s.value for s in samples if s.name == f"floodmark_{n}") for n in wanted}

        cluster.wait_until("the metrics", sums, lambda found: found == wanted)

    cluster.create_topic("t", assignments=[[1, 2]], config={"unclean.leader.election.enable": True})
    with cluster.wire(1) as wire:
        wire.produce("t", batch := batch_of(b"a", b"b", b"c"))
        wire.fetch("t", 0)
        commands.succeed(
            "group", "reset", "g", "--to", 1, "--topic", "t", "-b", cluster.bootstrap_servers
        )
        expect(1, produced_records_total=3, fetched_bytes_total=len(batch), ready=1, disk_failed=0)
        expect(1, 2, group_lag=2, under_replicated_partitions=0)
        page = (CHECKOUT / "docs/operations.md").read_text()
        names = (each.name.removeprefix("floodmark_") for each in families(1))
        assert [n for n in names if f"`{n}" not in page and not n.startswith("process_")] == []
        assert [get(ports[1], path)[0] for path in ("/health", "/ready", "/")] == [200, 200, 404]
        cluster.kill(2)
        wire.produce("t", batch_of(b"lost"))
    expect(1, under_replicated_partitions=9, brokers_running=1)
    cluster.kill(1)
    cluster.start(2)
    expect(2, unclean_elections_total=1, ledger_entries=1, offline_partitions=8)
    events = [json.loads(line)["event"] for line in cluster.logs().splitlines()]
    causes = {(each["type"], each.get("cause")) for each in events}
    assert {
        ("BecameLeader", "unclean election"),
        ("IsrChanged", "broker 2: its process is gone"),
    } <= causes


def test_a_store_comes_back_from_a_backup_that_the_logs_have_outrun(start_cluster, tmp_path):
    cluster, file = start_cluster(), tmp_path / "backup.json"
    properties = cluster.data_directory(1).with_suffix(".properties")
    cluster.create_topic("t", assignments=[[1, 2, 3]])
    with Load(cluster, "t", rate=500) as load:
        commands.succeed("metadata", "backup", properties, file)
        assert file.stat().st_mode & 0o077 == 0
        assert "never overwritten" in commands.fail("metadata", "restore", properties, file)
        cluster.create_topic("later")
        cluster.kill(1)  # The backup will name it as the leader.
        load.wait_for_progress()
        cluster.kill(2, 3)
        for path in properties.parent.glob("metadata.db*"):
            if path.is_file():
                path.unlink()
        assert "no whole backup" in commands.fail("metadata", "restore", properties, properties)
        assert "There is no" in commands.fail("metadata", "backup", properties, file)
        commands.succeed("metadata", "restore", properties, file)
        cluster.start(1)
        assert cluster.partition("t").leader is None
        cluster.start()
        load.wait_for_progress()
    assert not load.report.anomalies
    cluster.wait_for_identical_replicas("t")
    assert cluster.losses() == []
    assert list(cluster.data_directory(2).glob("stray/*/later-0"))
