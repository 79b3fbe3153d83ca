"""What one turn of the loop shares. These tests count the work, and do not time it."""

import gc
import weakref
from collections import Counter

import pytest

from floodmark.admin.topics import create_topic
from floodmark.broker import delayed_fetch
from floodmark.broker.fetch_pacer import BYTES_PER_TURN
from floodmark.protocol import generated as api
from floodmark.replication.leader import Leader
from floodmark.sim.world import disk
from tests.support.wire import batch_of, fetch_request, produce_request, values_in
from tests.support.world import simulated


@pytest.fixture
def world():
    with simulated() as world:
        cluster = world.cluster
        cluster.machine(2).start()
        world.start(floodmark_flush_on_one_machine="false")
        with cluster.admin([1]) as admin:
            world.topic = cluster.complete(create_topic(admin, "t", assignments=[[1, 2]])).topic_id
        world.wait(2)
        yield world


@pytest.fixture
def segment_calls(monkeypatch):
    calls = Counter()
    for name in ("read", "write"):
        real = getattr(disk.OpenFile, name)

        def counting(file, *arguments, name=name, real=real):
            calls[name] += file._path.parent.name == "t-0" and file._path.suffix == ".log"
            return real(file, *arguments)

        monkeypatch.setattr(disk.OpenFile, name, counting)
    return calls


def by_id(world, request):
    for topic in getattr(request, "topics", None) or request.topic_data:
        topic.topic_id = world.topic
    return request


def produce(world, value, **options):
    return world.send(api.PRODUCE, by_id(world, produce_request("t", batch_of(value), **options)))


def test_readers_who_keep_up_never_read_the_disk(world, segment_calls):
    request = by_id(world, fetch_request("t", 0, wait_ms=60_000))
    fetches = [world.send(api.FETCH, request) for _ in range(20)]
    world.wait(0.1)
    produce(world, b"news")
    world.wait(0.1)
    for fetch in fetches:
        assert values_in(fetch.result().responses[0].partitions[0].records) == [b"news"]
    assert segment_calls == {"write": 2}
    world.wait(2)  # The cache then lets go of the batch.
    assert values_in(world.ask(api.FETCH, request).responses[0].partitions[0].records) == [b"news"]
    assert segment_calls["read"]


def test_a_follower_writes_a_reply_once_and_one_step_commits_it(world, segment_calls, monkeypatch):
    produce(world, b"first")
    world.wait(0.1)
    world.cluster.machine(2).pause()
    produce(world, b"ends the waiting fetch")
    world.wait(0.1)
    writes = [produce(world, b"%d" % number) for number in range(30)]
    world.wait(0.1)
    segment_calls.clear()
    advances, real = [], Leader.advance_high_watermark
    monkeypatch.setattr(Leader, "advance_high_watermark", lambda self: advances.append(real(self)))
    world.cluster.machine(2).resume()
    world.wait(0.1)
    results = [write.result().responses[0].partition_responses[0] for write in writes]
    assert sorted(each.base_offset for each in results) == list(range(2, 32))
    assert (segment_calls, len(advances)) == ({"write": 2}, 2)


def test_a_closed_connection_lets_go_of_its_requests_without_the_garbage_collector(world):
    quotas = world.machine.run.broker.quotas
    before = set(quotas.connections)
    request = by_id(world, fetch_request("t", 0, wait_ms=60_000))

    async def fetch():
        with pytest.raises(OSError):
            await world.cluster.client(10**7).ask(api.FETCH, request, 1)

    world.cluster.spawn(fetch())
    world.wait(0.1)
    (connection,) = set(quotas.connections) - before
    pipeline = weakref.ref(connection._pipeline)
    gc.disable()
    try:
        world.cluster.network.reset(lambda route: True)
        world.wait(0.1)
        assert pipeline() is None
    finally:
        gc.enable()


def test_large_responses_are_spread_over_turns(world, monkeypatch):
    produce(world, bytes(900_000), acks=1)
    world.cluster.machine(2).pause()  # The fetches wait for the commit, and wake together.
    request = by_id(world, fetch_request("t", 0, wait_ms=60_000))
    fetches = [world.send(api.FETCH, request) for _ in range(40)]
    world.wait(0.1)
    built, scheduler, real = Counter(), world.cluster.scheduler, delayed_fetch.build_response

    def build(broker, context, session, params):
        built[scheduler.now, scheduler.steps_at_once] += not session.is_follower
        return real(broker, context, session, params)

    monkeypatch.setattr(delayed_fetch, "build_response", build)
    world.cluster.machine(2).resume()
    world.wait(1)
    assert all(each.result().responses[0].partitions[0].records for each in fetches)
    assert max(built.values()) == BYTES_PER_TURN // 900_000 + 1


def test_a_large_batch_waits_while_replies_exceed_the_memory_limit(world):
    with world.cluster.admin([1]) as admin:
        config = {"max.message.bytes": "9000000"}
        created = create_topic(admin, "large", assignments=[[1]], config=config)
        world.topic = world.cluster.complete(created).topic_id
    produce(world, bytes(3_000_000))
    world.wait(1)
    broker, request = world.machine.run.broker, by_id(world, fetch_request("t", 0, wait_ms=500))
    broker.quotas.used_bytes += broker.config.max_queued_bytes + 1
    assert not world.ask(api.FETCH, request).responses[0].partitions[0].records
    broker.quotas.used_bytes -= broker.config.max_queued_bytes + 1
    assert world.ask(api.FETCH, request).responses[0].partitions[0].records
