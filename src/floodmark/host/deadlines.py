"""One queue for the timers of a process, most of which are cancelled long before they are due.

Nearly every request sets a timer. With asyncio's own, each would be sorted into a heap and later
swept out of it. Here timers that are due together share a slot, and the loop has a single timer,
for the earliest slot.
"""

import asyncio
import time
from collections.abc import Callable
from heapq import heappop, heappush

from msgspec import Struct

# A timer may be late by 1/64 of its delay, so there are at most 128 slots for each power of two.
_PRECISION_BITS = 7


class Deadline(Struct, eq=False):
    slot: dict["Deadline", None]
    callback: Callable[[], object] | None

    def cancel(self) -> None:
        self.callback = None
        self.slot.pop(self, None)

    def run(self) -> None:
        callback = self.callback
        self.cancel()
        if callback:
            callback()


class DeadlineQueue:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._slots: dict[int, dict[Deadline, None]] = {}  # The key is the monotonic time in ms.
        self._times: list[int] = []  # This is a heap of those keys.
        self._wakeup: asyncio.TimerHandle | None = None

    def add(self, delay_ms: int, callback: Callable[[], object]) -> Deadline:
        """The callback never runs before the delay is over."""
        due_ms = time.monotonic_ns() // 1_000_000 + delay_ms
        if delay_ms > 0:
            due_ms = (due_ms | (1 << (delay_ms >> _PRECISION_BITS).bit_length()) - 1) + 1
        slot = self._slots.get(due_ms)
        if slot is None:
            slot = self._slots[due_ms] = {}
            heappush(self._times, due_ms)
            if self._times[0] == due_ms:
                self._wake_at(due_ms)
        slot[deadline := Deadline(slot, callback)] = None
        return deadline

    def _wake_at(self, due_ms: int) -> None:
        if self._wakeup:
            self._wakeup.cancel()
        self._wakeup = self.loop.call_later(due_ms / 1000 - time.monotonic(), self._run_due)

    def _run_due(self) -> None:
        now_ms, times, self._wakeup = time.monotonic_ns() // 1_000_000, self._times, None
        # A slot whose timers are all cancelled is dropped early, so that it does not wake the loop.
        while times and (times[0] <= now_ms or not self._slots[times[0]]):
            for deadline in self._slots.pop(heappop(times)):
                self.loop.call_soon(deadline.run)
        if times:
            self._wake_at(times[0])
