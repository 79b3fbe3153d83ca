import asyncio

import pytest

from floodmark.host.tasks import Tasks


@pytest.mark.timeout(10)
def test_cancel_returns_and_reports_a_task_that_has_only_just_failed():
    async def fail():
        raise OSError("disk")

    async def main():
        failures = []
        tasks = Tasks(failures.append)
        task = tasks.spawn(fail())
        await asyncio.sleep(0)
        assert task.done() and not failures  # The task's callback is still in the loop's queue.
        await tasks.cancel()
        return failures

    assert [str(each) for each in asyncio.run(main())] == ["disk"]
