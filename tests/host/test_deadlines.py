"""The deadline queue runs on both loops that the product uses, with the real clock."""

import asyncio
import random
import time

import pytest
import uvloop

from floodmark.host.deadlines import DeadlineQueue


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_each_timer_runs_once_and_never_early_unless_it_is_cancelled(run):
    async def main():
        queue, rng, ran = DeadlineQueue(asyncio.get_running_loop()), random.Random(0), []
        queue.add(3_600_000, lambda: ran.append("an hour"))
        all_ran, kept = asyncio.Event(), set()

        def note(number, due):
            ran.append((number, time.monotonic() >= due))
            if len(ran) == len(kept):
                all_ran.set()

        for number in range(500):
            delay_ms = rng.choice([-5, 0, 1, rng.randrange(300)])
            due = time.monotonic() + delay_ms / 1000
            timer = queue.add(delay_ms, lambda number=number, due=due: note(number, due))
            timer.cancel() if rng.random() < 0.5 else kept.add(number)
        await asyncio.wait_for(all_ran.wait(), 60)
        assert sorted(ran) == [(number, True) for number in sorted(kept)]

    run(main())


def test_a_timer_can_cancel_one_that_is_due_with_it():
    async def main():
        queue, ran, done = DeadlineQueue(asyncio.get_running_loop()), [], asyncio.Event()
        queue.add(0, lambda: second.cancel())
        second = queue.add(0, lambda: ran.append("cancelled"))
        queue.add(0, done.set)
        await done.wait()
        assert ran == []

    asyncio.run(main())


def test_cancelled_timers_of_any_delays_leave_a_bounded_number_of_slots():
    async def main():
        queue, rng = DeadlineQueue(asyncio.get_running_loop()), random.Random(0)
        for _ in range(100_000):
            queue.add(rng.randrange(2**20, 2**31), print).cancel()
        assert len(queue._slots) <= 11 * 128
        assert not any(queue._slots.values())

    asyncio.run(main())
