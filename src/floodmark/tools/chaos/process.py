"""A process of the user's, with all its children. None of them outlives `chaos`."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

import click
import psutil

from floodmark.errors import FloodmarkError

MAX_KEPT_BYTES = 1 << 16
_POLL_S = 0.005
_LINES_SHOWN = 8
# Its input closes when this process ends, even by `kill -9`. It then kills the user's processes.
_WATCHDOG = 'read line; exec "$0" -P -m floodmark.tools.chaos.process "$1"'


class Process:
    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], *, stdout: int | None = None
    ) -> None:
        """The end of standard error is kept, with standard output unless `stdout` takes that."""
        self._output = b""
        self._pipe, written = os.pipe()
        try:
            self._process = subprocess.Popen(
                command,
                env={"PYTHONUNBUFFERED": "1", **os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=written if stdout is None else stdout,
                stderr=written,
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._pipe)
            raise FloodmarkError(f"Cannot run {command[0]}: {error.strerror}.") from None
        finally:
            os.close(written)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, sys.executable, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._is_closed = False
        os.set_blocking(self._pipe, False)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if not (chunk := os.read(self._pipe, MAX_KEPT_BYTES)):
                asyncio.get_running_loop().remove_reader(self._pipe)
            self._output = (self._output + chunk)[-MAX_KEPT_BYTES:]

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    @property
    def last_lines(self) -> list[str]:
        lines = click.unstyle(self._output.decode(errors="replace")).expandtabs(4).splitlines()
        return [line[:300] for line in lines if line.strip()][-_LINES_SHOWN:]

    def freeze(self) -> None:
        """The group is stopped first, since the search for other processes takes some time."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGSTOP)
        self.send_signal(signal.SIGSTOP)

    def send_signal(self, number: signal.Signals) -> None:
        if not self._is_closed:
            _signal_all(self._process.pid, number)

    async def wait(self, limit_s: float) -> int | None:
        """Return the exit status, or None if the time runs out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                while self.exit_status is None:
                    await asyncio.sleep(_POLL_S)
        return self.exit_status

    def kill(self) -> None:
        """End the process and its children, and free all that it holds. This may be repeated."""
        if self._is_closed:
            return
        self.send_signal(signal.SIGKILL)
        self._is_closed = True
        self._process.wait()
        with self._watchdog:
            self._watchdog.kill()
        self._read()
        asyncio.get_running_loop().remove_reader(self._pipe)
        os.close(self._pipe)


def _signal_all(leader: int, number: signal.Signals) -> None:
    """Signal a session and its descendants. A wrapper such as `timeout` makes a new group."""
    found = []
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.getsid(process.pid) == leader:
                found.append(process)
    with suppress(psutil.Error):
        found += [each for each in psutil.Process(leader).children(True) if each not in found]
    # The group's signal also reaches a child that is being forked just now.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
    for process in found:
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) != leader:
                process.send_signal(number)


if __name__ == "__main__":
    _signal_all(int(sys.argv[1]), signal.SIGKILL)
