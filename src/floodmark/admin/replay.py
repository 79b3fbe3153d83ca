"""Producing lost records again, each exactly once however often it is asked for.

Before it writes, a replay notes in the ledger which records it will send, where, and under which
producer id. A later attempt finds an interrupted replay there, and resumes after the last sequence
number that the destination holds. Two concurrent attempts send identical batches, which the broker
drops as retries. Records of aborted and undecided transactions are left out.
"""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from operator import attrgetter
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from floodmark.admin import losses
from floodmark.admin.client import Admin, RefusedError, UnreachableError, check, error_name
from floodmark.admin.losses import merged, read_lost, read_outcomes, without
from floodmark.admin.offsets import EARLIEST, LATEST, list_offsets
from floodmark.admin.records import fetch_batches
from floodmark.admin.topics import check_listed, topic_metadata
from floodmark.errors import FloodmarkError
from floodmark.log.producers import REMEMBERED_BATCHES
from floodmark.losses.outcomes import TxnOutcomes, span_of
from floodmark.metadata.ledger import Loss, Replay, Span
from floodmark.protocol import generated as wire
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import NOTE_REPLAY, NoteReplayRequest
from floodmark.protocol.records import build_batch

RETRY_MS = 100
_RETRIABLE = (
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,  # A concurrent attempt is further ahead.
)

T = TypeVar("T")


class Replayed(NamedTuple):
    topic: str
    partition: int
    records: int  # This counts only the records that this call sent.


async def replay_loss(admin: Admin, id: str, to: str | None) -> Replayed:
    loss = await losses.find_loss(admin, id)
    if not loss.replays:
        losses.check_readable(loss)
    (listed,) = (await admin.metadata([to or loss.topic], auto_create=to is not None)).topics
    check_listed(listed)
    earlier = (each.partition for each in loss.replays if each.topic_id == listed.topic_id)
    partition = next(earlier, loss.partition % len(listed.partitions))
    writer = _ReplayProducer(admin, listed.name or "", listed.topic_id, partition)
    while True:
        replays = [each for each in loss.replays if each.topic_id == listed.topic_id]
        # A replica that returned since the last replay may have brought more records.
        new = losses.unreplayed(loss, replays)
        if unfinished := next((each for each in replays if not each.done), None):
            await writer.with_retries(writer.finish, loss, unfinished)
            await _record_in_ledger(admin, loss, replace(unfinished, done=True))
        elif new:
            await _record_in_ledger(admin, loss, await writer.with_retries(writer.begin, loss, new))
        else:
            if not replays:
                losses.check_readable(loss)
            return Replayed(writer.topic, partition, writer.sent)
        loss = await losses.find_loss(admin, id)


async def _record_in_ledger(admin: Admin, loss: Loss, replay: Replay) -> None:
    request = NoteReplayRequest(loss.id, len(loss.replays), msgspec.json.encode(replay))
    reply = await admin.ask(NOTE_REPLAY, request)
    check(reply.error_code, reply.error_message, "The ledger")


def _is_retry(first: BatchHeader, second: BatchHeader) -> bool:
    identity = attrgetter("producer_epoch", "base_sequence", "last_offset_delta")
    return identity(first) == identity(second)


class _ReplayProducer:
    def __init__(self, admin: Admin, topic: str, topic_id: bytes, partition: int) -> None:
        self.topic = topic
        self.sent = 0
        self._admin = admin
        self._topic_id = topic_id
        self._partition = partition
        self._name = f"{topic}-{partition}"
        self._leader = -1
        self._progressed_ms = admin.host.clock.monotonic_ms()

    async def with_retries(self, attempt: Callable[..., Awaitable[T]], *arguments: object) -> T:
        clock = self._admin.host.clock
        while True:
            try:
                return await attempt(*arguments)
            except (RefusedError, UnreachableError) as error:
                if isinstance(error, RefusedError) and error.code not in _RETRIABLE:
                    raise
                if clock.monotonic_ms() - self._progressed_ms > self._admin.target.timeout_ms:
                    raise FloodmarkError(
                        f"Cannot write to {self._name}: {error} Run the command again when it is "
                        "healthy; no record will be doubled."
                    ) from None
            await clock.sleep(RETRY_MS)

    async def _ends(self) -> tuple[int, int]:
        metadata = await topic_metadata(self._admin, self.topic)
        leaders = {each.partition_index: each.leader_id for each in metadata.topics[0].partitions}
        self._leader, key = leaders.get(self._partition, -1), (self.topic, self._partition)
        firsts, ends = [await list_offsets(self._admin, metadata, t) for t in (EARLIEST, LATEST)]
        if key not in firsts or key not in ends:
            raise UnreachableError("It has no leader, or too few replicas in sync.")
        return firsts[key], ends[key]

    async def begin(self, loss: Loss, spans: list[Span]) -> Replay:
        is_same_topic = loss.topic_id == self._topic_id
        present = await self._already_present(loss, spans) if is_same_topic else []
        _, end = await self._ends()
        reply = await self._admin.ask(wire.INIT_PRODUCER_ID, wire.InitProducerIdRequest(None))
        check(reply.error_code, None, "A producer id")
        wanted = tuple(without(spans, present))
        return Replay(
            self._topic_id, self._partition, reply.producer_id, end, wanted, tuple(present)
        )

    async def _already_present(self, loss: Loss, spans: list[Span]) -> list[Span]:
        """Return the spans that a later election restored or an idempotent producer sent again."""
        # A producer can have retried only its last few batches, which were still unanswered.
        unanswered: dict[int, deque[BatchHeader]] = {}
        async for header, _ in read_lost(self._admin, loss, spans):
            if header.base_sequence >= 0:
                last = unanswered.setdefault(header.producer_id, deque(maxlen=REMEMBERED_BATCHES))
                last.append(header)
        epochs, found = {span.epoch for span in spans}, list[Span]()
        async for header in self._headers(min(span.first_offset for span in spans)):
            retried = [h for h in unanswered.get(header.producer_id, ()) if _is_retry(h, header)]
            same = [header] if header.leader_epoch in epochs else retried
            found += map(span_of, same)
        return merged(found)

    async def finish(self, loss: Loss, replay: Replay) -> None:
        written, sequence = await self._next_sequence(replay), 0
        spans, outcomes = await self._spans_to_send(loss, replay)
        async for original, records in read_lost(self._admin, loss, spans):
            if original.is_control or outcomes.of(original) in ("aborted", "undecided"):
                continue
            if fresh := records[max(written - sequence, 0) :]:
                batch = build_batch(
                    fresh,
                    producer_id=replay.producer_id,
                    producer_epoch=0,
                    base_sequence=max(sequence, written),
                    compression=original.compression,
                )
                await self._produce(bytes(batch))
                self.sent += len(fresh)
                self._progressed_ms = self._admin.host.clock.monotonic_ms()
            sequence += len(records)

    async def _spans_to_send(self, loss: Loss, replay: Replay) -> tuple[list[Span], TxnOutcomes]:
        """Decide only from what was saved when the replay began, so that all attempts agree."""
        earlier = [each for each in loss.replays if each.done and each.topic_id == replay.topic_id]
        before = [span for each in earlier for span in (*each.spans, *each.skipped)]
        # A replica that has returned since may have brought the markers of undecided transactions.
        waiting = (await read_outcomes(self._admin, loss, before)).undecided()
        present = [span for each in (*earlier, replay) for span in each.skipped]
        known = [*before, *replay.spans, *replay.skipped]
        spans = merged([*replay.spans, *without(merged(waiting), present)])
        return spans, await read_outcomes(self._admin, loss, known)

    async def _next_sequence(self, replay: Replay) -> int:
        written = 0
        async for header in self._headers(replay.from_offset):
            if header.producer_id == replay.producer_id:
                written = header.base_sequence + header.last_offset_delta + 1
        return written

    async def _headers(self, start: int) -> AsyncIterator[BatchHeader]:
        first, end = await self._ends()
        offset, where = max(first, start), (self._leader, self.topic, self._partition)
        while offset < end and (batches := await fetch_batches(self._admin, *where, offset)):
            for header, _ in batches:
                yield header
            offset = batches[-1][0].next_offset

    async def _produce(self, batch: bytes) -> None:
        shapes = wire.ProduceRequest
        data = [shapes.PartitionProduceData(self._partition, batch)]
        topics = [shapes.TopicProduceData("", self._topic_id, data)]
        request = shapes(None, -1, self._admin.target.timeout_ms, topics)
        reply = await self._admin.ask(wire.PRODUCE, request, broker=self._leader)
        (result,) = reply.responses[0].partition_responses
        reason = result.error_message or f"{error_name(result.error_code)}."
        check(result.error_code, f"{self._name} refuses a batch. {reason}", self._name)
