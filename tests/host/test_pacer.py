import asyncio
from collections import Counter

from floodmark.host.pacer import COST_PER_TURN, Pacer


def test_many_tasks_share_the_allowance_of_a_turn_and_a_cancelled_one_holds_up_none():
    pacer, spent, turn = Pacer(), Counter(), 0

    async def work():
        for _ in range(5):
            await pacer.pace(100)
            spent[turn] += 100

    async def main():
        nonlocal turn
        tasks = [asyncio.create_task(work()) for _ in range(200)]
        while not all(each.done() for each in tasks):
            await asyncio.sleep(0)
            tasks[-1].cancel()
            turn += 1

    asyncio.run(main())
    assert spent.total() == 199 * 500
    assert max(spent.values()) <= 2 * COST_PER_TURN
