"""These helpers run the `floodmark` command as a user does."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.support.programs import wait_until

FLOODMARK = (sys.executable, "-m", "floodmark")


def run(*arguments, stdin=b"", program=FLOODMARK, **options):
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=800, **options)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done


def succeed(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def report(*arguments):
    return json.loads(succeed(*arguments, "--json"))


def fail(*arguments, status=1, **options):
    """Expect the command to fail, and return its one error line."""
    done = run(*arguments, **options)
    assert done.returncode == status, done
    (line,) = [line for line in done.stderr.decode().splitlines() if line.startswith("Error: ")]
    return line


class Running:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return wait_until(found, repr(pattern), 60)

    def broker_pids(self):
        self.wait_for("Ctrl-C stops")
        rows = re.findall(r"(?m)^([0-9]+) +[0-9]+ +([0-9]+) ", self.output)
        return {int(id): int(pid) for id, pid in rows}


@contextmanager
def running(log, *arguments, program=FLOODMARK, **options):
    with log.open("wb") as output:
        command = [*program, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield Running(process, log)
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(60)
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()
