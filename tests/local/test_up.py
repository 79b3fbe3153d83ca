"""`floodmark up` and `floodmark broker`: how they start and stop, and why they refuse to start."""

import json
import os
import shlex
import shutil
import signal
import socket

import psutil
import pytest
from click.testing import CliRunner

from floodmark.cli.main import main
from floodmark.local.control import ports_beside
from tests.support.commands import fail, report, running, succeed
from tests.support.programs import free_ports, wait_until


@pytest.fixture
def port():
    return free_ports(3)[0]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def broker(port, data, *settings):
    pairs = [f"listeners=PLAINTEXT://127.0.0.1:{port}", f"log.dirs={data}", *settings]
    return ["broker", *(part for pair in pairs for part in ("--override", pair))]


def test_up_keeps_data_and_says_how_to_bring_a_killed_broker_back(tmp_path, port):
    up_here = ("up", "--port", port, "--data", tmp_path / "my dätä", "--topic", "t:2")
    where = ("-b", f"127.0.0.1:{port}")
    with running(tmp_path / "up.log", *up_here) as up:
        pids = up.broker_pids()
        assert f"127.0.0.1:{port},127.0.0.1:{port + 1}," in up.output
        succeed("produce", "t", *where, stdin=b"kept\n")
        os.kill(pids[2], signal.SIGKILL)
        hint = up.wait_for(r"Bring it back with: .*floodmark'? (fault start .*)\n")[1]
        assert "killed by SIGKILL" in up.output
        wait_until(
            lambda: not report("cluster", "describe", *where)["brokers"][1]["running"], "fencing"
        )
        assert "2 of 3" in fail("cluster", "wait", "--brokers", 3, "--timeout", 2, *where)
        with running(tmp_path / "broker.log", "broker", tmp_path / "my dätä/broker-2.properties"):
            succeed("cluster", "wait", "--brokers", 3, "--in-sync", *where)
            assert "started by hand" in fail("fault", "wipe", 2, "--yes", *where)
        succeed(*shlex.split(hint))
        succeed("cluster", "wait", "--brokers", 3, "--in-sync", *where)
    assert up.process.returncode == 0
    assert all(map(is_gone, pids.values()))
    with running(tmp_path / "up.log", *up_here) as up:
        up.wait_for("is ready")
        assert succeed("consume", "t", *where) == b"kept\n"


def test_the_default_address_outlives_the_first_broker(tmp_path, port, monkeypatch):
    monkeypatch.setattr("floodmark.cli.remote.DEFAULT_PORT", port)
    with running(tmp_path / "up.log", "up", "--port", port, "--topic", "t", cwd=tmp_path) as up:
        up.wait_for("is ready")
        succeed("fault", "kill", 1, cwd=tmp_path)
        assert CliRunner().invoke(main, ["topic", "list"]).exit_code == 0
        up.process.kill()
        wait_until(lambda: not ports_beside(port), "the ports of a dead cluster to be forgotten")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_broker_outlives_up(tmp_path, port, number):
    with running(tmp_path / "up.log", "up", "--port", port, cwd=tmp_path) as up:
        pids = up.broker_pids().values()
        up.process.send_signal(number)
        wait_until(lambda: all(map(is_gone, pids)), "the brokers to end")


def test_one_broker_lowers_the_factor_and_may_go_by_another_name(tmp_path, port):
    shape = ("--brokers", 1, "--advertise", "localhost", "--topic", "t")
    with running(tmp_path / "up.log", "up", "--port", port, *shape, cwd=tmp_path) as up:
        up.wait_for(f"Bootstrap servers: localhost:{port}")
        succeed("produce", "t", "-b", f"127.0.0.1:{port}", stdin=b"x")
        (view,) = report("cluster", "describe", "-b", f"127.0.0.1:{port}")["brokers"]
        assert (view["address"], view["replicas"]) == (f"localhost:{port}", 1)


def test_a_busy_port_is_refused(tmp_path, port):
    with socket.create_server(("127.0.0.1", port + 1)):
        assert f"{port + 1}: the port is already in use" in fail("up", "--port", port, cwd=tmp_path)
        assert list(tmp_path.iterdir()) == []
        assert "already in use" in fail(*broker(port + 1, tmp_path))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("min.insync.replica=2", "Did you mean min.insync.replicas?"),
        ("min.insync.replicas=none", "whole number"),
        ("log.dirs=x", "use --data"),
    ],
)
def test_a_bad_setting_is_refused(tmp_path, port, setting, words):
    assert words in fail("up", "--port", port, "--override", setting, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_an_unreachable_store_is_explained(tmp_path, port):
    nowhere = f"127.0.0.1:{free_ports(1)[0]}"
    assert "Start ZooKeeper" in fail("up", "--port", port, "--zookeeper", nowhere, cwd=tmp_path)
    (tmp_path / "notes.txt").write_text("not a database " * 20)
    store = f"metadata.store={tmp_path / 'notes.txt'}"
    assert "not a database" in fail(*broker(port, tmp_path / "data", store))


def test_a_locked_directory_and_a_duplicate_id_are_refused(start_cluster, tmp_path, port):
    cluster = start_cluster(brokers=1)
    assert "locked by another" in fail(
        "up", "--port", port, "--data", cluster.data_directory(1).parent
    )
    assert "locked by another" in fail(*broker(port, cluster.data_directory(1)))
    same_store = f"metadata.store={cluster.data_directory(1).with_name('metadata.db')}"
    quick = "broker.session.timeout.ms=1000"
    assert "id 1 is in use" in fail(*broker(port, tmp_path / "other", same_store, quick))
    assert cluster.pid(1)


def test_of_two_copies_of_one_directory_only_the_later_runs(start_cluster, tmp_path, port):
    cluster = start_cluster(brokers=1)
    shutil.copytree(cluster.data_directory(1), tmp_path / "copy")
    same_store = f"metadata.store={cluster.data_directory(1).with_name('metadata.db')}"
    with running(tmp_path / "copy.log", *broker(port, tmp_path / "copy", same_store)):
        wait_until(lambda: cluster.pid(1) is None, "the first to end")
        assert "has registered as broker 1" in cluster.logs()


def test_a_directory_of_another_broker_cluster_or_format_is_refused(start_cluster, tmp_path, port):
    cluster = start_cluster(brokers=1)
    cluster.stop(1)
    data = cluster.data_directory(1)
    assert "holds the data of broker 1" in fail(*broker(port, data, "broker.id=2"))
    assert "belongs to cluster" in fail(
        *broker(port, data, f"metadata.store={tmp_path / 'new.db'}")
    )
    assert "a single broker" in fail("up", "--port", port, "--data", data)
    (data / "floodmark.json").write_text(json.dumps({"format": 99}))
    assert "Upgrade Floodmark" in fail(*broker(port, data))
    kafkas = tmp_path / "kafka"
    kafkas.mkdir()
    (kafkas / "meta.properties").touch()
    assert "Apache Kafka's" in fail(*broker(port, kafkas))
    assert [path.name for path in kafkas.iterdir()] == ["meta.properties"]


def test_a_standalone_broker_takes_its_settings_from_file_and_environment(tmp_path, port):
    text = f"listeners=PLAINTEXT://127.0.0.1:{port}\r\nnum.partitions=2\r\nnum.io.threads=8\r\n"
    (tmp_path / "server.properties").write_text(text)
    options = {"cwd": tmp_path, "env": os.environ | {"KAFKA_NUM_PARTITIONS": "4"}}
    for _ in range(2):
        with running(tmp_path / "log", "broker", "server.properties", **options) as standalone:
            standalone.wait_for("serving on")
            assert "no effect on Floodmark: num.io.threads" in standalone.output
            succeed("produce", "t", "--partition", 3, "-b", f"127.0.0.1:{port}", stdin=b"x\n")
            read = succeed("consume", "t", "-b", f"127.0.0.1:{port}")
    assert read == b"x\nx\n"


def test_a_topic_with_two_partition_counts_is_refused():
    topics = ("--topic", "a:2", "--topic", "a:3")
    result = CliRunner().invoke(main, ["up", "--data", __file__, *topics])
    assert result.exit_code == 2 and "a is given twice" in result.output
