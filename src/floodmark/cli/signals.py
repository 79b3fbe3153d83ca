"""For commands that run until they are told to end."""

import signal
import threading
from contextlib import suppress


def interrupt_on_signals() -> None:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, signal.default_int_handler)


def wait_for_interrupt() -> None:
    interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        # In turns: a signal that reaches another thread does not end this one's wait.
        while not threading.Event().wait(0.2):
            pass
