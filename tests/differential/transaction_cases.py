"""Transactions: in the lowest versions the older protocol, and in the highest, version 2."""

from floodmark.protocol import generated as api
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.errors import ErrorCode
from tests.differential.cases import case
from tests.support import requests as make
from tests.support.programs import wait_until
from tests.support.wire import batch_of


class Producer:
    def __init__(self, t):
        self.t, self.id, self.topic, self.group = t, t.prefix, t.topic(partitions=2), t.group()
        self.is_new = t.version(api.END_TXN) >= 5
        wait_until(self._is_served, "a coordinator")
        self.initialise()

    def _is_served(self):
        self.t.quietly(api.FIND_COORDINATOR, api.FindCoordinatorRequest("", 1, [self.id]))
        return self._state().error_code == ErrorCode.TRANSACTIONAL_ID_NOT_FOUND

    def _state(self):
        request = api.DescribeTransactionsRequest([self.id])
        return self.t.quietly(api.DESCRIBE_TRANSACTIONS, request).transaction_states[0]

    def settle(self):
        wait_until(lambda: "Prepare" not in self._state().transaction_state, "the markers")

    def initialise(self):
        reply = self.t.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(self.id, 600_000))
        self.settle()
        if not reply.error_code:
            self.claim, self.sequence = (reply.producer_id, reply.producer_epoch), 0

    def write(self, *, enrol=True, claim=None):
        id, epoch = claim = claim or self.claim
        if enrol and not self.is_new:
            self.t.ask(api.ADD_PARTITIONS_TO_TXN, make.add_partitions(self.id, claim, self.topic))
        numbers = {"producer_id": id, "producer_epoch": epoch, "base_sequence": self.sequence}
        batch = batch_of(b"x", flags=TRANSACTIONAL_BIT, **numbers)
        reply = self.t.ask(api.PRODUCE, make.produce_in(self.id, self.topic, batch), since=3)
        self.sequence += not reply.responses[0].partition_responses[0].error_code

    def commit_offset(self, offset, *, enrol=True, **options):
        if enrol:
            request = api.AddOffsetsToTxnRequest(self.id, *self.claim, self.group)
            self.t.ask(api.ADD_OFFSETS_TO_TXN, request)
        request = make.commit_in(self.id, self.claim, self.group, self.topic, offset, **options)
        self.t.ask(api.TXN_OFFSET_COMMIT, request)

    def end(self, commit, claim=None):
        reply = self.t.ask(api.END_TXN, api.EndTxnRequest(self.id, *claim or self.claim, commit))
        self.settle()
        if self.is_new and not (reply.error_code or claim):
            self.claim, self.sequence = (reply.producer_id, reply.producer_epoch), 0

    def show(self):
        t, topic = self.t, self.topic

        def keep(reply):
            states = reply.transaction_states
            reply.transaction_states = [s for s in states if s.transactional_id == self.id]

        t.ask(api.DESCRIBE_TRANSACTIONS, api.DescribeTransactionsRequest([self.id, "absent"]))
        for states in ([], ["Ongoing", "nonsense"]):
            t.ask(api.LIST_TRANSACTIONS, api.ListTransactionsRequest(states), keep=keep)
        wanted = [api.DescribeProducersRequest.TopicRequest(topic[0], [0, 1, 9])]
        t.ask(api.DESCRIBE_PRODUCERS, api.DescribeProducersRequest(wanted))
        for isolation in (0, 1):
            t.ask(api.FETCH, make.fetch(topic, 0, isolation))
            (request := make.list_offsets(topic, -1)).isolation_level = isolation
            t.ask(api.LIST_OFFSETS, request, since=2)
            (request := make.fetch_offsets(self.group, topic)).require_stable = bool(isolation)
            t.ask(api.OFFSET_FETCH, request, since=7)


@case
def commits_and_aborts(t):
    producer = Producer(t)
    producer.show()
    for offset, commit in enumerate((True, False, True)):
        producer.write()
        producer.commit_offset(offset)
        producer.show()
        before = producer.claim
        producer.end(commit)
        producer.end(commit, before)
        producer.end(not commit, before)
        producer.show()


@case
def a_fenced_producer(t):
    producer = Producer(t)
    producer.write()
    old = producer.claim
    for _ in range(2):
        producer.initialise()
    producer.show()
    for claim in (old, (old[0] + 999, 0)):
        producer.write(claim=claim)
        producer.end(True, claim)
        t.ask(
            api.ADD_OFFSETS_TO_TXN, api.AddOffsetsToTxnRequest(producer.id, *claim, producer.group)
        )
        t.ask(
            api.TXN_OFFSET_COMMIT,
            make.commit_in(producer.id, claim, producer.group, producer.topic, 1),
        )
        t.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(producer.id, 9000, *claim), since=3)
    for _ in range(2):
        request = api.InitProducerIdRequest(producer.id, 9000, *producer.claim)
        t.ask(api.INIT_PRODUCER_ID, request, since=3)


@case
def steps_out_of_order(t):
    producer = Producer(t)
    id, topic = producer.id, producer.topic
    for name, timeout_ms in (("", 1000), (id, 0), (id, 10**9)):
        t.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(name, timeout_ms))
    producer.end(True)
    producer.end(False)
    producer.write(enrol=False)
    producer.commit_offset(1, enrol=False)
    for indexes, verify_only in (([0, 9], False), ([1], True), ([1], False), ([1], True)):
        request = make.add_partitions(id, producer.claim, topic, indexes, verify_only)
        t.ask(api.ADD_PARTITIONS_TO_TXN, request)
    producer.commit_offset(2, partition=9)
    producer.commit_offset(3, generation=4, member="x")
    producer.end(False)
    producer.show()


@case
def an_abort_by_hand(t):
    producer, shapes = Producer(t), api.WriteTxnMarkersRequest
    producer.write()
    topics = [shapes.WritableTxnMarkerTopic(producer.topic[0], [0, 9])]
    for coordinator_epoch in (5, 4):
        marker = shapes.WritableTxnMarker(*producer.claim, False, topics, coordinator_epoch)
        t.ask(api.WRITE_TXN_MARKERS, shapes([marker]))
    producer.show()
