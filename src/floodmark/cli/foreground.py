"""Running a user's command as if the shell had started it."""

import os
import signal
import sys
from collections.abc import Mapping

from floodmark.cli.output import note

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80


class Foreground:
    """Holds signals back from now on, to pass them to the command. Make it before any thread."""

    def __init__(self) -> None:
        self._ending = {each for each in _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN}
        self._awaited = {*_PASSED_ON, signal.SIGCHLD}
        signal.signal(signal.SIGCHLD, lambda *_: None)  # macOS discards it without a handler.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._awaited)

    def early_status(self) -> int | None:
        """Return the exit status for a signal that has come before the command, if one has."""
        return next((128 + each for each in signal.sigpending() & self._ending), None)

    def run(self, command: tuple[str, ...], environment: Mapping[str, str]) -> int:
        """Return the command's exit status, as a shell reports it."""
        pid = self._spawn(command, environment)
        while True:
            number, is_from_keyboard = self._next_signal()
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                code = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
            # A terminal signals the whole process group, and many programs take a second Ctrl-C
            # as an order to quit without cleaning up.
            has_it_already = is_from_keyboard and os.getpgid(pid) == os.getpgrp()
            if number != signal.SIGCHLD and not has_it_already:
                os.kill(pid, number)

    def _spawn(self, command: tuple[str, ...], environment: Mapping[str, str]) -> int:
        try:
            return os.posix_spawnp(
                command[0],
                command,
                environment,
                setsigmask=self._mask,
                setsigdef=_IGNORED_BY_PYTHON,
            )
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            cure = "Check its name, and PATH." if is_missing else "Name an executable file."
            note(f"Error: Cannot run {command[0]}: {error.strerror}. {cure}")
            sys.exit(127 if is_missing else 126)

    def _next_signal(self) -> tuple[int, bool]:
        if sys.platform == "linux":
            info = signal.sigwaitinfo(self._awaited)
            return info.si_signo, info.si_signo in _FROM_KEYBOARD and info.si_code == _SI_KERNEL
        number = signal.sigwait(self._awaited)  # macOS does not tell who sent a signal.
        return number, number in _FROM_KEYBOARD and any(map(os.isatty, range(3)))
