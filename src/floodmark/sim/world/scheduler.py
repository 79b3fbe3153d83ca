"""The scheduler keeps virtual time, and runs an asyncio event loop for each simulated process.

Everything happens in one order that follows from the seed: by time, then by order of scheduling.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Any

MS = 1000  # Time is counted in microseconds.
SECOND = 1000 * MS
MAX_STEPS_AT_ONCE = 100_000


class LivelockError(Exception):
    """Callbacks keep running while no virtual time passes."""


@dataclass(slots=True, eq=False)
class Handle:
    loop: "Loop | None"
    callback: Callable[..., object] | None
    arguments: tuple[object, ...]
    context: Context | None = None

    def cancel(self) -> None:
        self.callback = None


class Scheduler:
    def __init__(self) -> None:
        self.now = 0
        self.interrupted = False
        self.steps_at_once = 0
        self.loops: list[Loop] = []
        self.woken: deque[Loop] = deque()
        self._timers: list[tuple[int, int, Handle]] = []
        self._scheduled = 0

    def after(self, delay: int, callback: Callable[..., object], *arguments: object) -> Handle:
        """Schedule a callback that belongs to no process, so that no crash or pause stops it."""
        return self.add(delay, Handle(None, callback, arguments))

    def add(self, delay: int, handle: Handle) -> Handle:
        self._scheduled += 1
        heappush(self._timers, (self.now + max(delay, 0), self._scheduled, handle))
        return handle

    def run_for(self, duration: int) -> None:
        timers, woken, deadline = self._timers, self.woken, self.now + duration
        outer = asyncio._get_running_loop()
        try:
            while not self.interrupted:
                if woken:
                    woken.popleft().run_ready()
                    continue
                if not timers or timers[0][0] > deadline:
                    self.now = deadline
                    return
                time, _, handle = heappop(timers)
                if handle.callback is None:
                    continue
                if time > self.now:
                    self.now, self.steps_at_once = time, 0
                if handle.loop is None:
                    handle.callback(*handle.arguments)
                else:
                    handle.loop.make_ready(handle)
        finally:
            asyncio._set_running_loop(outer)

    def finish(self) -> None:
        for loop in self.loops:
            loop.unwind()
        self._timers.clear()

    def run_until(self, holds: Callable[[], object], *, limit: int, step: int) -> bool:
        deadline = self.now + limit
        while not holds():
            if self.now >= deadline or self.interrupted:
                return False
            self.run_for(step)
        return True


class Loop:
    """This is as much of an event loop as asyncio's tasks, futures, locks and timeouts use."""

    def __init__(self, scheduler: Scheduler, on_error: Callable[[BaseException], None]) -> None:
        self.paused = False
        self.after_callback: Callable[[], None] | None = None  # This hook runs only once.
        self._scheduler = scheduler
        self._on_error = on_error
        self._ready: deque[Handle] = deque()
        self._is_woken = False
        self._tasks: dict[asyncio.Task[Any], None] = {}
        scheduler.loops.append(self)

    def make_ready(self, handle: Handle) -> Handle:
        self._ready.append(handle)
        if not self._is_woken:
            self.wake()
        return handle

    def wake(self) -> None:
        self._is_woken = True
        self._scheduler.woken.append(self)

    def run_ready(self) -> None:
        asyncio._set_running_loop(self)  # type: ignore[arg-type]
        ready, scheduler = self._ready, self._scheduler
        while ready and not self.paused:
            handle = ready.popleft()
            if handle.callback is None:
                continue
            try:
                if handle.context is None:
                    handle.callback(*handle.arguments)
                else:
                    handle.context.run(handle.callback, *handle.arguments)
            except Exception as error:
                self._on_error(error)
            if hook := self.after_callback:
                self.after_callback = None
                hook()
            scheduler.steps_at_once += 1
            if scheduler.steps_at_once > MAX_STEPS_AT_ONCE:
                scheduler.steps_at_once = 0
                raise LivelockError
        self._is_woken = False

    def unwind(self) -> None:
        """End every task now, so that the garbage collector never picks when its cleanup runs."""
        outer, self.paused = asyncio._get_running_loop(), False
        while self._tasks:
            for task in list(self._tasks):
                task.cancel()
            self.run_ready()
        self.paused = True
        asyncio._set_running_loop(outer)

    def call_soon(
        self, callback: Callable[..., object], *arguments: object, context: Context | None = None
    ) -> Handle:
        return self.make_ready(Handle(self, callback, arguments, context))

    def after(self, delay: int, callback: Callable[..., object], *arguments: object) -> Handle:
        return self._scheduler.add(delay, Handle(self, callback, arguments))

    async def sleep(self, delay: int) -> None:
        woken = self.create_future()
        self.after(delay, resolve, woken)
        await woken

    def call_at(
        self, when: float, callback: Callable[..., object], *arguments: object, context: Any = None
    ) -> Handle:
        return self.after(round(when * SECOND) - self._scheduler.now, callback, *arguments)

    def call_later(
        self, delay: float, callback: Callable[..., object], *arguments: object
    ) -> Handle:
        return self.after(round(delay * SECOND), callback, *arguments)

    def time(self) -> float:
        return self._scheduler.now / SECOND

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)  # type: ignore[arg-type]

    def create_task(self, work: Coroutine[Any, Any, Any], **_: object) -> asyncio.Task[Any]:
        task = asyncio.Task(work, loop=self)  # type: ignore[arg-type]
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def get_debug(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Ignore the report: only finalisers call this method, at times that no seed decides."""


def resolve(future: asyncio.Future[Any], result: object = None) -> None:
    """Give the future a result or an exception, unless it is already done or cancelled."""
    if future.done():
        return
    if isinstance(result, BaseException):
        future.set_exception(result)
    else:
        future.set_result(result)
