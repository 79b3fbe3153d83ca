"""Each race that transactions must win is played step by step, with and without its rule."""

import pytest

from floodmark.protocol import generated as api
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import WRITE_FENCED_TXN_MARKERS, WriteFencedTxnMarkersRequest
from floodmark.protocol.markers import visible_batches
from floodmark.protocol.records import BatchRecord, build_batch, read_records, split_batches
from floodmark.sim.world.scheduler import MS
from tests.sim.mutants import without
from tests.support import requests as make
from tests.support.world import simulated

RACES = []
OLD_PRODUCE, OLD_END = 11, 4  # In later versions, every transaction raises the epoch (KIP-890).


def race(*rules):
    def register(play):
        RACES.extend(pytest.param(play, rule, id=rule) for rule in rules)
        return play

    return register


class TransactionDriver:
    """Sends transactional requests. Broker 1 coordinates, and the topic is on `replicas`."""

    def __init__(self, world, replicas=(1,)):
        self.world, self.cluster = world, world.cluster
        world.start(transaction_state_log_num_partitions=1)
        self.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest("", 1, ["id"]))
        for id in set(replicas) - {1}:
            self.cluster.machine(id).settings = world.machine.settings
            self.cluster.machine(id).start()
        world.wait(1)
        shapes = api.CreateTopicsRequest
        placed = [shapes.CreatableReplicaAssignment(0, list(replicas))]
        created = self.ask(api.CREATE_TOPICS, shapes([shapes.CreatableTopic("t", -1, -1, placed)]))
        self.topic, self.leader = ("t", created.topics[0].topic_id), replicas[0]
        world.wait(1)

    def send(self, kind, request, broker=1, newest=99):
        return self.cluster.spawn(self.cluster.client(10**7).ask(kind, request, broker, newest))

    def ask(self, kind, request, broker=1, newest=99):
        return self.cluster.complete(self.cluster.client(10**7).ask(kind, request, broker, newest))

    def init(self, id="id"):
        for _ in range(5):
            reply = self.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(id, 600_000))
            if reply.error_code != ErrorCode.CONCURRENT_TRANSACTIONS:
                break
        return reply.producer_id, reply.producer_epoch

    def add_partition(self, producer):
        self.ask(
            api.ADD_PARTITIONS_TO_TXN, make.add_partitions("id", producer, self.topic), newest=3
        )

    def start_write(self, producer, value, id="id", sequence=0, newest=99):
        batch = build_batch(
            [BatchRecord(value=value)],
            producer_id=producer[0],
            producer_epoch=producer[1],
            base_sequence=sequence,
            flags=TRANSACTIONAL_BIT,
        )
        request = make.produce_in(id, self.topic, bytes(batch))
        return self.send(api.PRODUCE, request, self.leader, newest)

    def write(self, *arguments, **options):
        writing = self.start_write(*arguments, **options)
        self.world.wait(0.5)
        return writing.result().responses[0].partition_responses[0].error_code

    def end(self, producer, commit, id="id", newest=99):
        reply = self.ask(api.END_TXN, api.EndTxnRequest(id, *producer, commit), newest=newest)
        self.world.wait(0.5)
        return reply.producer_id, reply.producer_epoch

    def write_marker(self, producer, *, coordinator_epoch=0, version=0, decided_at=-1):
        places = [WriteFencedTxnMarkersRequest.TxnPartition(self.topic[1], 0, 0)]
        request = WriteFencedTxnMarkersRequest(
            *producer, True, coordinator_epoch, version, decided_at, places
        )
        return self.ask(WRITE_FENCED_TXN_MARKERS, request, self.leader).error_codes[0]

    def commit_offset(self, producer, offset, **member):
        request = make.commit_in("id", producer, "g", self.topic, offset, **member)
        return self.ask(api.TXN_OFFSET_COMMIT, request).topics[0].partitions[0].error_code

    def read(self):
        reply = self.ask(api.FETCH, make.fetch(self.topic, 0, isolation=1), self.leader)
        data = reply.responses[0].partitions[0]
        aborted = [(a.producer_id, a.first_offset) for a in data.aborted_transactions or ()]
        batches = visible_batches(split_batches(bytes(data.records)), aborted)
        return [record.value for _, batch in batches for record in read_records(batch)]

    def last_stable_offset(self):
        request = make.list_offsets(self.topic, -1)
        request.isolation_level = 1
        return self.ask(api.LIST_OFFSETS, request, self.leader).topics[0].partitions[0].offset


@race("an offset in a transaction is unstable", "an offset waits for its marker")
def the_next_owner_asks_while_an_offset_is_pending(world):
    driver = TransactionDriver(world)
    driver.commit_offset(driver.init(), 10)
    request = make.fetch_offsets("g", driver.topic)
    request.require_stable = True
    told = driver.ask(api.OFFSET_FETCH, request).groups[0].topics[0].partitions[0]
    return told.error_code == ErrorCode.UNSTABLE_OFFSET_COMMIT


@race("only a current member commits in a transaction")
def a_former_member_commits(world):
    driver = TransactionDriver(world)
    member = world.join_and_sync()
    refusal = driver.commit_offset(driver.init(), 10, generation=0, member=member)
    return refusal == ErrorCode.ILLEGAL_GENERATION


@race("a marker does not undo a later offset")
def a_plain_commit_overtakes_the_marker(world):
    driver = TransactionDriver(world)
    driver.commit_offset(producer := driver.init(), 10)
    world.commit(driver.topic, 20)
    driver.end(producer, True)
    return world.offsets() == [20]


@race("a successor gets a new epoch")
def a_zombie_writes(world):
    driver = TransactionDriver(world)
    zombie = driver.init()
    driver.init()
    return driver.write(zombie, b"a") == ErrorCode.INVALID_PRODUCER_EPOCH


@race("a successor aborts what is open")
def a_zombie_left_a_transaction_open(world):
    driver = TransactionDriver(world)
    driver.write(driver.init(), b"zombie")
    driver.write(producer := driver.init(), b"successor")
    driver.end(producer, True)
    return driver.read() == [b"successor"]


@race("a new coordinator resends markers")
def the_coordinator_dies_after_deciding(world):
    driver = TransactionDriver(world, (2,))
    driver.write(producer := driver.init(), b"a")
    driver.cluster.machine(2).stop()
    world.wait(10)
    driver.end(producer, True)
    world.machine.crash()
    world.machine.start()
    driver.cluster.machine(2).start()
    world.wait(15)
    return driver.read() == [b"a"]


@race("the decision is committed before any marker")
def the_coordinator_loses_its_decision(world):
    world.machine.settings["log.flush.interval.messages"] = "1"
    driver = TransactionDriver(world, (2,))
    driver.write(producer := driver.init(), b"a")
    world.machine.disk_latency = 2000 * MS
    ending = driver.cluster.client(10**7).ask(
        api.END_TXN, api.EndTxnRequest("id", *producer, True), 1
    )
    waiting = driver.cluster.spawn(ending)
    world.wait(1)
    is_hidden = driver.read() == [] and not waiting.done()
    waiting.cancel()
    return is_hidden


@race("a deposed coordinator's marker is refused")
def a_deposed_coordinator_wakes(world):
    driver = TransactionDriver(world)
    driver.write(producer := driver.init(), b"a")
    driver.write_marker(producer, coordinator_epoch=5)
    return (
        driver.write_marker(producer, coordinator_epoch=4)
        == ErrorCode.TRANSACTION_COORDINATOR_FENCED
    )


@race("the coordinator confirms a transaction's first write")
def a_write_arrives_after_its_abort(world):
    driver = TransactionDriver(world)
    driver.add_partition(producer := driver.init())
    driver.end(producer, False, newest=OLD_END)
    return driver.write(producer, b"late", newest=OLD_PRODUCE) == ErrorCode.TRANSACTION_ABORTABLE


@race("a marker ends a verification")
def the_abort_overtakes_the_verification(world):
    driver = TransactionDriver(world, (2,))
    driver.write(producer := driver.init(), b"opens the connection to the coordinator")
    driver.end(producer, True, newest=OLD_END)
    driver.add_partition(producer)
    driver.cluster.network.blocked["broker-1", "broker-2"] = None
    writing = driver.start_write(producer, b"late", sequence=1, newest=OLD_PRODUCE)
    world.wait(0.5)
    driver.end(producer, False, newest=OLD_END)
    driver.write_marker(producer)
    driver.cluster.heal()
    world.wait(3)
    return writing.result().responses[0].partition_responses[0].error_code != 0


@race("every transaction raises the epoch")
def a_copy_of_the_last_commit_arrives(world):
    driver = TransactionDriver(world)
    driver.write(first := driver.init(), b"a")
    second = driver.end(first, True)
    driver.write(second, b"b", sequence=int(second == first))
    driver.end(first, True)
    return driver.read() == [b"a"]


@race("a late marker does not end the next transaction")
def a_copy_of_the_last_marker_arrives(world):
    driver = TransactionDriver(world)
    driver.write(first := driver.init(), b"a")
    driver.write(second := driver.end(first, True), b"b")
    driver.write_marker(second, version=2)
    return driver.read() == [b"a"]


@race("a repeated marker is not written")
def a_copy_of_the_last_marker_arrives_in_the_older_protocol(world):
    driver = TransactionDriver(world)
    driver.write(producer := driver.init(), b"a")
    driver.write_marker(producer, decided_at=7)
    driver.write(producer, b"b", sequence=1)
    driver.write_marker(producer, decided_at=7)
    return driver.read() == [b"a"]


@race("an uncommitted marker decides nothing")
def the_marker_is_only_on_the_leader(world):
    driver = TransactionDriver(world, (2, 3))
    driver.write(producer := driver.init(), b"a")
    driver.cluster.machine(3).pause()
    driver.end(producer, True)
    return driver.read() == []


@race("read_committed stops at the stable offset", "ListOffsets stops at the stable offset")
def a_transaction_is_open(world):
    driver = TransactionDriver(world)
    driver.write(driver.init(), b"a")
    return (driver.read(), driver.last_stable_offset()) == ([], 0)


@race("a fetch names every abort that overlaps it")
def an_abort_lies_early_in_the_fetch(world):
    driver = TransactionDriver(world)
    driver.write(first := driver.init(), b"a")
    driver.write(second := driver.end(first, False), b"b")
    driver.end(second, True)
    return driver.read() == [b"b"]


@pytest.mark.parametrize(("play", "rule"), RACES)
def test_a_race_is_won_only_with_its_rule(play, rule):
    with simulated() as world:
        assert play(world)
    with without(rule), simulated() as world:
        assert not play(world)


def test_a_producer_that_was_forgotten_goes_on_where_it_stopped():
    with simulated() as world:
        world.machine.settings["producer.id.expiration.ms"] = "5000"
        driver = TransactionDriver(world)
        producer = driver.init()
        for sequence in range(2):
            driver.add_partition(producer)
            assert driver.write(producer, b"x", sequence=sequence, newest=OLD_PRODUCE) == 0
            driver.end(producer, True, newest=OLD_END)
            world.wait(20)
