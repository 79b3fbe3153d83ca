"""The lowest versions test the older transaction protocol, and the highest that of KIP-890."""

from floodmark.protocol import generated as api
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.errors import ErrorCode
from tests.differential.cases import case
from tests.support import requests as make
from tests.support.programs import wait_until
from tests.support.wire import batch_of


class ScriptedProducer:
    def __init__(self, t):
        self.t, self.id, self.topic, self.group = t, t.prefix, t.topic(partitions=2), t.group()
        self.is_new = t.version(api.END_TXN) >= 5
        wait_until(self._is_served, "a coordinator")
        self.initialise()

    def _is_served(self):
        self.t.ask_unrecorded(api.FIND_COORDINATOR, api.FindCoordinatorRequest("", 1, [self.id]))
        return self._state().error_code == ErrorCode.TRANSACTIONAL_ID_NOT_FOUND

    def _state(self):
        request = api.DescribeTransactionsRequest([self.id])
        return self.t.ask_unrecorded(api.DESCRIBE_TRANSACTIONS, request).transaction_states[0]

    def await_markers(self):
        wait_until(lambda: "Prepare" not in self._state().transaction_state, "the markers")

    def initialise(self):
        reply = self.t.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(self.id, 600_000))
        self.await_markers()
        if not reply.error_code:
            self.id_and_epoch, self.sequence = (reply.producer_id, reply.producer_epoch), 0

    def write(self, *, add_to_txn=True, id_and_epoch=None):
        id, epoch = id_and_epoch = id_and_epoch or self.id_and_epoch
        if add_to_txn and not self.is_new:
            self.t.ask(
                api.ADD_PARTITIONS_TO_TXN, make.add_partitions(self.id, id_and_epoch, self.topic)
            )
        numbers = {"producer_id": id, "producer_epoch": epoch, "base_sequence": self.sequence}
        batch = batch_of(b"x", flags=TRANSACTIONAL_BIT, **numbers)
        reply = self.t.ask(api.PRODUCE, make.produce_in(self.id, self.topic, batch), since=3)
        self.sequence += not reply.responses[0].partition_responses[0].error_code

    def commit_offset(self, offset, *, add_to_txn=True, **options):
        if add_to_txn:
            request = api.AddOffsetsToTxnRequest(self.id, *self.id_and_epoch, self.group)
            self.t.ask(api.ADD_OFFSETS_TO_TXN, request)
        request = make.commit_in(
            self.id, self.id_and_epoch, self.group, self.topic, offset, **options
        )
        self.t.ask(api.TXN_OFFSET_COMMIT, request)

    def end(self, commit, id_and_epoch=None):
        reply = self.t.ask(
            api.END_TXN, api.EndTxnRequest(self.id, *id_and_epoch or self.id_and_epoch, commit)
        )
        self.await_markers()
        if self.is_new and not (reply.error_code or id_and_epoch):
            self.id_and_epoch, self.sequence = (reply.producer_id, reply.producer_epoch), 0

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
    producer = ScriptedProducer(t)
    producer.show()
    for offset, commit in enumerate((True, False, True)):
        producer.write()
        producer.commit_offset(offset)
        producer.show()
        before = producer.id_and_epoch
        producer.end(commit)
        producer.end(commit, before)
        producer.end(not commit, before)
        producer.show()


@case
def a_fenced_producer(t):
    producer = ScriptedProducer(t)
    producer.write()
    old = producer.id_and_epoch
    for _ in range(2):
        producer.initialise()
    producer.show()
    for id_and_epoch in (old, (old[0] + 999, 0)):
        producer.write(id_and_epoch=id_and_epoch)
        producer.end(True, id_and_epoch)
        t.ask(
            api.ADD_OFFSETS_TO_TXN,
            api.AddOffsetsToTxnRequest(producer.id, *id_and_epoch, producer.group),
        )
        t.ask(
            api.TXN_OFFSET_COMMIT,
            make.commit_in(producer.id, id_and_epoch, producer.group, producer.topic, 1),
        )
        t.ask(
            api.INIT_PRODUCER_ID,
            api.InitProducerIdRequest(producer.id, 9000, *id_and_epoch),
            since=3,
        )
    for _ in range(2):
        request = api.InitProducerIdRequest(producer.id, 9000, *producer.id_and_epoch)
        t.ask(api.INIT_PRODUCER_ID, request, since=3)


@case
def steps_out_of_order(t):
    producer = ScriptedProducer(t)
    id, topic = producer.id, producer.topic
    for name, timeout_ms in (("", 1000), (id, 0), (id, 10**9)):
        t.ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(name, timeout_ms))
    producer.end(True)
    producer.end(False)
    producer.write(add_to_txn=False)
    producer.commit_offset(1, add_to_txn=False)
    for indexes, verify_only in (([0, 9], False), ([1], True), ([1], False), ([1], True)):
        request = make.add_partitions(id, producer.id_and_epoch, topic, indexes, verify_only)
        t.ask(api.ADD_PARTITIONS_TO_TXN, request)
    producer.commit_offset(2, partition=9)
    producer.commit_offset(3, generation=4, member="x")
    producer.end(False)
    producer.show()


@case
def an_abort_by_hand(t):
    producer, shapes = ScriptedProducer(t), api.WriteTxnMarkersRequest
    producer.write()
    topics = [shapes.WritableTxnMarkerTopic(producer.topic[0], [0, 9])]
    for coordinator_epoch in (5, 4):
        marker = shapes.WritableTxnMarker(*producer.id_and_epoch, False, topics, coordinator_epoch)
        t.ask(api.WRITE_TXN_MARKERS, shapes([marker]))
    producer.show()
