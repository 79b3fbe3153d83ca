"""These functions write each kind of log that a consumer can meet, to Floodmark or to Kafka.

Segments roll by the records' own timestamps, and cleaning is turned on only once all is written, so
what survives does not depend on timing. Every value is one line, and no two are the same.
"""

import random
import time
from typing import NamedTuple

from floodmark.protocol import generated as api
from floodmark.protocol.batch import TRANSACTIONAL_BIT
from floodmark.protocol.compression import Compression
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.records import BatchRecord, build_batch
from tests.support import requests as make
from tests.support.programs import wait_until
from tests.support.wire import BY_NAME, produce_request

# With these settings both kinds of broker clean promptly, but only where a topic asks for it.
PROMPT_CLEANING = {
    "log.cleaner.backoff.ms": 200,
    "log.retention.check.interval.ms": 200,
    "log.retention.ms": -1,
}
HOUR_MS = 3_600_000
START_MS = time.time_ns() // 10**6 - 100 * HOUR_MS
_COMPACT = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.01}
_PIPELINED = 100


class Written(NamedTuple):
    key: bytes
    value: bytes | None


class LogWriter:
    """This class writes a topic of one partition, and knows what its consumers must get."""

    def __init__(self, cluster, name, replicas):
        self.cluster, self.name = cluster, name
        config = {"segment.ms": HOUR_MS, "segment.bytes": 1 << 20}
        config["message.timestamp.after.max.ms"] = 1000 * HOUR_MS
        cluster.create_topic(name, assignments=[replicas], config=config)
        cluster.wait_for_isr(name)
        self.records = {}  # The keys are offsets.
        self.aborted = set()  # These are the offsets of aborted records.
        self._segment = self._count = 0
        self._sequences = {}
        self._last_request = None
        self._connect()

    def _connect(self):
        self.wire = self.cluster.wire(self.cluster.wait_for_leader(self.name))
        wait_until(lambda: not self.wire.offset(self.name, -1).error_code, "the leader")

    def close(self):
        self.wire.__exit__()

    def values(self, *, with_aborted=False):
        return [
            record.value
            for offset, record in self.records.items()
            if with_aborted or offset not in self.aborted
        ]

    def _request(self, keys, *, size=0, codec=0, producer=None, flags=0, acks=-1, deletes=False):
        written = []
        for key in keys:
            self._count += 1
            value = None if deletes else (b"%d" % self._count).ljust(size, b".")
            written.append(Written(key, value))
        timestamp = START_MS + 2 * HOUR_MS * self._segment
        id, epoch = producer or (-1, -1)
        sequence = self._sequences.get(producer, 0) if producer else -1
        self._sequences[producer] = sequence + len(keys)
        batch = build_batch(
            [BatchRecord(0, timestamp, each.key, each.value) for each in written],
            producer_id=id,
            producer_epoch=epoch,
            base_sequence=sequence,
            compression=codec,
            flags=flags,
        )
        return produce_request(self.name, batch, acks=acks), written

    def _note(self, reply, written):
        result = reply.responses[0].partition_responses[0]
        assert result.error_code == 0, result
        self.records |= dict(enumerate(written, result.base_offset))
        return range(result.base_offset, result.base_offset + len(written))

    def write(self, *keys, transactional_id=None, **options):
        """Write one batch, and return its offsets."""
        flags = TRANSACTIONAL_BIT if transactional_id else 0
        request, written = self._request(keys, flags=flags, **options)
        request.transactional_id, self._last_request = transactional_id, (request, written)
        return self.send_again()

    def send_again(self):
        request, written = self._last_request
        reply = ask_until_served(
            lambda: self.wire.ask(api.PRODUCE, request, BY_NAME),
            lambda reply: reply.responses[0].partition_responses[0].error_code,
        )
        return self._note(reply, written)

    def write_singly(self, keys, size):
        for start in range(0, len(keys), _PIPELINED):
            sent = [self._request([key], size=size, acks=1) for key in keys[start:][:_PIPELINED]]
            waiting = [self.wire.send(api.PRODUCE, request, BY_NAME) for request, _ in sent]
            for receive, (_, written) in zip(waiting, sent, strict=True):
                self._note(receive(), written)

    def roll(self):
        """Make the next batch begin a new segment."""
        self._segment += 1

    def keep_only(self, offsets):
        """Wait until the broker has deleted the records at all other offsets."""
        self.records = {offset: self.records[offset] for offset in sorted(offsets)}
        self.aborted &= self.records.keys()
        self.wait_until_cleaned()

    def wait_until_cleaned(self):
        self.cluster.wait_until(
            f"{self.name} to hold only the offsets {list(self.records)}",
            lambda: [each.offset for each in self.cluster.records(self.name, read_committed=False)],
            lambda offsets: offsets == list(self.records),
            timeout=90,
        )

    def compact(self):
        """Compact the log, after ending it with a record in a new segment, which is left alone."""
        self._segment += 60  # Jump into the future, since transaction markers carry today's time.
        self.write(b"the end")
        self.cluster.alter_topic(self.name, _COMPACT)
        committed = (each for each in self.records.items() if each[0] not in self.aborted)
        self.keep_only({record.key: offset for offset, record in committed}.values())

    def follow_new_leader(self):
        self.close()
        self._connect()


_RETRIABLE_ERRORS = (
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.CONCURRENT_TRANSACTIONS,
)


def ask_until_served(ask, error_of=lambda reply: reply.error_code):
    reply = wait_until(
        lambda: error_of(it := ask()) not in _RETRIABLE_ERRORS and it, "an answer", 60
    )
    assert not error_of(reply), reply
    return reply


def find_coordinator(cluster, key, key_type):
    request = api.FindCoordinatorRequest(key, key_type)
    with cluster.wire() as wire:
        return ask_until_served(lambda: wire.ask(api.FIND_COORDINATOR, request, 3)).node_id


class TransactionalProducer:
    def __init__(self, log, suffix):
        self._log, self._id, self._offsets = log, f"{log.name}-{suffix}", []
        self._ask(api.INIT_PRODUCER_ID, api.InitProducerIdRequest(self._id, 600_000))

    def _ask(self, kind, request):
        def ask():
            cluster = self._log.cluster
            with cluster.wire(find_coordinator(cluster, self._id, 1)) as wire:
                return wire.ask(kind, request)

        reply = ask_until_served(ask)
        self._producer = reply.producer_id, reply.producer_epoch

    def write(self, *keys):
        self._offsets += self._log.write(*keys, transactional_id=self._id, producer=self._producer)

    def end(self, *, commit):
        log = self._log
        end = log.wire.offset(log.name, -1).offset
        self._ask(api.END_TXN, api.EndTxnRequest(self._id, *self._producer, commit))
        wait_until(lambda: log.wire.offset(log.name, -1).offset > end, "the marker")
        log.aborted.update(() if commit else self._offsets)
        self._offsets = []


def compacted(log):
    rng = random.Random(0)
    log.write_singly([b"%d" % rng.randrange(200) for _ in range(5000)], size=1000)
    log.compact()


def compacted_with_a_gap_of_several_segments(log):
    log.write(b"first")
    for _ in range(8):
        log.write(b"k", size=400_000)
    log.write(b"k")
    log.compact()


def compacted_within_compressed_batches(log):
    """Each batch loses its first record and its last. kafkajs reads no codec but gzip unaided."""
    for number in range(5):
        log.write(b"a", b"kept %d" % number, b"b", codec=Compression.GZIP)
        log.roll()
    log.write(b"a", b"b")
    log.compact()


def compacted_with_idle_producers(log):
    """The idle producers' batches lose every record, but stay to keep their sequence numbers."""
    log.write(b"first")
    for id in range(10**6, 10**6 + 4):
        for _ in range(3):
            log.write(b"k", b"k", producer=(id, 0))
    log.roll()
    log.write(b"k")
    log.compact()


def after_retention(log):
    for _ in range(4):
        log.roll()
        log.write(b"a", b"b")
        log.write(b"c")
    # The last two segments began 94 and 92 hours ago, and the segment before them 96 hours ago.
    log.cluster.alter_topic(log.name, {"retention.ms": 95 * HOUR_MS + HOUR_MS // 2})
    log.keep_only(range(6, 12))


def after_delete_records(log):
    """The log's start falls inside a batch of its second segment."""
    for _ in range(3):
        log.write(b"a", b"b", b"c", codec=Compression.GZIP)
        log.roll()
    reply = log.wire.ask(api.DELETE_RECORDS, make.delete_records((log.name,), 4))
    assert reply.topics[0].partitions[0].low_watermark == 4
    log.keep_only(range(4, 9))


def with_aborted_transactions(log):
    one, other = TransactionalProducer(log, "one"), TransactionalProducer(log, "other")
    for number, commit in enumerate((False, True, False)):
        one.write(b"a", b"one %d" % number)
        other.write(b"a", b"other %d" % number)
        log.write(b"plain %d" % number)
        one.write(b"b")
        one.end(commit=commit)
        other.end(commit=not commit)
    log.write(b"c")


def compacted_with_aborted_transactions(log):
    with_aborted_transactions(log)
    log.compact()


def go_on_after_failover(log):
    """After the leader's death, resend the last batch, as if its response had been lost."""
    before = dict(log.records)
    log.follow_new_leader()
    log.send_again()
    assert log.records == before
    log.write(b"after", b"failover", producer=(10**6, 0))


def before_failover(log):
    log.write(b"a", b"b")
    log.write(b"before", b"failover", producer=(10**6, 0))


KINDS = [
    compacted,
    compacted_with_a_gap_of_several_segments,
    compacted_within_compressed_batches,
    compacted_with_idle_producers,
    after_retention,
    after_delete_records,
    with_aborted_transactions,
    compacted_with_aborted_transactions,
]
