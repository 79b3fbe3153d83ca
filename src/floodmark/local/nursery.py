"""The parent of a local cluster's brokers: `python -m floodmark.local.nursery CHANNEL MODE PATH...`

It imports the broker once and forks it for each start, which then takes milliseconds. It also
outlives a supervisor that is killed, to end the brokers and remove the given paths. With the mode
`kill` the brokers get no time to stop.
"""

import gc
import os
import select
import shutil
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from floodmark.local.child import run_child
from floodmark.local.messages import News, as_line
from floodmark.metadata.stores import sqlite  # noqa: F401  (So that each broker need not.)

STOP_LIMIT_S = 30
_PARENT_CHECK_S = 0.5


class _Nursery:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lifelines: dict[int, socket.socket] = {}  # By process id.
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, signal.default_int_handler)

    def serve(self) -> None:
        # A fork of the supervisor may hold its end of the channel open, so watch the process too.
        parent = os.getppid()
        while os.getppid() == parent:
            if self._wait(self._channel):
                _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 2)
                if not descriptors:
                    return
                # Until a child has reset the handler that it inherits, a SIGTERM to it is lost.
                # And one to this process must not keep it from noting the child.
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
                pid = self._fork(*descriptors)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
                self._channel.sendall(pid.to_bytes(4))

    def _wait(self, *others: socket.socket) -> bool:
        ready = select.select([self._alarm, *others], [], [], _PARENT_CHECK_S)[0]
        if self._alarm in ready:
            self._alarm.recv(4096)
        self._reap()
        return any(each in ready for each in others)

    def _fork(self, lifeline: int, log: int) -> int:
        own = socket.socket(fileno=lifeline)
        if pid := os.fork():
            os.close(log)
            self._lifelines[pid] = own
            return pid
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            for each in (self._channel, self._alarm, self._bell, *self._lifelines.values()):
                each.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            status = run_child(own)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _reap(self) -> None:
        while self._lifelines:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            if not pid:
                return
            has_paused = os.WIFSTOPPED(status)
            code = None if has_paused else os.waitstatus_to_exitcode(status)
            with suppress(OSError):
                self._lifelines[pid].send(as_line(News(paused=has_paused, exit_status=code)))
            if not has_paused:
                self._lifelines.pop(pid).close()

    def end_all(self, limit_s: float) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        deadline = time.monotonic() + limit_s
        for pid in self._lifelines if limit_s else ():
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
        while self._lifelines:
            for pid in self._lifelines if time.monotonic() >= deadline else ():
                os.kill(pid, signal.SIGKILL)
            self._wait()


def main(channel: str, mode: str, *leftovers: str) -> None:
    gc.freeze()  # Collecting would also copy the pages that the brokers share.
    nursery = _Nursery(socket.socket(fileno=int(channel)))
    try:
        with suppress(OSError, KeyboardInterrupt):
            nursery.serve()
    finally:
        nursery.end_all(0 if mode == "kill" else STOP_LIMIT_S)
        for path in leftovers:
            if os.path.isdir(path):
                shutil.rmtree(path, ignore_errors=True)
            else:
                Path(path).unlink(missing_ok=True)
    os._exit(0)  # The supervisor is waiting, and there is nothing to tidy.


if __name__ == "__main__":
    main(*sys.argv[1:])
