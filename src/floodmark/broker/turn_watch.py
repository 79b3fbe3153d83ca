"""Measures the turns of a real broker's event loop, and names the work behind a long one.

Nothing here runs in an ordinary turn. A timer raises a signal once the process has used 10 ms of
CPU time, and the signal's handler queues a callback, which runs in the loop's next turn and sets
the timer again. So the loop's CPU time between two such callbacks is an upper bound for every turn
between them. While the callback is overdue, further signals sample the stack.

An idle broker uses no CPU time and so gets no signals. Time that the loop spends frozen, asleep or
waiting for the disk is not counted.
"""

import asyncio
import gc
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from floodmark.broker.heap import OLDEST_GENERATION
from floodmark.broker.request import RequestContext
from floodmark.broker.stats import BrokerStats
from floodmark.events import EventSink, LongTurn
from floodmark.host.interface import NEVER, Clock

LONG_TURN_MS = 100
LOG_INTERVAL_MS = 10_000
_TICK_MS = 10
_SAMPLE_AFTER_MS = 25
_MAX_CLIENT_ID_CHARACTERS = 100


class _Sample(NamedTuple):
    work: str
    client: str = ""
    function: str = ""


_COLLECTION = _Sample("garbage collection")


class TurnWatch:
    """Use this on the main thread, which must run the loop."""

    def __init__(self, clock: Clock, emit: EventSink, stats: BrokerStats | None) -> None:
        self._clock = clock
        self._emit = emit
        self._stats = stats
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._began_ms = self._sampled_ms = _cpu_ms()
        self._is_running = self._is_callback_queued = self._is_collecting = False
        self._spent_ms: Counter[str] = Counter()  # These two are keyed by the name of the work.
        self._samples: dict[str, _Sample] = {}
        self._delay_ms = _TICK_MS
        self._logged_ms = NEVER

    @contextmanager
    def running(self) -> Iterator[None]:
        self._is_running = True
        signal.signal(signal.SIGPROF, self._on_signal)
        signal.siginterrupt(signal.SIGPROF, False)
        gc.callbacks.append(self._on_collection)
        _set_timer(_TICK_MS)
        try:
            yield
        finally:
            self._is_running = False
            _set_timer(0)
            signal.signal(signal.SIGPROF, signal.SIG_IGN)  # By default it would end the process.
            gc.callbacks.remove(self._on_collection)

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if not self._is_running:
            return
        now_ms = _cpu_ms()
        elapsed_ms = now_ms - self._began_ms
        if elapsed_ms >= _SAMPLE_AFTER_MS:
            self._blame(_COLLECTION if self._is_collecting else _describe(frame), now_ms)
        if not self._is_callback_queued:
            self._is_callback_queued = True
            self._loop.call_soon_threadsafe(self._on_next_turn)
            self._delay_ms = _TICK_MS
        # Each signal takes room in the loop's wake-up socket, which SIGTERM needs too. So the
        # signals get rarer as the turn goes on.
        _set_timer(self._delay_ms)
        self._delay_ms += self._delay_ms // 4

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        """A collection may start in any work, which must not get the blame."""
        if info["generation"] == OLDEST_GENERATION and threading.get_ident() == self._thread:
            self._is_collecting = phase == "start"
            if not self._is_collecting:
                self._blame(_COLLECTION, _cpu_ms())

    def _blame(self, sample: _Sample, now_ms: int) -> None:
        self._samples[sample.work] = sample
        self._spent_ms[sample.work] += now_ms - self._sampled_ms
        self._sampled_ms = now_ms

    def _on_next_turn(self) -> None:
        if not self._is_running:
            return
        _set_timer(0)
        cpu_ms, now_ms = _cpu_ms(), self._clock.monotonic_ms()
        elapsed_ms = cpu_ms - self._began_ms
        if self._stats:
            self._stats.turns.add(now_ms, elapsed_ms)
            self._stats.long_turns += elapsed_ms > LONG_TURN_MS
        if elapsed_ms > LONG_TURN_MS and now_ms - self._logged_ms >= LOG_INTERVAL_MS:
            self._logged_ms = now_ms
            heaviest = (self._samples[work] for work, _ in self._spent_ms.most_common(1))
            self._emit(LongTurn(elapsed_ms, *next(heaviest, _Sample("unknown work"))))
        self._spent_ms.clear()
        self._samples.clear()
        self._began_ms = self._sampled_ms = cpu_ms
        self._is_callback_queued = False
        _set_timer(_TICK_MS)


def _cpu_ms() -> int:
    return time.thread_time_ns() // 1_000_000


def _set_timer(delay_ms: int) -> None:
    signal.setitimer(signal.ITIMER_PROF, delay_ms / 1000)


def _describe(frame: FrameType | None) -> _Sample:
    """Name the request that the stack serves, or else the function that the loop has called."""
    functions: list[str] = []
    while frame and frame.f_code is not asyncio.Runner.run.__code__:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if module.startswith("floodmark."):
            functions.append(f"{module.removeprefix('floodmark.')}.{code.co_qualname}")
            if context := _request_in(frame):
                client_id = context.client_id[:_MAX_CLIENT_ID_CHARACTERS]
                client = f"{client_id!r} at {context.auth.identity.host}"
                return _Sample(f"{context.api.name} requests", client, functions[0])
        frame = frame.f_back
    if frame and functions:
        return _Sample(functions[-1], function=functions[0])
    return _Sample("the event loop's own work")


def _request_in(frame: FrameType) -> RequestContext | None:
    # Reading `f_locals` keeps the values alive as long as the frame, so look at the names first.
    if "context" not in frame.f_code.co_varnames:
        return None
    context = frame.f_locals.get("context")
    return context if isinstance(context, RequestContext) else None
