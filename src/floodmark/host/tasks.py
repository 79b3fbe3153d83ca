"""An owner for background tasks, and a way for a task to wait for work."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from floodmark.host.interface import Clock


class Tasks:
    """Keeps tasks alive, reports their failures, and cancels them in the order they began."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self.fail = on_failure  # Callers also use this for a fatal error that no task raised.
        self._running: dict[asyncio.Task[Any], None] = {}

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.get_running_loop().create_task(work)
        self._running[task] = None
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (failure := task.exception()):
            self.fail(failure)

    async def cancel(self) -> None:
        while self._running:
            tasks = list(self._running)
            for task in tasks:
                task.cancel()
            # From Python 3.12 on, `gather` does not yield if all tasks are done already. Their
            # callbacks would then never run, and this loop would never end.
            await asyncio.wait(tasks)


class Wakeup:
    """Wakes one waiting task. If no task is waiting, `ring` makes the next wait return at once."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, limit_ms: int | None = None) -> None:
        timer = None if limit_ms is None else self._clock.call_later(limit_ms, self._rung.set)
        try:
            await self._rung.wait()
        finally:
            if timer is not None:
                timer.cancel()
        self._rung.clear()
