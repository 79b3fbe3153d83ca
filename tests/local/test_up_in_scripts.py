"""`floodmark up` as a script runs it: in the background, with clients and signals at any time."""

import os
import signal
import time
from contextlib import suppress

import psutil
import pytest

from floodmark.admin.client import Target, UnreachableError, parse_servers
from tests.support.commands import fail, report, running, succeed
from tests.support.programs import free_ports, wait_until

BROKERS = 4  # This is not the default, so a later `up` has to find the number out.
TOPICS = {f"topic-{number}": number + 2 for number in range(8)}
TOPIC_FLAGS = [f"--topic={name}:{partitions}" for name, partitions in TOPICS.items()]
STOP_LIMIT_S = 25  # After 30 s the supervisor gives up on a broker, and kills it.


@pytest.fixture
def port():
    return free_ports(BROKERS)[0]


def up_in(folder, port, *arguments, **options):
    options |= {"cwd": folder, "start_new_session": True}
    return running(folder / "up.log", "up", "--no-ui", "--port", port, *arguments, **options)


def processes_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


def test_the_first_answer_to_any_client_shows_every_broker_and_topic(tmp_path, port):
    target = Target(parse_servers(f"127.0.0.1:{port}"))

    def metadata_that_creates_missing_topics():
        with suppress(UnreachableError):
            return target.run(lambda admin: admin.metadata(list(TOPICS), auto_create=True))

    where = ("-b", f"127.0.0.1:{port + 1}")
    with (
        running(tmp_path / "wait.log", "cluster", "wait", "--json", *where) as wait,
        up_in(tmp_path, port, *TOPIC_FLAGS) as up,
    ):
        first = wait_until(metadata_that_creates_missing_topics, "an answer", 60)
        assert {each.name: len(each.partitions) for each in first.topics} == TOPICS
        assert len(first.brokers) == 3
        assert wait.process.wait(60) == 0
        assert f'"partitions": {sum(TOPICS.values())},' in wait.output
        succeed("fault", "status", *where)
        up.wait_for("is ready")
    with up_in(tmp_path, port, "--topic", "topic-0:5", "--topic", "new") as up:
        up.wait_for("is ready")
        assert "topic-0 exists with 2 partition(s)" in up.output
        assert report("cluster", "describe", *where)["partitions"] == sum(TOPICS.values()) + 1


def test_a_topic_that_cannot_be_created_stops_the_brokers_cleanly(tmp_path, port):
    colliding = ("--topic", "a.b", "--topic", "a_b")
    assert "--topic failed. Topic 'a_b' collides" in fail(
        "up", "--no-ui", "--port", port, *colliding, cwd=tmp_path
    )
    assert len(list(tmp_path.glob("floodmark-data/broker-*/clean-stop.json"))) == 3
    assert processes_in(tmp_path) == []


@pytest.mark.parametrize(
    ("moment", "number"),
    [
        (".up.lock", signal.SIGINT),
        ("broker-2.log", signal.SIGINT),
        ("metadata.db", signal.SIGTERM),
        ("broker-1/topic-0-*", signal.SIGINT),
    ],
)
def test_a_signal_during_the_first_start(tmp_path, port, moment, number):
    with up_in(tmp_path, port, "--brokers", BROKERS, *TOPIC_FLAGS) as up:
        while not any((tmp_path / "floodmark-data").glob(moment)):
            assert up.process.poll() is None, up.output
            time.sleep(0.001)
        for _ in range(2):  # An impatient user, or `timeout`, sends the signal twice.
            os.killpg(up.process.pid, number)
        assert up.process.wait(STOP_LIMIT_S) == 0
        assert processes_in(tmp_path) == []
    with up_in(tmp_path, port, *TOPIC_FLAGS) as up:
        assert len(up.broker_pids()) == BROKERS
        succeed("cluster", "wait", "--in-sync", "-b", f"127.0.0.1:{port}")


# Each of these hooks holds a process at one point of its start until the signal has come.
IN_A_NEW_BROKER = """
def hold():
    open("held", "w").close()
    while signal.SIGTERM not in signal.sigpending():
        time.sleep(0.01)
os.register_at_fork(after_in_child=hold)
"""
IN_AN_IMPORT = """
def hold(event, arguments):
    if event == "import" and arguments[0] == "click":
        open("held", "w").close()
        time.sleep(60)
sys.addaudithook(hold)
"""


@pytest.mark.parametrize("hook", [IN_A_NEW_BROKER, IN_AN_IMPORT], ids=["fork", "import"])
def test_ctrl_c_before_a_process_has_its_own_handlers(tmp_path, port, hook):
    (tmp_path / "sitecustomize.py").write_text(f"import os, signal, sys, time\n{hook}")
    options = {
        "env": os.environ | {"PYTHONPATH": str(tmp_path)},
        # A shell's background jobs, as these tests may be, inherit an ignored SIGINT.
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with up_in(tmp_path, port, **options) as up:
        wait_until((tmp_path / "held").exists, "the process to get there")
        os.killpg(up.process.pid, signal.SIGINT)
        up.process.wait(STOP_LIMIT_S)
        assert processes_in(tmp_path) == []
