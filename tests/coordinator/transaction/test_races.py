"""Each race that transactions must win, played step by step, with and without its rule."""

import pytest

from floodmark.protocol import generated as api
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import WRITE_FENCED_TXN_MARKERS, WriteFencedTxnMarkersRequest
from floodmark.protocol.markers import visible_batches
from floodmark.protocol.records import Record, build_batch, read_records, split_batches
from floodmark.sim.world.scheduler import MS
from tests.sim.mutants import without
from tests.support import requests as make
from tests.support.world import simulated

RACES = []
OLD_PRODUCE, OLD_END = 11, 4  # The last versions before every transaction raised the epoch.


def race(*rules):
    def register(play):
        RACES.extend(pytest.param(play, rule, id=rule) for rule in rules)
        return play

    return register


class Stage:
    """Broker 1 coordinates. The topic is on the given brokers."""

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

    def enrol(self, claim):
        self.ask(api.ADD_PARTITIONS_TO_TXN, make.add_partitions("id", claim, self.topic), newest=3)

    def start_write(self, claim, value, id="id", sequence=0, newest=99):
        batch = build_batch(
            [Record(value=value)],
            producer_id=claim[0],
            producer_epoch=claim[1],
            base_sequence=sequence,
            flags=TRANSACTIONAL_BIT,
        )
        request = make.produce_in(id, self.topic, bytes(batch))
        return self.send(api.PRODUCE, request, self.leader, newest)

    def write(self, *arguments, **options):
        writing = self.start_write(*arguments, **options)
        self.world.wait(0.5)
        return writing.result().responses[0].partition_responses[0].error_code

    def end(self, claim, commit, id="id", newest=99):
        reply = self.ask(api.END_TXN, api.EndTxnRequest(id, *claim, commit), newest=newest)
        self.world.wait(0.5)
        return reply.producer_id, reply.producer_epoch

    def mark(self, claim, *, coordinator_epoch=0, version=0, decided_at=-1):
        places = [WriteFencedTxnMarkersRequest.Place(self.topic[1], 0, 0)]
        request = WriteFencedTxnMarkersRequest(
            *claim, True, coordinator_epoch, version, decided_at, places
        )
        return self.ask(WRITE_FENCED_TXN_MARKERS, request, self.leader).error_codes[0]

    def commit_offset(self, claim, offset, **member):
        request = make.commit_in("id", claim, "g", self.topic, offset, **member)
        return self.ask(api.TXN_OFFSET_COMMIT, request).topics[0].partitions[0].error_code

    def read(self):
        reply = self.ask(api.FETCH, make.fetch(self.topic, 0, isolation=1), self.leader)
        data = reply.responses[0].partitions[0]
        aborted = [(a.producer_id, a.first_offset) for a in data.aborted_transactions or ()]
        batches = visible_batches(split_batches(bytes(data.records)), aborted)
        return [record.value for _, batch in batches for record in read_records(batch)]

    def stable_offset(self):
        request = make.list_offsets(self.topic, -1)
        request.isolation_level = 1
        return self.ask(api.LIST_OFFSETS, request, self.leader).topics[0].partitions[0].offset


@race("an offset in a transaction is unstable", "an offset waits for its marker")
def the_next_owner_asks_while_an_offset_is_pending(world):
    stage = Stage(world)
    stage.commit_offset(stage.init(), 10)
    request = make.fetch_offsets("g", stage.topic)
    request.require_stable = True
    told = stage.ask(api.OFFSET_FETCH, request).groups[0].topics[0].partitions[0]
    return told.error_code == ErrorCode.UNSTABLE_OFFSET_COMMIT


@race("only a current member commits in a transaction")
def a_former_member_commits(world):
    stage = Stage(world)
    member = world.settle_one()
    refusal = stage.commit_offset(stage.init(), 10, generation=0, member=member)
    return refusal == ErrorCode.ILLEGAL_GENERATION


@race("a marker does not undo a later offset")
def a_plain_commit_overtakes_the_marker(world):
    stage = Stage(world)
    stage.commit_offset(claim := stage.init(), 10)
    world.commit(stage.topic, 20)
    stage.end(claim, True)
    return world.offsets() == [20]


@race("a successor gets a new epoch")
def a_zombie_writes(world):
    stage = Stage(world)
    zombie = stage.init()
    stage.init()
    return stage.write(zombie, b"a") == ErrorCode.INVALID_PRODUCER_EPOCH


@race("a successor aborts what is open")
def a_zombie_left_a_transaction_open(world):
    stage = Stage(world)
    stage.write(stage.init(), b"zombie")
    stage.write(claim := stage.init(), b"successor")
    stage.end(claim, True)
    return stage.read() == [b"successor"]


@race("a new coordinator resends markers")
def the_coordinator_dies_after_deciding(world):
    stage = Stage(world, (2,))
    stage.write(claim := stage.init(), b"a")
    stage.cluster.machine(2).stop()
    world.wait(10)
    stage.end(claim, True)
    world.machine.crash()
    world.machine.start()
    stage.cluster.machine(2).start()
    world.wait(15)
    return stage.read() == [b"a"]


@race("the decision is committed before any marker")
def the_coordinator_loses_its_decision(world):
    world.machine.settings["log.flush.interval.messages"] = "1"
    stage = Stage(world, (2,))
    stage.write(claim := stage.init(), b"a")
    world.machine.disk_latency = 2000 * MS
    ending = stage.cluster.client(10**7).ask(api.END_TXN, api.EndTxnRequest("id", *claim, True), 1)
    waiting = stage.cluster.spawn(ending)
    world.wait(1)
    is_hidden = stage.read() == [] and not waiting.done()
    waiting.cancel()
    return is_hidden


@race("a deposed coordinator's marker is refused")
def a_deposed_coordinator_wakes(world):
    stage = Stage(world)
    stage.write(claim := stage.init(), b"a")
    stage.mark(claim, coordinator_epoch=5)
    return stage.mark(claim, coordinator_epoch=4) == ErrorCode.TRANSACTION_COORDINATOR_FENCED


@race("the coordinator confirms a transaction's first write")
def a_write_arrives_after_its_abort(world):
    stage = Stage(world)
    stage.enrol(claim := stage.init())
    stage.end(claim, False, newest=OLD_END)
    return stage.write(claim, b"late", newest=OLD_PRODUCE) == ErrorCode.TRANSACTION_ABORTABLE


@race("a marker ends the permit to write")
def the_abort_overtakes_the_confirmation(world):
    stage = Stage(world, (2,))
    stage.write(claim := stage.init(), b"opens the connection to the coordinator")
    stage.end(claim, True, newest=OLD_END)
    stage.enrol(claim)
    stage.cluster.wires.cuts["broker-1", "broker-2"] = None
    writing = stage.start_write(claim, b"late", sequence=1, newest=OLD_PRODUCE)
    world.wait(0.5)
    stage.end(claim, False, newest=OLD_END)
    stage.mark(claim)
    stage.cluster.heal()
    world.wait(3)
    return writing.result().responses[0].partition_responses[0].error_code != 0


@race("every transaction raises the epoch")
def a_copy_of_the_last_commit_arrives(world):
    stage = Stage(world)
    stage.write(first := stage.init(), b"a")
    second = stage.end(first, True)
    stage.write(second, b"b", sequence=int(second == first))
    stage.end(first, True)
    return stage.read() == [b"a"]


@race("a late marker does not end the next transaction")
def a_copy_of_the_last_marker_arrives(world):
    stage = Stage(world)
    stage.write(first := stage.init(), b"a")
    stage.write(second := stage.end(first, True), b"b")
    stage.mark(second, version=2)
    return stage.read() == [b"a"]


@race("a repeated marker is not written")
def a_copy_of_the_last_marker_arrives_in_the_older_protocol(world):
    stage = Stage(world)
    stage.write(claim := stage.init(), b"a")
    stage.mark(claim, decided_at=7)
    stage.write(claim, b"b", sequence=1)
    stage.mark(claim, decided_at=7)
    return stage.read() == [b"a"]


@race("an uncommitted marker decides nothing")
def the_marker_is_only_on_the_leader(world):
    stage = Stage(world, (2, 3))
    stage.write(claim := stage.init(), b"a")
    stage.cluster.machine(3).pause()
    stage.end(claim, True)
    return stage.read() == []


@race("read_committed stops at the stable offset", "ListOffsets stops at the stable offset")
def a_transaction_is_open(world):
    stage = Stage(world)
    stage.write(stage.init(), b"a")
    return (stage.read(), stage.stable_offset()) == ([], 0)


@race("a fetch names every abort that overlaps it")
def an_abort_lies_early_in_the_fetch(world):
    stage = Stage(world)
    stage.write(first := stage.init(), b"a")
    stage.write(second := stage.end(first, False), b"b")
    stage.end(second, True)
    return stage.read() == [b"b"]


@pytest.mark.parametrize(("play", "rule"), RACES)
def test_a_race_is_won_only_with_its_rule(play, rule):
    with simulated() as world:
        assert play(world)
    with without(rule), simulated() as world:
        assert not play(world)


def test_a_producer_that_was_forgotten_goes_on_where_it_stopped():
    with simulated() as world:
        world.machine.settings["producer.id.expiration.ms"] = "5000"
        stage = Stage(world)
        claim = stage.init()
        for sequence in range(2):
            stage.enrol(claim)
            assert stage.write(claim, b"x", sequence=sequence, newest=OLD_PRODUCE) == 0
            stage.end(claim, True, newest=OLD_END)
            world.wait(20)
