"""The supervisor controls the fork server and each broker process through these handles."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from floodmark.errors import FloodmarkError
from floodmark.local.messages import ChildConfig, ChildStatus, Faults, StartServing, as_line
from floodmark.local.plan import BrokerPlan

REPLY_TIMEOUT_S = 10
MAX_OLD_LOG_BYTES = 10 * 2**20


class ForkServer:
    def __init__(
        self, leftovers: Iterable[Path], *, kills_at_end: bool, stderr: IO[str] | None
    ) -> None:
        self._channel, theirs = socket.socketpair()
        module = [sys.executable, "-P", "-m", "floodmark.local.fork_server"]
        with theirs:
            self._process = subprocess.Popen(
                [*module, str(theirs.fileno()), "kill" if kills_at_end else "stop", *leftovers],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # A signal to our process group must spare the fork server.
            )

    def fork(self, child_socket: int, log: int) -> int:
        with suppress(OSError):
            socket.send_fds(self._channel, [b"!"], [child_socket, log])
            if pid := self._channel.recv(4, socket.MSG_WAITALL):
                return int.from_bytes(pid)
        raise FloodmarkError("The process that starts brokers has ended. Start the cluster again.")

    def close(self) -> None:
        """Stop the fork server, and wait until every broker has ended."""
        with self._channel, suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._process.wait()


class BrokerProcess:
    """This object stands for one run of a broker, from its fork to its exit."""

    def __init__(
        self,
        fork_server: ForkServer,
        plan: BrokerPlan,
        faults: Faults,
        on_end: Callable[["BrokerProcess"], None],
        *,
        holds_requests: bool,
    ) -> None:
        self.plan = plan
        self.is_paused = False
        self.has_ended = False
        self.status = ChildStatus()  # This object accumulates every message received.
        self._changed = threading.Condition()
        self._on_end = on_end
        log = plan.log_file
        if log.exists() and log.stat().st_size > MAX_OLD_LOG_BYTES:
            log.replace(log.with_suffix(".log.old"))
        self._child_socket, theirs = socket.socketpair()
        with theirs, log.open("ab") as output:
            self.pid = fork_server.fork(theirs.fileno(), output.fileno())
        unsynced = str(plan.unsynced_file)
        config = ChildConfig(
            plan.settings, unsynced, plan.has_own_machine, faults, holds_requests, plan.tap
        )
        self._send(config)
        threading.Thread(target=self._listen, name=f"floodmark-{plan.id}", daemon=True).start()

    def _listen(self) -> None:
        with self._child_socket, self._child_socket.makefile("rb") as lines, suppress(OSError):
            for line in lines:
                with self._changed:
                    for name, value in msgspec.json.decode(line).items():
                        setattr(self.status, name, value)
                    self._changed.notify_all()
        with self._changed:
            self.has_ended, self.is_paused = True, False
            self._changed.notify_all()
        if self.status.serving:
            self._on_end(self)

    def _send(self, message: msgspec.Struct) -> None:
        with suppress(OSError):
            self._child_socket.sendall(as_line(message))

    def _await(self, condition: Callable[[], bool], limit_s: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.has_ended or condition(), limit_s)

    def await_registered(self, limit_s: float) -> bool:
        return self._await_start(lambda: self.status.registered, limit_s)

    def start_serving(self, topics: dict[str, int | None]) -> None:
        self._send(StartServing(topics))

    def await_ready(self, limit_s: float | None = None) -> bool:
        status = self.status
        is_in_time = self._await_start(lambda: status.serving or bool(status.topic_error), limit_s)
        if status.topic_error:
            raise FloodmarkError(f"--topic failed. {status.topic_error}")
        return is_in_time

    def _await_start(self, condition: Callable[[], bool], limit_s: float | None) -> bool:
        """Return False if the time ran out. Raise if the broker ended while starting."""
        is_in_time = self._await(condition, limit_s)
        if self.has_ended and not (self.status.serving or self.status.topic_error):
            command = self.plan.restore_command
            ending = self.exit_reason.replace("`floodmark metadata restore`", f"`{command}`")
            raise FloodmarkError(f"Broker {self.plan.id} did not start. {ending}")
        return is_in_time

    def await_end(self, limit_s: float | None = None) -> bool:
        return self._await(lambda: False, limit_s)

    @property
    def exit_reason(self) -> str:
        """Return a sentence that says how the process ended."""
        status = self.status.exit_status or 0
        if status < 0:
            return f"It was killed by {signal.Signals(-status).name}."
        plain = f"It failed: see {self.plan.log_file}." if status else "It was stopped."
        return self.status.failure or plain

    def apply_faults(self, faults: Faults) -> None:
        """Send the faults and wait until they apply. A paused broker applies them on resuming."""
        self._send(faults)
        if not self.is_paused:
            self._await(lambda: self.status.applied >= faults.serial, REPLY_TIMEOUT_S)

    def send_signal(self, number: signal.Signals) -> None:
        if self.status.exit_status is None and not self.has_ended:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def pause(self) -> None:
        if not self.is_paused:
            self.status.paused = False
            self.send_signal(signal.SIGSTOP)
            self._await(lambda: self.status.paused, REPLY_TIMEOUT_S)
            self.is_paused = not self.has_ended

    def resume(self) -> None:
        self.is_paused = False
        self.send_signal(signal.SIGCONT)
