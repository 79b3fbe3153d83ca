import asyncio

import pytest

from floodmark.host.tasks import Tasks
from floodmark.network.pool import ConnectionPool


class FakeConnection:
    is_closed = False

    def close(self):
        self.is_closed = True


class FakeBroker:
    """Each attempt to connect waits until the test sets `answers`."""

    def __init__(self):
        self.attempts, self.error, self.answers = 0, None, asyncio.Event()

    async def connect(self, key):
        self.attempts += 1
        await self.answers.wait()
        if self.error:
            raise self.error
        return FakeConnection()


async def start_callers(pool, count):
    callers = [asyncio.create_task(pool.get(1)) for _ in range(count)]
    await asyncio.sleep(0)
    return callers


def test_each_broker_has_one_connection_that_is_replaced_once_it_has_closed():
    async def main():
        broker = FakeBroker()
        broker.answers.set()
        pool = ConnectionPool(broker.connect)
        first, other = await pool.get(1), await pool.get(2)
        assert await pool.get(1) is first is not other
        first.close()
        second = await pool.get(1)
        assert not second.is_closed
        pool.close()
        assert second.is_closed and other.is_closed

    asyncio.run(main())


def test_callers_share_one_attempt_that_outlives_the_caller_that_began_it():
    async def main():
        broker = FakeBroker()
        first, second, third = await start_callers(ConnectionPool(broker.connect), 3)
        first.cancel()
        broker.answers.set()
        assert await second is await third
        assert broker.attempts == 1

    asyncio.run(main())


def test_a_failure_reaches_every_caller_but_not_the_owner_of_the_task():
    async def main():
        broker, fatal = FakeBroker(), []
        pool = ConnectionPool(broker.connect, Tasks(fatal.append).spawn)
        callers = await start_callers(pool, 2)
        broker.error = ConnectionRefusedError()
        broker.answers.set()
        assert await asyncio.gather(*callers, return_exceptions=True) == [broker.error] * 2
        broker.error = None
        assert not (await pool.get(1)).is_closed
        assert (broker.attempts, fatal) == (2, [])

    asyncio.run(main())


def test_closing_the_pool_fails_a_waiting_caller_and_allows_a_later_one():
    async def main():
        broker = FakeBroker()
        pool = ConnectionPool(broker.connect)
        (caller,) = await start_callers(pool, 1)
        pool.close()
        with pytest.raises(ConnectionAbortedError):
            await caller
        broker.answers.set()
        assert not (await pool.get(1)).is_closed

    asyncio.run(main())
