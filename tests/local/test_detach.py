"""A script starts a cluster with `up --detach`, breaks it with `fault`, and ends it with `down`."""

import json
import os
import signal
import socket
import urllib.request

import psutil
import pytest

from tests.support.commands import fail, report, run, running, succeed
from tests.support.members import member
from tests.support.programs import free_ports, wait_until


def processes_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    if processes_in(tmp_path):
        run("down", "--data", tmp_path / "floodmark-data")
        pytest.fail("A cluster was left running.")


def test_detach_prints_only_the_address_and_lets_go_of_every_pipe(folder):
    reader, writer = os.pipe()
    arguments = ("up", "--detach", "--brokers", 1, "--port", 0, "--no-ui")
    address = succeed(*arguments, cwd=folder, pass_fds=[writer]).decode().removesuffix("\n")
    os.close(writer)
    with open(reader) as extra:
        assert extra.read() == ""
    assert "locked by another" in fail(*arguments, cwd=folder)
    assert len(report("cluster", "describe", "-b", address)["brokers"]) == 1
    succeed("down", cwd=folder)
    assert processes_in(folder) == []
    assert (folder / "floodmark-data/broker-1/clean-stop.json").exists()
    assert "No `floodmark up`" in fail("down", "-b", address)


def test_json_gives_every_port_and_faults_aim_at_leaders_and_groups(folder):
    metrics = free_ports(3)
    options = ["--port", 0, "--ui-port", 0, "--topic", "t:3"]
    options += ["--override", f"floodmark.metrics.listener=127.0.0.1:{metrics[0]}"]
    options += ["--override", "offsets.topic.num.partitions=1"]
    up = json.loads(succeed("up", "--detach", "--json", *options, cwd=folder))
    servers, where = up["bootstrap_servers"], ("--data", up["data"])
    assert servers == ",".join(f"127.0.0.1:{each['port']}" for each in up["brokers"])
    assert [each["metrics_port"] for each in up["brokers"]] == metrics
    assert urllib.request.urlopen(f"http://127.0.0.1:{metrics[2]}/health").status == 200
    assert up["dashboard"].endswith(f":{up['ui_port']}")

    with member(servers, "g", "t", client_id="app") as app:
        wait_until(lambda: app.assignments, "the member to join")
        picks = ("--group", "g", "--client-id", "app", "--after", 1)
        succeed("fault", "delay-requests", "Heartbeat", 1, *picks, *where)
        succeed("fault", "rebalance", "g", *where)
        wait_until(lambda: app.assignments == 2, "a rebalance")
        expired = report("fault", "expire-member", "g", "--member", "app", *where)
        assert expired["expired_member"].startswith("app-")
        wait_until(lambda: app.assignments == 3, "the member to join again")
    strike = "Heartbeat (group 'g', client_id 'app'): delayed by 1 ms, 1 of 1"
    assert strike in (folder / "floodmark-data/faults.log").read_text()

    coordinator = report("group", "describe", "g", "-b", servers)["coordinator"]
    slowed = report("fault", "slow", "--coordinator-of", "g", 1, *where)["brokers"]
    assert [each["id"] for each in slowed if each["delay_ms"]] == [coordinator]
    leader = report("topic", "describe", "t", "-b", servers)[0]["partitions"][2]["leader"]
    killed = report("fault", "kill", "--leader-of", "t:2", *where)
    assert [b["id"] for b in killed["brokers"] if b["state"] == "down"] == [leader]
    assert killed["aimed_at"] == [leader]
    assert "0 to 2, not 3" in fail("fault", "kill", "--leader-of", "t:3", *where)
    assert "does not exist" in fail("fault", "kill", "--coordinator-of", "absent", *where)
    assert "Name 2 broker(s)" in fail("fault", "cut", "--leader-of", "t:0", *where, status=2)
    assert f"Broker {leader} (pid" in (folder / "floodmark-data/up.log").read_text()

    succeed("down", "-b", servers)
    assert processes_in(folder) == []
    for port in (up["ui_port"], *metrics, *(each["port"] for each in up["brokers"])):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))


def test_a_failed_start_is_reported(folder):
    options = ("--port", 0, "--brokers", 1, "--no-ui", "--topic", "a.b", "--topic", "a_b")
    assert "Topic 'a_b' collides" in fail("up", "--detach", *options, cwd=folder)


@pytest.mark.parametrize("by", ["down", "signal"])
def test_a_start_that_cannot_finish_can_be_ended(folder, by):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = ["--port", 0, "--brokers", 1, "--no-ui"]
        options += ["--zookeeper", f"127.0.0.1:{silent.getsockname()[1]}"]
        with running(folder / "out", "up", "--detach", *options, cwd=folder) as up:
            with silent.accept()[0]:
                if by == "down":
                    succeed("down", cwd=folder)
                else:
                    up.process.send_signal(signal.SIGTERM)
                assert up.process.wait(60) == 1
            assert "stopped before it was ready" in up.output
