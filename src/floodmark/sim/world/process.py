"""A simulated process has its own event loop, and the `Host` that a broker or client is given."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from random import Random
from typing import cast

from floodmark.host.interface import Host, T
from floodmark.sim.world.disk import FileSystem, ProcessDisk
from floodmark.sim.world.network import SimNetwork, Sockets
from floodmark.sim.world.scheduler import MS, SECOND, Handle, Loop, Scheduler, resolve

EPOCH_MS = 1_700_000_000_000


class SimClock:
    def __init__(self, scheduler: Scheduler, loop: Loop) -> None:
        self.monotonic_shift_ms = 0
        self.wall_shift_ms = 0
        self._scheduler = scheduler
        self._loop = loop
        self._tick: float = MS  # One millisecond of this clock takes so much virtual time.

    def set_rate(self, rate: float) -> None:
        before = self.monotonic_ms()
        self._tick = MS / rate
        jump = self.monotonic_ms() - before
        self.monotonic_shift_ms -= jump
        self.wall_shift_ms -= jump

    def monotonic_ms(self) -> int:
        return int(self._scheduler.now / self._tick) + self.monotonic_shift_ms

    def wall_ms(self) -> int:
        return EPOCH_MS + int(self._scheduler.now / self._tick) + self.wall_shift_ms

    def call_later(self, delay_ms: int, callback: Callable[[], object]) -> Handle:
        return self._loop.after(int(delay_ms * self._tick) + 1, callback)

    async def sleep(self, delay_ms: int) -> None:
        await self._loop.sleep(int(delay_ms * self._tick) + 1)

    def timeout(self, limit_ms: int) -> AbstractAsyncContextManager[object]:
        return asyncio.timeout(limit_ms * self._tick / SECOND)


class SimWorkers:
    def __init__(self, loop: Loop, delay: Callable[[], int], on_done: Callable[[], None]) -> None:
        self._loop = loop
        self._on_done = on_done
        self._delay = delay

    async def run(self, work: Callable[[], T]) -> T:
        done = self._loop.create_future()

        def perform() -> None:
            try:
                result: object = work()
            except Exception as error:
                result = error
            delay = self._delay()
            self._loop.after(delay, resolve, done, result)
            self._loop.after(delay, self._on_done)

        self._loop.after(self._delay(), perform)
        return cast(T, await done)


class Process:
    def __init__(
        self,
        network: SimNetwork,
        name: str,
        on_error: Callable[[BaseException], None],
        *,
        disk: ProcessDisk | None = None,
        disk_delay: Callable[[], int] = lambda: 0,
        after_disk_work: Callable[[], None] = lambda: None,
    ) -> None:
        self.is_alive = True
        self._scheduler = scheduler = network.scheduler
        self.loop = Loop(scheduler, lambda error: on_error(error) if self.is_alive else None)
        self.clock = SimClock(scheduler, self.loop)
        self.disk = disk or ProcessDisk(FileSystem())
        self._sockets = Sockets(network, name, self.loop)
        random = Random(network.rng.getrandbits(64))
        workers = SimWorkers(self.loop, disk_delay, after_disk_work)
        self.host = Host(self.clock, random, self.disk, self._sockets, workers)

    def end(self, *, silently: bool = False) -> None:
        """Disconnect disk and network first, or task cleanup would make a crash a clean stop."""
        self.is_alive = False
        self.disk.is_disconnected = self.loop.paused = True
        self._sockets.disconnect(silently=silently)
        self._scheduler.after(0, self.loop.unwind)
