"""Spreads work that grows with the number of groups or transactional ids over turns of the loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

STEPS_PER_TURN = 1000

T = TypeVar("T")


async def in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other work run after every `STEPS_PER_TURN` of them."""
    for number, item in enumerate(items, 1):
        yield item
        if number % STEPS_PER_TURN == 0:
            await asyncio.sleep(0)


class SlicedJobs:
    """A job is a generator that yields after each small step, such as one record or one group.

    All shards of a coordinator share one of these, so a turn is no longer for having more shards.
    """

    def __init__(self) -> None:
        self._jobs: deque[Iterator[None]] = deque()
        self._steps_left = STEPS_PER_TURN
        self._is_running = self._has_next_turn = False

    def run(self, job: Iterator[None]) -> None:
        """Start the job at once, if this turn has steps left."""
        self._jobs.append(job)
        if not self._is_running:
            self._run_slice()

    def _run_slice(self) -> None:
        if not self._has_next_turn:
            self._has_next_turn = True
            asyncio.get_running_loop().call_soon(self._start_turn)
        self._is_running = True
        try:
            while self._jobs and self._steps_left:
                job = self._jobs.popleft()
                self._steps_left -= len(list(islice(job, self._steps_left)))
                if not self._steps_left:
                    self._jobs.append(job)  # The others go first, so a large job holds none back.
        finally:
            self._is_running = False

    def _start_turn(self) -> None:
        self._steps_left, self._has_next_turn = STEPS_PER_TURN, False
        if self._jobs:
            self._run_slice()
