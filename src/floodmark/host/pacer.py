"""Spreading work that grows with data over turns of the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

# A cost of 1 stands for handling one partition or record in Python: a few microseconds.
COST_PER_TURN = 1000
_SLICE_COST = 5

T = TypeVar("T")


class Pacer:
    """Tasks share one allowance for each turn, so a turn stays short however many have work.

    Cost is counted, and not timed, so that the simulator runs alike every time.
    """

    def __init__(self) -> None:
        self._spent = 0
        self._waiting: deque[tuple[asyncio.Future[None], int]] = deque()  # It has one for a task.

    async def pace(self, cost: int) -> None:
        """Wait for a turn with room for work of that cost. Anything may change meanwhile."""
        loop = asyncio.get_running_loop()
        if self._spent >= COST_PER_TURN:
            self._waiting.append((admitted := loop.create_future(), cost))
            await admitted
        elif cost:
            if not self._spent:
                loop.call_soon(self._begin_turn)
            self._spent += cost

    async def slices(self, items: Iterable[T], *, cost_each: int = 1) -> AsyncIterator[list[T]]:
        """Yield the items as they are now, in lists that each fit in a turn."""
        copied, count = list(items), max(COST_PER_TURN // cost_each, 1)
        for first in range(0, len(copied), count):
            part = copied[first : first + count]
            await self.pace(_SLICE_COST + len(part) * cost_each)
            yield part

    def _begin_turn(self) -> None:
        self._spent = 0
        while self._waiting and self._spent < COST_PER_TURN:
            admitted, cost = self._waiting.popleft()
            if not admitted.done():
                admitted.set_result(None)
                self._spent += cost
        if self._spent:
            asyncio.get_running_loop().call_soon(self._begin_turn)
