"""Numbered writes to every partition of a topic, and the consumers that watch them arrive."""

import os
import time
import zlib
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from floodmark.admin.client import Target
from floodmark.admin.librdkafka import (
    CONSUMER_DEFAULTS,
    PRODUCER_DEFAULTS,
    WITHOUT_GROUP,
    new_client,
)
from floodmark.tools.history import History, foreign

MAX_UNANSWERED = 1000  # For each partition, so that one without a leader holds up no other.
_READ_RECORDS = 10_000
_STEP_S = 0.005
# Without this, a client that is stuck on a leader cut off from its cluster would not look again.
CURIOUS = {"topic.metadata.refresh.interval.ms": 2000, "metadata.max.age.ms": 900_000}


@dataclass
class _Flow:
    unanswered: int = 0
    waiting_since: float | None = None


class Workload:
    def __init__(
        self, target: Target, topic: str, starts: dict[int, int], *, consumers: int, rate: int
    ) -> None:
        self.histories = {partition: History(partition) for partition in starts}
        self.last_error = ""
        self._target = target
        self.topic = topic
        self._rate = rate
        self._prefix = f"floodmark-verify-{os.urandom(6).hex()}-".encode()
        self._flows = {partition: _Flow() for partition in starts}
        self._longest_gap_s = 0.0
        self._began = time.monotonic()
        self._turns = 0
        self._clients = ExitStack()
        self._producer = self._new_producer()
        self._producer_is_broken = False
        self._consumers = [self._new_consumer(starts) for _ in range(consumers)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandon_writes()
        self._clients.close()

    def _new_producer(self) -> Producer:
        # When a record times out, librdkafka sends its neighbours again under a new epoch. Those
        # duplicates would be the client's fault, so records never time out.
        fixed = {"acks": "all", "enable.idempotence": True, "delivery.timeout.ms": 0}
        return new_client(
            Producer,
            self._target,
            defaults={**PRODUCER_DEFAULTS, **CURIOUS, "allow.auto.create.topics": False},
            fixed=fixed | {"error_cb": self._client_failed},
        )

    def _new_consumer(self, starts: dict[int, int]) -> Consumer:
        fixed = {**WITHOUT_GROUP, "auto.offset.reset": "earliest"}
        defaults = CONSUMER_DEFAULTS | CURIOUS
        consumer = new_client(Consumer, self._target, defaults=defaults, fixed=fixed)
        self._clients.enter_context(closing(consumer))
        consumer.assign([TopicPartition(self.topic, *start) for start in starts.items()])
        return consumer

    @property
    def unanswered(self) -> int:
        return sum(flow.unanswered for flow in self._flows.values())

    @property
    def longest_gap_s(self) -> float:
        """The longest that any partition had writes waiting and acknowledged none."""
        now = time.monotonic()
        waits = (now - f.waiting_since for f in self._flows.values() if f.waiting_since is not None)
        return max([self._longest_gap_s, *waits])

    def number_of(self, message: Message) -> int:
        value = message.value() or b""
        digits = value.removeprefix(self._prefix)
        if digits != value and digits.isdigit() and len(digits) < 18:
            return int(digits)
        return foreign(zlib.crc32(value))

    def step(self, *, write: bool = True) -> None:
        if write:
            self._write()
        time.sleep(_STEP_S)
        self._poll_producer()
        if self._producer_is_broken:
            # A log that lost records no longer matches its sequence numbers.
            self._abandon_writes()
            self._producer, self._producer_is_broken = self._new_producer(), False
        for consumer in self._consumers:
            for message in consumer.consume(_READ_RECORDS, 0):
                if message.error() is None:
                    history = self.histories[message.partition() or 0]
                    history.observe(self.number_of(message), message.offset() or 0)

    def _write(self) -> None:
        due = int((time.monotonic() - self._began) * self._rate)
        turns, self._turns = range(max(self._turns, due - self._rate), due), due
        for turn in turns:
            partition = turn % len(self._flows)
            history, flow = self.histories[partition], self._flows[partition]
            if flow.unanswered >= MAX_UNANSWERED:
                continue
            text = b"%s%d" % (self._prefix, history.sent)
            answered = partial(self._answered, partition, history.sent)
            try:
                # Its own key, so that compaction keeps it.
                self._producer.produce(self.topic, text, text, partition, on_delivery=answered)
            except (BufferError, KafkaException) as error:
                self.last_error = str(error)
                continue
            history.sent += 1
            flow.unanswered += 1
            if flow.waiting_since is None:
                flow.waiting_since = time.monotonic()

    def _answered(
        self, partition: int, number: int, error: KafkaError | None, message: Message
    ) -> None:
        flow, now, offset = self._flows[partition], time.monotonic(), message.offset()
        flow.unanswered = max(flow.unanswered - 1, 0)
        if error is not None:
            self.last_error = error.str()
        elif offset is not None and offset >= 0:
            self.histories[partition].acknowledge(number, offset)
            self._longest_gap_s = max(self._longest_gap_s, now - (flow.waiting_since or now))
            flow.waiting_since = now if flow.unanswered else None

    def _client_failed(self, error: KafkaError) -> None:
        self.last_error = error.str()
        self._producer_is_broken |= error.fatal()

    def _poll_producer(self) -> None:
        try:
            self._producer.poll(0)
        except KafkaException as error:  # confluent-kafka raises a fatal error instead of calling.
            self._client_failed(error.args[0])

    def _abandon_writes(self) -> None:
        """Their outcome stays unknown."""
        self._producer.purge()
        self._poll_producer()
        for flow in self._flows.values():
            flow.unanswered = 0
