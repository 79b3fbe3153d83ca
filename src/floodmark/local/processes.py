"""The supervisor's handles on the nursery and on each broker process."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from floodmark.errors import FloodmarkError
from floodmark.local.messages import Faults, News, Orders, StartServing, as_line
from floodmark.local.plan import BrokerPlan

ANSWER_LIMIT_S = 10
MAX_OLD_LOG_BYTES = 10 * 2**20


class Nursery:
    def __init__(self, *, kills_at_end: bool, leftovers: Iterable[Path]) -> None:
        self._channel, theirs = socket.socketpair()
        module = [sys.executable, "-P", "-m", "floodmark.local.nursery"]
        with theirs:
            self._process = subprocess.Popen(
                [*module, str(theirs.fileno()), "kill" if kills_at_end else "stop", *leftovers],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # What ends the supervisor's process group must spare it.
            )

    def fork(self, lifeline: int, log: int) -> int:
        with suppress(OSError):
            socket.send_fds(self._channel, [b"!"], [lifeline, log])
            if pid := self._channel.recv(4, socket.MSG_WAITALL):
                return int.from_bytes(pid)
        raise FloodmarkError("The process that starts brokers has ended. Start the cluster again.")

    def close(self) -> None:
        """Returns when every broker has ended."""
        with self._channel, suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._process.wait()


class BrokerProcess:
    """One run of a broker."""

    def __init__(
        self,
        nursery: Nursery,
        plan: BrokerPlan,
        faults: Faults,
        on_end: Callable[["BrokerProcess"], None],
        *,
        holds_requests: bool,
    ) -> None:
        self.plan = plan
        self.is_paused = False
        self.has_ended = False
        self._news = News()  # All of it so far.
        self._changed = threading.Condition()
        self._on_end = on_end
        log = plan.log_file
        if log.exists() and log.stat().st_size > MAX_OLD_LOG_BYTES:
            log.replace(log.with_suffix(".log.old"))
        self._lifeline, theirs = socket.socketpair()
        with theirs, log.open("ab") as output:
            self.pid = nursery.fork(theirs.fileno(), output.fileno())
        self._send(
            Orders(
                plan.settings, str(plan.unsynced_file), plan.has_own_machine, faults, holds_requests
            )
        )
        threading.Thread(target=self._listen, name=f"floodmark-{plan.id}", daemon=True).start()

    def _listen(self) -> None:
        with self._lifeline, self._lifeline.makefile("rb") as lines, suppress(OSError):
            for line in lines:
                with self._changed:
                    for name, value in msgspec.json.decode(line).items():
                        setattr(self._news, name, value)
                    self._changed.notify_all()
        with self._changed:
            self.has_ended, self.is_paused = True, False
            self._changed.notify_all()
        if self._news.serving:
            self._on_end(self)

    def _send(self, message: msgspec.Struct) -> None:
        with suppress(OSError):
            self._lifeline.sendall(as_line(message))

    def _await(self, condition: Callable[[], bool], limit_s: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.has_ended or condition(), limit_s)

    def await_registered(self, limit_s: float) -> bool:
        return self._await_start(lambda: self._news.registered, limit_s)

    @property
    def awaited_brokers(self) -> set[int]:
        return set(self._news.awaited)

    def start_serving(self, topics: dict[str, int | None]) -> None:
        self._send(StartServing(topics))

    def await_ready(self, limit_s: float | None = None) -> bool:
        news = self._news
        is_settled = self._await_start(lambda: news.serving or bool(news.topic_error), limit_s)
        if news.topic_error:
            raise FloodmarkError(f"--topic failed. {news.topic_error}")
        return is_settled

    def _await_start(self, has_got_there: Callable[[], bool], limit_s: float | None) -> bool:
        """False if the time ran out. Raises if the broker ended on its way."""
        is_settled = self._await(has_got_there, limit_s)
        if self.has_ended and not (self._news.serving or self._news.topic_error):
            # The user wrote no properties file, and cannot know which one the command takes.
            command = f"floodmark metadata restore {shlex.quote(str(self.plan.properties))}"
            ending = self.ending.replace("`floodmark metadata restore`", f"`{command}`")
            raise FloodmarkError(f"Broker {self.plan.id} did not start. {ending}")
        return is_settled

    @property
    def partition_counts(self) -> dict[str, int]:
        """Of the topics that `start_serving` named, once the broker is ready."""
        return self._news.partition_counts

    def await_end(self, limit_s: float | None = None) -> bool:
        return self._await(lambda: False, limit_s)

    @property
    def ending(self) -> str:
        """How it ended, as a sentence."""
        status = self._news.exit_status or 0
        if status < 0:
            return f"It was killed by {signal.Signals(-status).name}."
        plain = f"It failed: see {self.plan.log_file}." if status else "It was stopped."
        return self._news.failure or plain

    def impose(self, faults: Faults) -> None:
        """Returns once they are in force; or at once, if they will be when it resumes."""
        self._send(faults)
        if not self.is_paused:
            self._await(lambda: self._news.applied >= faults.serial, ANSWER_LIMIT_S)

    def send(self, number: signal.Signals) -> None:
        if self._news.exit_status is None and not self.has_ended:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def pause(self) -> None:
        if not self.is_paused:
            self._news.paused = False
            self.send(signal.SIGSTOP)
            self._await(lambda: self._news.paused, ANSWER_LIMIT_S)
            self.is_paused = not self.has_ended

    def resume(self) -> None:
        self.is_paused = False
        self.send(signal.SIGCONT)
