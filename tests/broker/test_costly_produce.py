"""A costly Produce request is served in slices or by a worker, with the same outcome."""

import asyncio
from collections import Counter
from contextlib import contextmanager
from random import Random

import pytest
from msgspec.structs import replace

from floodmark.broker import produce_work
from floodmark.broker.validation_queue import ValidationQueue
from floodmark.host.tasks import Tasks
from floodmark.log import search
from floodmark.protocol import generated as api
from floodmark.protocol.batch import read_header
from floodmark.protocol.compression import Allowance, Compression, TooCostlyError, decompress
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.java_compatibility import check_framing
from floodmark.protocol.records import BatchRecord, build_batch
from floodmark.protocol.scan import NATIVE
from floodmark.replication.leader import Leader
from floodmark.sim.cluster import SimCluster
from floodmark.sim.world.scheduler import SECOND
from tests.sim.directed import DirectedRun
from tests.support.programs import require
from tests.support.wire import BY_NAME, batch_of, produce_request

MIB = 2**20
BOMB = batch_of(bytes(MIB), compression=Compression.ZSTD)


class HeldWorker:
    """Counts the batches that go to a worker, and can keep its answers back."""

    def __init__(self, monkeypatch):
        self.batches, self.is_held, run = 0, False, ValidationQueue.run

        async def held(queue, *arguments):
            self.batches += 1
            result = await run(queue, *arguments)
            while self.is_held:
                await queue._workers.run(int)
            return result

        monkeypatch.setattr(ValidationQueue, "run", held)


@pytest.fixture
def worker(monkeypatch):
    return HeldWorker(monkeypatch)


@contextmanager
def simulated(brokers="1", settings=""):
    cluster = SimCluster(seed=0)
    with cluster.running():
        run = DirectedRun(cluster)
        if brokers == "1":
            run.begin()
        else:
            run.play(f"start {brokers}\ncreate {brokers}")
        run.play(f"alter max.message.bytes={9 * MIB} {settings}")
        yield run
    assert cluster.violation is None


async def send(run, request):
    reply = await run.client.ask(api.PRODUCE, request, 1, BY_NAME)
    return reply.responses[0].partition_responses


def records(count, **fields):
    return build_batch([BatchRecord(**fields)] * count)


@pytest.mark.parametrize("codec", Compression)
@pytest.mark.parametrize("settings", ["", "compression.type=gzip"])
def test_an_ordinary_request_needs_no_task(monkeypatch, codec, settings):
    if settings:  # Without it, the loop takes on so little that all recompression needs a worker.
        require("The C extension", NATIVE, "install a C compiler, then the package again")
    with simulated(settings=settings) as run:
        request = produce_request("t", batch_of(bytes(1000), compression=codec))
        run.do(send(run, request))
        spawned, spawn = [], Tasks.spawn
        monkeypatch.setattr(
            Tasks,
            "spawn",
            lambda self, work: spawned.append(work.__qualname__) or spawn(self, work),
        )
        assert run.do(send(run, request))[0].base_offset == 1
        assert not [name for name in spawned if "Connection" in name]


@pytest.mark.parametrize(
    ("settings", "batch", "code"),
    [
        ("", batch_of(bytes(3 * MIB)), 0),
        ("", BOMB, 0),
        ("", batch_of(Random(0).randbytes(MIB), compression=Compression.LZ4), 0),
        ("compression.type=gzip", batch_of(bytes(MIB)), 0),
        ("compression.type=lz4 message.timestamp.type=LogAppendTime", batch_of(bytes(MIB)), 0),
        ("compression.type=zstd compression.zstd.level=9", batch_of(b"x"), 0),
        ("cleanup.policy=compact", records(2000), ErrorCode.INVALID_RECORD),
        (
            "message.timestamp.before.max.ms=9",
            records(2000, timestamp=5),
            ErrorCode.INVALID_TIMESTAMP,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_costly_batch_goes_to_a_worker(worker, settings, batch, code):
    with simulated(settings=settings) as run:
        (result,) = run.do(send(run, produce_request("t", batch)))
        assert (result.error_code, worker.batches) == (code, 1)
        assert len(result.record_errors) == (2000 if code else 0)
        assert (result.log_append_time_ms > 0) == ("LogAppendTime" in settings)


@pytest.mark.parametrize("codec", [Compression.LZ4, Compression.SNAPPY])
def test_a_large_batch_of_a_cheap_codec_needs_no_worker(worker, codec):
    require("The C extension", NATIVE, "install a C compiler, then the package again")
    batch = batch_of(Random(0).randbytes(MIB // 2), compression=codec)
    with simulated() as run:
        (result,) = run.do(send(run, produce_request("t", batch)))
        assert (result.error_code, worker.batches) == (0, 0)


@pytest.mark.parametrize(
    ("codec", "start", "block", "end"),
    [
        (Compression.LZ4, b"\x04\x22\x4d\x18\x60\x40\x82", b"\1\0\0\x80x", bytes(4)),
        (Compression.SNAPPY, b"\x82SNAPPY\0" + bytes(8), b"\0\0\0\3\1\0x", b""),
    ],
    ids=["lz4", "snappy"],
)
def test_very_many_blocks_are_too_costly_for_the_loop(codec, start, block, end):
    def check(count):
        data = memoryview(start + block * count + end)
        allowance = Allowance(max_step_cost=2 * MIB)
        plain = decompress(codec, data, allowance)
        check_framing(codec, data, allowance)
        return bytes(plain)

    assert check(100) == b"x" * 100
    with pytest.raises(TooCostlyError):
        check(10_000)


def test_later_batches_and_requests_wait_for_the_worker(worker):
    with simulated() as run:
        request = produce_request("t", batch_of(b"first"))
        (data,) = partitions = request.topic_data[0].partition_data
        partitions += [replace(data, records=BOMB), replace(data, records=batch_of(b"third"))]
        worker.is_held = True
        first = run.cluster.spawn(send(run, request))
        run.play("advance 100ms")
        second = run.cluster.spawn(send(run, produce_request("t", batch_of(bytes(5000)))))
        run.play("advance 100ms")
        assert run.ctx.model.committed_end == 1
        worker.is_held = False
        run.play("advance 100ms")
        assert [each.base_offset for each in first.result() + second.result()] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("move 2,3\nadvance 2s -> leader=2", ErrorCode.NOT_LEADER_OR_FOLLOWER),
        ("stop 2\nstop 3\nadvance 1s -> isr=1", ErrorCode.NOT_ENOUGH_REPLICAS),
    ],
)
def test_the_leader_is_checked_again_after_the_worker(worker, change, code):
    with simulated("1,2,3", "min.insync.replicas=2") as run:
        worker.is_held = True
        answer = run.cluster.spawn(send(run, produce_request("t", BOMB)))
        run.play(f"advance 100ms\n{change}")
        worker.is_held = False
        run.play("advance 100ms")
        assert (worker.batches, answer.result()[0].error_code) == (1, code)


def test_a_transaction_that_ends_during_validation_gets_no_record(worker):
    with simulated() as run:
        producer = run.producer()
        producer_id, epoch = producer.id_and_epoch
        numbers = {"producer_id": producer_id, "producer_epoch": epoch, "base_sequence": 0}
        batch = batch_of(bytes(MIB), compression=Compression.ZSTD, flags=0x10, **numbers)
        request = replace(produce_request("t", batch), transactional_id="a")
        worker.is_held = True
        answer = run.cluster.spawn(send(run, request))
        run.play("advance 500ms")
        end = api.EndTxnRequest("a", producer_id, epoch, False)
        assert run.do(run.cluster.client().ask(api.END_TXN, end, 1)).error_code == 0
        run.play("advance 500ms")
        worker.is_held = False
        run.play("advance 100ms")
        assert worker.batches == 1
        assert answer.result()[0].error_code == ErrorCode.INVALID_PRODUCER_EPOCH


@pytest.mark.parametrize(("count", "size", "most"), [(3000, 1, 600), (12, MIB, 5)])
def test_a_request_with_many_batches_is_appended_in_slices(monkeypatch, count, size, most):
    turn, appends = [0], Counter()
    append, pause, spawn = Leader.append, produce_work.yield_to_loop, Tasks.spawn

    def counted_append(*arguments):
        appends[turn[0]] += 1
        return append(*arguments)

    async def counted_pause():
        turn[0] += 1
        await pause()

    def counted_spawn(*arguments):
        turn[0] += 1
        return spawn(*arguments)

    monkeypatch.setattr(Tasks, "spawn", counted_spawn)
    monkeypatch.setattr(Leader, "append", counted_append)
    monkeypatch.setattr(produce_work, "yield_to_loop", counted_pause)
    with simulated() as run:
        request = produce_request("t", batch_of(bytes(size)))
        partitions = request.topic_data[0].partition_data
        partitions *= count
        partitions.append(replace(partitions[0], index=7))  # This makes the broker look again.
        *results, unknown = run.do(send(run, request))
    assert [each.base_offset for each in results] == list(range(count))
    assert unknown.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert max(appends.values()) <= most


def test_a_second_try_in_a_worker_is_not_charged_twice(monkeypatch):
    monkeypatch.setattr("floodmark.protocol.compression.MAX_DECOMPRESSED_BYTES", 60_000)
    with simulated(settings="compression.type=gzip") as run:
        batch = batch_of(bytes(50_000), compression=Compression.ZSTD)
        assert run.do(send(run, produce_request("t", batch)))[0].error_code == 0
        stored = run.do(run.client.fetch(1, run.ctx.key, 0)).records
        assert read_header(stored).compression == Compression.GZIP


def test_the_queue_runs_one_batch_at_a_time_and_is_bounded():
    class Workers:
        running = 0

        async def run(self, work):
            self.running += 1
            await asyncio.sleep(0)
            result = work()
            self.running -= 1
            return result

    async def scenario():
        queue = ValidationQueue(workers := Workers(), 2 * MIB)
        tries = (queue.run(lambda: workers.running, MIB) for _ in range(4))
        *results, refusal = await asyncio.gather(*tries, return_exceptions=True)
        assert results == [1, 1, 1]
        assert isinstance(refusal, ApiError) and refusal.code == ErrorCode.REQUEST_TIMED_OUT
        assert await queue.run(lambda: "again", MIB) == "again"

    asyncio.run(scenario())


def test_requests_larger_than_the_memory_pool_survive_a_slow_worker(worker):
    with simulated() as run:
        run.play(f"alter max.message.bytes={40 * MIB}")
        run.play("set queued.max.request.bytes=1000000\nstop 1\nstart 1\nadvance 2s -> leader=1")
        request = produce_request("t", batch_of(bytes(34 * MIB)))
        worker.is_held = True
        answers = [
            run.cluster.spawn(run.cluster.client(60_000).ask(api.PRODUCE, request, 1, BY_NAME))
            for _ in range(2)
        ]
        run.cluster.scheduler.run_until(lambda: worker.batches, limit=20 * SECOND, step=SECOND)
        run.play("advance 3s")
        assert worker.batches == 1  # The second request is not read until the first is done.
        worker.is_held = False
        run.play("advance 20s")
        results = [each.result().responses[0].partition_responses[0] for each in answers]
        assert sorted(each.base_offset for each in results) == [0, 1]


def test_a_batch_does_not_overtake_a_first_one_that_the_worker_had_no_room_for(monkeypatch):
    async def has_no_room(*_):
        raise ApiError(ErrorCode.REQUEST_TIMED_OUT)

    with simulated() as run:
        run.do(send(run, produce_request("t", batch_of(b"older"))))
        given = run.do(run.client.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(None, 1), 1))
        producer = {"producer_id": given.producer_id, "producer_epoch": 0}
        first = batch_of(bytes(MIB), compression=Compression.ZSTD, base_sequence=0, **producer)
        second = batch_of(b"cheap", base_sequence=1, **producer)

        def errors():
            requests = (produce_request("t", each) for each in (first, second))
            replies = [run.do(run.client.ask(api.PRODUCE, each, 1, BY_NAME)) for each in requests]
            return [each.responses[0].partition_responses[0].error_code for each in replies]

        with monkeypatch.context() as patched:
            patched.setattr(ValidationQueue, "run", has_no_room)
            assert errors() == [ErrorCode.REQUEST_TIMED_OUT] * 2
        assert errors() == [0, 0]


def test_seeks_by_time_decompress_one_batch_at_a_time(monkeypatch):
    with simulated() as run:
        run.do(send(run, produce_request("t", BOMB)))
        workers = run.cluster.machines[1].run.broker.host.workers
        real, running, most = type(workers).run, [], []

        async def counted(self, work):
            if getattr(work, "func", None) is not search.first_in_batch:
                return await real(self, work)
            running.append(work)
            most.append(len(running))
            await run.cluster.machines[1].run.broker.clock.sleep(100)
            running.remove(work)
            return await real(self, work)

        monkeypatch.setattr(type(workers), "run", counted)
        shape = api.ListOffsetsRequest
        wanted = shape.ListOffsetsTopic("t", [shape.ListOffsetsPartition(0, -1, 5)])
        request = shape(replica_id=-1, topics=[wanted])
        for _ in range(6):
            run.cluster.spawn(run.cluster.client(60_000).ask(api.LIST_OFFSETS, request, 1))
        run.play("advance 5s")
        assert most == [1] * 6
