"""The threads that do a broker's blocking work.

A topic that fsyncs each write sends thousands of jobs a second here. `ThreadPoolExecutor` takes
several locks and a second future for each, which cost as much as the rest of such a write.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from floodmark.host.interface import T

_Outcome = tuple[Any, BaseException | None]
_Job = tuple[Callable[[], Any], asyncio.Future[_Outcome]]


class ThreadWorkers:
    """Use this from the event loop only. A thread starts when all the others are busy."""

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads = self._unfinished = 0
        weakref.finalize(self, self._jobs.put, None)

    async def run(self, work: Callable[[], T]) -> T:
        outcome: asyncio.Future[_Outcome] = asyncio.get_running_loop().create_future()
        self._unfinished += 1
        if self._threads < min(self._unfinished, self._max_threads):
            threading.Thread(target=_serve, args=[self._jobs], daemon=True).start()
            self._threads += 1
        self._jobs.put((work, outcome))
        result, error = await outcome
        self._unfinished -= 1  # Work that was abandoned stays counted, as it may hold a thread.
        if error:
            raise error
        return result  # type: ignore[no-any-return]


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while _run_job(jobs.get()):
        pass
    jobs.put(None)  # This ends the next thread.


def _run_job(job: _Job | None) -> bool:
    """This is a function of its own, so that an idle thread holds on to no work or result."""
    if job is None:
        return False
    work, future = job
    outcome: _Outcome
    try:
        outcome = work(), None
    except BaseException as error:
        outcome = None, error
    with suppress(RuntimeError):  # The loop has been closed.
        future.get_loop().call_soon_threadsafe(_resolve, future, outcome)
    return True


def _resolve(future: asyncio.Future[_Outcome], outcome: _Outcome) -> None:
    if not future.cancelled():
        future.set_result(outcome)
