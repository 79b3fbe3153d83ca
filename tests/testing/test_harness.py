"""A test cluster works under pytest, xdist and asyncio, and cleans up however a run ends."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from floodmark.testing import Cluster
from tests.support.commands import fail, report, running, succeed
from tests.support.programs import free_ports, wait_until

USER_TESTS = """
import pathlib, time, pytest

def note(cluster):
    pids = " ".join(str(cluster.pid(id)) for id in cluster.brokers)
    pathlib.Path("note").write_text(f"{cluster.bootstrap_servers} {pids}")

def test_fails(floodmark_cluster):
    note(floodmark_cluster)
    floodmark_cluster.create_topic("t")
    floodmark_cluster.pause(2)
    floodmark_cluster.wait_for_isr("t", size=7, timeout=0.1)

def test_hangs(floodmark_cluster):
    floodmark_cluster.pause(2)
    note(floodmark_cluster)
    time.sleep(100)

@pytest.mark.floodmark(brokers=2, config={"num.partitions": 4})
@pytest.mark.parametrize("turn", range(4))
def test_shaped(floodmark_cluster, turn):
    partitions = floodmark_cluster.partitions(floodmark_cluster.create_topic("t"))
    assert [len(each.isr) for each in partitions] == [2] * 4

def test_plain():
    import sys
    assert sorted(m for m in sys.modules if "floodmark" in m) == [
        "floodmark", "floodmark.pytest_plugin"
    ]
"""
SHARING_TESTS = """
import pytest
from confluent_kafka import Producer

@pytest.fixture
def cluster(floodmark_session_cluster):
    yield floodmark_session_cluster
    floodmark_session_cluster.produce("t", "needs a healed cluster", timeout=0)
    floodmark_session_cluster.drop_replies("Produce", times=1000)

def test_breaks(cluster):
    cluster.create_topic("t", replication_factor=4)
    cluster.fail_requests("Produce", "MESSAGE_TOO_LARGE")
    cluster.kill(1)
    cluster.pause(2)
    cluster.isolate(3, clients=True)

def test_finds_it_whole(cluster):
    assert [len(each.isr) for each in cluster.partitions("t")] == [4, 4]
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, "retries": 0})
    producer.produce("t", b"x")
    assert (producer.flush(30), len(cluster.records("t"))) == (0, 2)

def test_fails(cluster):
    cluster.cut(3, 4)
    assert False

@pytest.mark.floodmark(1, config={"log.retention.ms": 5})
def test_a_marker_overrides_some(floodmark_cluster):
    assert floodmark_cluster.brokers == [1]
    assert len(floodmark_cluster.partitions(floodmark_cluster.create_topic("t"))) == 2
"""


@pytest.fixture
def run_pytest(tmp_path):
    (tmp_path / "test_mine.py").write_text(USER_TESTS)
    (tmp_path / "tmp").mkdir()

    def start(*arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", "-q", "--basetemp=base", *arguments],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell's background jobs, as these tests may be, inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


def assert_nothing_is_left(tmp_path):
    servers, *pids = (tmp_path / "note").read_text().split()

    def is_ours(process):
        return str(tmp_path) in " ".join(process.info["cmdline"] or ())

    wait_until(lambda: not any(map(is_ours, psutil.process_iter(["cmdline"]))), "processes to end")
    assert not any(psutil.pid_exists(int(pid)) for pid in pids)
    assert list((tmp_path / "tmp").iterdir()) == []
    for port in re.findall(":([0-9]+)", servers):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(port)))


def test_a_failure_shows_what_was_awaited_and_the_timeline(run_pytest, tmp_path):
    output = run_pytest("-k", "fails").communicate()[0]
    assert "Waited 0.1 s for t to have 7 in sync. Last seen: [Partition(" in output
    timeline = output.partition("Floodmark timeline")[2]
    assert timeline.index("t-0: leading in epoch 0") < timeline.index("FAULT   pause 2")
    assert_nothing_is_left(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_pytest(run_pytest, tmp_path, number):
    with run_pytest("-k", "hangs") as process:
        wait_until(lambda: (tmp_path / "note").exists() and (tmp_path / "note").read_text(), "it")
        os.killpg(process.pid, number)
        assert "passed" not in process.communicate()[0]
    assert_nothing_is_left(tmp_path)


def test_the_shared_cluster_is_shaped_by_the_ini_and_healed_after_each_test(run_pytest, tmp_path):
    (tmp_path / "test_sharing.py").write_text(SHARING_TESTS)
    ini = "[pytest]\nfloodmark_brokers = 4\nfloodmark_config =\n  num.partitions=2\n"
    (tmp_path / "pytest.ini").write_text(ini)
    output = run_pytest("test_sharing.py").communicate()[0]
    assert re.search("1 failed, 3 passed in", output), output
    assert re.findall("FAULT +(.*)", output.partition("Floodmark timeline")[2]) == ["cut 3,4"]


def test_the_plugin_works_under_xdist(run_pytest, tmp_path):
    assert "4 passed" in run_pytest("-n", "2", "-k", "shaped").communicate()[0]
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_run_without_a_cluster_imports_only_the_plugin(run_pytest):
    assert "1 passed" in run_pytest("-k", "plain").communicate()[0]


def test_a_cluster_works_inside_an_event_loop():
    async def use():
        async with Cluster(brokers=1) as cluster:
            return cluster.partition(cluster.create_topic("t")).replicas

    assert asyncio.run(use()) == [1]


def test_reset_empties_and_heals(store):
    with Cluster(zookeeper=store) as cluster:
        servers = cluster.bootstrap_servers
        succeed("produce", cluster.create_topic("t"), "-b", servers, stdin=b"x\n")
        cluster.kill(1)
        cluster.pause(2)
        cluster.isolate(3, clients=True)
        cluster.reset()
        assert (report("topic", "list", "-b", servers), cluster.losses()) == ([], [])
        cluster.wait_for_isr(cluster.create_topic("t"), size=3)
        assert cluster.records("t") == []


def test_fault_commands_reach_up_and_no_other_broker(tmp_path):
    port, other = free_ports(3)[0], free_ports(1)[0]
    where = ("-b", f"127.0.0.1:{port}")

    def states(*action):
        found = report("fault", *action, *where)["brokers"]
        return [each["cut_from"] or each["state"] for each in found]

    with running(tmp_path / "up.log", "up", "--port", port, "--topic", "t", cwd=tmp_path) as up:
        up.wait_for("is ready")
        succeed("fault", "fail-requests", "Produce", "MESSAGE_TOO_LARGE", cwd=tmp_path)
        assert "too large" in fail("produce", "t", *where, stdin=b"x\n")
        assert states("cut", 2, 3) == ["running", ["3"], ["2"]]
        assert states("heal") == ["running"] * 3
        assert "--yes" in fail("fault", "wipe", 1, *where)
        assert "no broker 4" in fail("fault", "kill", 4, *where)
        assert states("pause", 2) == ["running", "paused", "running"]
        assert states("kill", 1, 2, 3) == ["down"] * 3
        assert states("start") == ["running"] * 3
        succeed("produce", "t", *where, stdin=b"x\n")
    assert "No `floodmark up`" in fail("fault", "status", *where)

    listener = f"listeners=PLAINTEXT://127.0.0.1:{other}"
    with running(tmp_path / "log", "broker", "--override", listener, cwd=tmp_path) as alone:
        alone.wait_for("serving on")
        assert "take no faults" in fail("fault", "kill", 1, "-b", f"127.0.0.1:{other}")
