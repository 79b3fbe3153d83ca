"""`floodmark run` is to its command what a shell would be, and leaves nothing behind."""

import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.commands import FLOODMARK, fail, run
from tests.support.programs import wait_until

# The program exits with the number of SIGINTs that came before SIGTERM.
COUNTS_SIGNALS = """
import signal, sys
signal.signal(signal.SIGINT, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
count = 0
print("ready", flush=True)
while signal.sigwait([signal.SIGINT, signal.SIGTERM]) == signal.SIGINT:
    count += 1
    print("interrupted", flush=True)
sys.exit(count)
"""
ONE_BROKER = ("run", "--brokers", "1", "--")


@pytest.fixture
def where(tmp_path):
    """Options for a process, whose files and children must all be gone when the test ends."""
    with tempfile.TemporaryDirectory() as temporary:  # `tmp_path` may be too long for a socket.
        yield {"cwd": tmp_path, "env": os.environ | {"TMPDIR": temporary}}
        processes = psutil.process_iter(["cwd"])
        assert [each for each in processes if each.info["cwd"] == str(tmp_path)] == []
        # Other commands keep this user's folder of control sockets.
        left = {each.name for each in Path(temporary).rglob("*")} - {f"floodmark-{os.getuid()}"}
        assert (left, os.listdir(tmp_path)) == (set(), [])


def test_the_command_gets_the_streams_and_a_cluster_that_it_can_break(where):
    script = """
        floodmark produce orders -b $BROKERS
        floodmark fault kill --leader-of orders:1 -b $BROKERS | grep Aimed >&2
        floodmark fault status | grep -c running >&2
        floodmark down
        floodmark topic describe orders -b $BROKERS | head -1 >&2
        floodmark fault start >/dev/null
        floodmark consume orders -b $BROKERS
        exit ${KAFKA_BOOTSTRAP_SERVERS:-7}
    """.replace("floodmark", shlex.join(FLOODMARK))
    options = "--brokers 2 --topic orders:5 --env BROKERS --override min.insync.replicas=1"
    done = run("run", *options.split(), "sh", "-c", script, stdin=b"hello\n", **where)
    assert (done.returncode, done.stdout) == (7, b"hello\n"), done.stderr
    errors = done.stderr.decode()
    assert re.search(r"Aimed at broker [12]\.\n1\n", errors)
    assert "belongs to `floodmark run`" in errors
    assert "5 partition(s), replication factor 2, min in sync 1" in errors


def test_a_command_that_a_signal_ends(where):
    done = run(*ONE_BROKER, "sh", "-c", "echo $KAFKA_BOOTSTRAP_SERVERS; kill -PIPE $$", **where)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")
    assert done.stdout.startswith(b"127.0.0.1:")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["no-such-program"], 127, "Cannot run no-such-program: No such file"),
        ([os.devnull], 126, "Name an executable file"),
        (["--topic", "a.b", "--topic", "a_b", "touch", "ran"], 1, "collides"),
        (["--override", "num.partitions=many", "touch", "ran"], 1, "num.partitions"),
        (["--env", "A=b", "touch", "ran"], 2, "only the name"),
    ],
)
def test_a_command_that_cannot_run(where, arguments, status, words):
    assert words in fail("run", "--brokers", 1, *arguments, status=status, **where)


def test_each_signal_reaches_the_command_once(where):
    def take_terminal():
        os.login_tty(theirs)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    keyboard, theirs = pty.openpty()
    command = [*FLOODMARK, *ONE_BROKER, sys.executable, "-c", COUNTS_SIGNALS]
    with (
        subprocess.Popen(command, preexec_fn=take_terminal, **where) as process,
        open(keyboard, "r+b", buffering=0) as terminal,
    ):
        os.close(theirs)
        assert b"ready" in terminal.readline()
        # While `run` is stopped, a second SIGINT from it cannot merge with the terminal's.
        process.send_signal(signal.SIGSTOP)
        terminal.write(b"\x03")
        assert b"interrupted" in terminal.readline()
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.wait(60) == 1


@pytest.mark.parametrize("moment", ["starting", "running"])
def test_an_interrupt_from_another_process(where, moment):
    command = [*FLOODMARK, *ONE_BROKER, "sh", "-c", "echo ready; exec sleep 100"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        # A shell's background jobs, as these tests may be, inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **where,
    ) as process:
        if moment == "starting":
            wait_until(lambda: os.listdir(where["env"]["TMPDIR"]), "the cluster's folder")
        else:
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
