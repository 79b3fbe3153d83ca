import asyncio
import errno
import threading

import pytest

from floodmark.host.workers import ThreadWorkers


def test_jobs_run_side_by_side_up_to_the_bound():
    async def main():
        workers, together = ThreadWorkers(3), threading.Barrier(3, timeout=60)

        def work():
            together.wait()
            return threading.current_thread()

        return set(await asyncio.gather(*(workers.run(work) for _ in range(9))))

    threads = asyncio.run(main())
    assert len(threads) == 3
    for thread in threads:  # They end with their owner.
        thread.join(60)
        assert not thread.is_alive()


def test_a_failure_reaches_the_caller_and_abandoned_work_blocks_nobody():
    def fail():
        raise OSError(errno.EIO, "the disk failed")

    async def main():
        workers, release = ThreadWorkers(2), threading.Event()
        abandoned = asyncio.create_task(workers.run(release.wait))
        await asyncio.sleep(0)
        abandoned.cancel()
        await asyncio.wait([abandoned])
        with pytest.raises(OSError, match="the disk failed"):
            await asyncio.wait_for(workers.run(fail), 60)
        release.set()

    asyncio.run(main())
