"""Starts, signals and stops the processes of a local cluster. None outlives this one for long."""

import fcntl
import json
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Self

from floodmark.config.sources import write_properties
from floodmark.errors import FloodmarkError
from floodmark.local.plan import BrokerPlan, Plan

STOP_LIMIT_S = 30
MAX_OLD_LOG_BYTES = 10 * 2**20
_READY = b"\n"


class BrokerProcess:
    """One run of a broker."""

    def __init__(self, plan: BrokerPlan) -> None:
        self.plan = plan
        log = plan.log_file
        if log.exists() and log.stat().st_size > MAX_OLD_LOG_BYTES:
            log.replace(log.with_suffix(".log.old"))
        # However this process ends, the system closes its end, and the broker stops.
        self.lifeline, theirs = socket.socketpair()
        with theirs, log.open("ab") as output, tempfile.TemporaryFile("w+") as settings:
            json.dump(plan.settings, settings)
            settings.seek(0)
            module = [sys.executable, "-P", "-m", "floodmark.local.child"]
            self._process = subprocess.Popen(
                [*module, str(theirs.fileno())],
                stdin=settings,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        self.pid = self._process.pid

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def await_ready(self) -> None:
        if self.lifeline.recv(1, socket.MSG_PEEK) != _READY:
            raise FloodmarkError(f"Broker {self.plan.id} did not start. {self.await_end()}")
        self.lifeline.recv(1)

    def await_end(self) -> str:
        """Returns how it ended, as a sentence."""
        with self.lifeline, self.lifeline.makefile("rb") as words:
            reason = words.read().decode(errors="replace").strip()
        status = self._process.wait()
        if status < 0:
            return f"It was killed by {signal.Signals(-status).name}."
        return reason or (f"It failed: see {self.plan.log_file}." if status else "It was stopped.")

    def send(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def reap(self, deadline: float) -> None:
        """Wait for it to exit, and kill it at the deadline."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))
        self._process.kill()
        self._process.wait()
        self.lifeline.close()


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.processes: dict[int, BrokerProcess] = {}  # The latest run of each broker.
        self._held = ExitStack()

    def __enter__(self) -> Self:
        data = self.plan.data
        try:
            data.mkdir(parents=True, exist_ok=True)
            lock = self._held.enter_context((data / ".up.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._held.close()
            raise FloodmarkError(
                f"{data} is locked by another running `floodmark up`. Stop that one, or give "
                "--data another directory."
            ) from None
        except OSError as error:
            raise FloodmarkError(
                f"Cannot use {data}: {error.strerror}. Give --data a directory that this user may "
                "write to."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            try:
                self.stop(*self.processes)
            finally:
                self.kill(*self.processes)

    def start(self, *ids: int) -> None:
        """Start these brokers, or all, and wait until they serve."""
        plans = [each for each in self.plan.brokers if each.id in ids or not ids]
        for plan in plans:
            self.processes[plan.id] = BrokerProcess(plan)
        for plan in plans:
            write_properties(plan.properties, plan.settings)  # For starting it by hand.
        for plan in plans:
            self.processes[plan.id].await_ready()

    def stop(self, *ids: int) -> None:
        self._end(ids, signal.SIGTERM)

    def kill(self, *ids: int) -> None:
        self._end(ids, signal.SIGKILL)

    def pause(self, *ids: int) -> None:
        self._send(ids, signal.SIGSTOP)

    def resume(self, *ids: int) -> None:
        self._send(ids, signal.SIGCONT)

    def _send(self, ids: Iterable[int], number: signal.Signals) -> None:
        for id in ids:
            self.processes[id].send(number)

    def _end(self, ids: tuple[int, ...], number: signal.Signals) -> None:
        self._send(ids, number)
        self.resume(*ids)
        deadline = time.monotonic() + STOP_LIMIT_S
        for id in ids:
            self.processes[id].reap(deadline)
