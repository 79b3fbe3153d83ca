"""The watch on the event loop's turns. Its tests spend CPU time, which no other process affects."""

import asyncio
import gc
import time
from types import SimpleNamespace

from floodmark.broker.request import RequestContext
from floodmark.broker.stats import BrokerStats, LongestTurns
from floodmark.broker.turn_watch import TurnWatch
from floodmark.host.system import SystemClock
from floodmark.protocol.generated import METADATA

# The watch names only the functions of Floodmark's modules.
JOBS = {"__name__": "floodmark.jobs", "time": time}
exec(
    """
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def clean(seconds):
    spin(seconds)

def serve(context):
    spin(0.2)
""",
    JOBS,
)


def watch(*turns):
    """Run each (function, argument) in a turn of its own. Return the events and the counts."""
    events, stats = [], BrokerStats()

    async def run():
        with TurnWatch(SystemClock(), events.append, stats).running():
            for turn in turns:
                asyncio.get_running_loop().call_soon(*turn)
                for _ in range(3):
                    await asyncio.sleep(0)

    asyncio.run(run())
    return events, stats


def test_long_turns_are_all_counted_and_the_first_names_its_job():
    (event,), stats = watch((JOBS["clean"], 0.15), (JOBS["clean"], 0.3))
    assert (event.work, event.client, event.function) == ("jobs.clean", "", "jobs.spin")
    assert 150 <= event.cpu_ms < 300 <= stats.turns.longest_ms(0) < 450
    assert stats.long_turns == 2


def test_a_long_request_names_its_api_and_client():
    auth = SimpleNamespace(identity=SimpleNamespace(host="10.0.0.7"))
    context = RequestContext(METADATA, 12, 1, "PLAINTEXT", auth, None, {}, client_id="billing")
    (event,), _ = watch((JOBS["serve"], context))
    assert "Metadata requests, such as one from 'billing' at 10.0.0.7" in event.describe()


def test_a_long_collection_blames_no_other_work():
    heap = [[] for _ in range(500_000)]

    def collect(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            gc.collect()

    (event,), _ = watch((collect, 0.2))
    assert event.work == "garbage collection"
    del heap


def test_many_short_turns_and_a_frozen_process_are_not_long_turns():
    gc.collect()
    events, stats = watch(*[(JOBS["clean"], 0.002)] * 100, (time.sleep, 0.3))
    assert (events, stats.long_turns) == ([], 0)
    assert stats.turns.longest_ms(0) > 0


def test_the_longest_turn_is_forgotten_as_the_window_passes():
    turns = LongestTurns()
    for now_ms, length_ms in ((0, 20), (1000, 900), (2000, 10), (3000, 40), (4000, 12)):
        turns.add(now_ms, length_ms)
    assert [turns.longest_ms(since) for since in (0, 1001, 3001, 4001)] == [900, 40, 12, 0]
    turns.add(302_000, 11)
    assert turns.longest_ms(0) == 40
