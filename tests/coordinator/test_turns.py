"""A coordinator shares work among the requests of one turn, and spreads long work over many."""

import asyncio
from collections import Counter
from unittest.mock import patch

import pytest

from floodmark.broker.request import HANDLERS
from floodmark.coordinator import slices
from floodmark.coordinator.group.classic_group import ClassicGroup
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.transaction.records import Status, decode
from floodmark.protocol import extensions as own
from floodmark.protocol import generated as api
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch, read_records, split_batches
from floodmark.sim.world.scheduler import MS
from tests.coordinator.transaction.test_races import TransactionDriver
from tests.support import requests as make
from tests.support.world import simulated


def at_once(world, kind, requests, broker=1):
    """Send each request on its own connection, and have the broker read them all in one turn."""
    cluster = world.cluster
    clients = [cluster.client(10**7) for _ in requests]
    for client in clients:
        cluster.complete(client.connect(broker))
    cluster.machine(broker).pause()
    asked = zip(clients, requests, strict=True)
    replies = [cluster.spawn(client.ask(kind, each, broker)) for client, each in asked]
    world.wait(0.2)
    cluster.machine(broker).resume()
    world.wait(1)
    return replies


def batches_of(shard):
    log = shard.leader.log
    found = log.locate(0, below=log.end_offset, max_bytes=2**20, at_least_one=True)
    return list(split_batches(log.read(found, 0)))


def restart(world):
    world.machine.stop()
    world.wait(10)
    world.machine.start()
    world.wait(5)


def committed(world, group):
    (found,) = world.ask(api.OFFSET_FETCH, make.fetch_offsets(group, None)).groups
    return found.topics[0].partitions[0].committed_offset


@pytest.mark.parametrize(("max_bytes", "counts"), [(10_000, [10]), (350, [4, 4, 2])])
def test_the_commits_of_one_turn_share_batches_within_the_size_limit(max_bytes, counts):
    with simulated() as world:
        world.start(message_max_bytes=max_bytes, offsets_topic_segment_bytes=2**20)
        topic = world.create("t")
        world.wait(1)
        commits = [make.commit(f"g{n}", topic, n) for n in range(10)]
        replies = at_once(world, api.OFFSET_COMMIT, commits)
        assert {each.result().topics[0].partitions[0].error_code for each in replies} == {0}
        headers = [header for header, _ in batches_of(world.machine.run.broker.groups.find("g"))]
        assert [header.record_count for header in headers] == counts
        assert max(header.size for header in headers) <= max_bytes
        assert [committed(world, f"g{n}") for n in range(10)] == list(range(10))
        restart(world)
        assert [committed(world, f"g{n}") for n in range(10)] == list(range(10))


def test_a_refusal_waits_until_the_state_that_causes_it_is_committed():
    with simulated() as world:
        world.machine.settings["log.flush.interval.messages"] = "1"
        driver = TransactionDriver(world)
        producer = driver.init()
        world.machine.disk_latency = 2000 * MS
        driver.send(api.INIT_PRODUCER_ID, api.InitProducerIdRequest("id", 600_000))
        world.wait(0.2)
        ending = api.EndTxnRequest("id", *producer, False)
        assert driver.ask(api.END_TXN, ending).error_code == ErrorCode.CONCURRENT_TRANSACTIONS
        world.wait(10)
        assert driver.ask(api.END_TXN, ending).error_code == ErrorCode.PRODUCER_FENCED


def test_the_next_transaction_begins_in_the_batch_that_completes_the_last():
    with simulated() as world:
        driver = TransactionDriver(world, (2,))
        driver.write(first := driver.init(), b"a")
        world.cluster.machine(2).pause()
        reply = driver.ask(api.END_TXN, api.EndTxnRequest("id", *first, True))
        second = reply.producer_id, reply.producer_epoch
        adding = make.add_partitions("id", second, driver.topic)
        added = driver.send(api.ADD_PARTITIONS_TO_TXN, adding, newest=3)
        world.wait(0.1)
        assert not added.done()
        world.cluster.machine(2).resume()
        world.wait(1)
        (result,) = added.result().results_by_topic_v3_and_below[0].results_by_partition
        assert result.partition_error_code == 0
        _, last = batches_of(world.machine.run.broker.transactions.find("id"))[-1]
        states = [decode(each.key, each.value)[1].status for each in read_records(last)]
        assert states == [Status.CompleteCommit, Status.Ongoing]


@pytest.mark.parametrize("is_older_release", [False, True])
def test_transactions_share_requests_between_brokers_that_can(is_older_release):
    single = own.VERIFY_TXN_PARTITIONS, own.WRITE_FENCED_TXN_MARKERS
    batched = own.VERIFY_TXN_PARTITIONS_BATCH, own.WRITE_FENCED_TXN_MARKERS_BATCH
    served = Counter()

    def counting(handler):
        def serve(*arguments):
            served[handler.api.key] += 1
            return handler.serve(*arguments)

        return handler._replace(serve=serve)

    handlers = {kind.key: counting(HANDLERS[kind.key]) for kind in single + batched}
    with patch.dict(HANDLERS, handlers), simulated() as world:
        for kind in batched if is_older_release else ():
            del HANDLERS[kind.key]
        driver = TransactionDriver(world, (2,))
        producers = {id: driver.init(id) for id in "abcde"}
        writes = []
        for id, (producer_id, epoch) in producers.items():
            batch = build_batch(
                [BatchRecord(value=id.encode())],
                producer_id=producer_id,
                producer_epoch=epoch,
                base_sequence=0,
                flags=TRANSACTIONAL_BIT,
            )
            writes.append(make.produce_in(id, driver.topic, bytes(batch)))
        at_once(world, api.PRODUCE, writes, broker=2)
        endings = [api.EndTxnRequest(id, *each, id != "c") for id, each in producers.items()]
        at_once(world, api.END_TXN, endings)
        assert sorted(driver.read()) == [b"a", b"b", b"d", b"e"]
    kinds, count = (single, 5) if is_older_release else (batched, 1)
    assert served == {kind.key: count for kind in kinds}


def test_a_coordinator_sends_no_request_to_its_own_broker():
    with patch.dict(HANDLERS), simulated() as world:
        del HANDLERS[own.VERIFY_TXN_PARTITIONS.key], HANDLERS[own.WRITE_FENCED_TXN_MARKERS.key]
        driver = TransactionDriver(world)
        producer = driver.init()
        assert driver.write(producer, b"a") == 0
        driver.end(producer, True)
        assert driver.read() == [b"a"]


class WorkPerTurn:
    """Counts the calls of a method, in all and in the busiest turn of the loop."""

    def __init__(self, owner, name):
        self.total = self.most = self._in_turn = 0
        real = getattr(owner, name)

        def counted(*arguments):
            if not self._in_turn:
                asyncio.get_running_loop().call_soon(setattr, self, "_in_turn", 0)
            self._in_turn += 1
            self.total, self.most = self.total + 1, max(self.most, self._in_turn)
            return real(*arguments)

        self.patch = patch.object(owner, name, counted)


@pytest.mark.parametrize(
    "method",
    [(GroupCoordinatorShard, "_apply"), (ClassicGroup, "start_timers"), (ClassicGroup, "close")],
    ids=["replaying", "starting timers", "unloading"],
)
def test_all_shards_together_load_and_unload_in_slices(method):
    groups = [f"g{n}" for n in range(120)]
    with patch.object(slices, "STEPS_PER_TURN", 10), simulated() as world:
        world.start(offsets_topic_num_partitions=4, offsets_topic_segment_bytes=2**20)
        topic = world.create("t")
        world.wait(1)
        at_once(world, api.OFFSET_COMMIT, [make.commit(each, topic, 7) for each in groups])
        work = WorkPerTurn(*method)
        with work.patch:
            restart(world)
        listed = world.ask(api.LIST_GROUPS, api.ListGroupsRequest()).groups
        assert sorted(each.group_id for each in listed) == sorted(groups)
    assert work.total == len(groups)
    assert work.most <= 20  # A counted turn can overlap two slices.
