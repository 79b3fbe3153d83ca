"""Writing one record with plain Produce requests, exactly once however often it is tried."""

from collections.abc import Callable

from floodmark.admin.client import Admin, UnreachableError, check, error_name
from floodmark.admin.topics import check_listed, check_partition, partitions_in
from floodmark.protocol import generated as wire
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.partitioner import partition_for_key
from floodmark.protocol.records import BatchRecord, build_batch

_ACKS_ALL = -1
_RETRIABLE = (
    ErrorCode.LEADER_NOT_AVAILABLE,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
)


class RecordWrite:
    """Every attempt sends the same idempotent batch, so a retry cannot double the record."""

    def __init__(self, topic: str, record: BatchRecord, partition: int | None) -> None:
        """Without a partition, the key chooses it. Without a key too, it is partition 0."""
        self._topic = topic
        self._record = record
        self._partition = partition
        self._batch: bytes | None = None

    async def attempt(self, admin: Admin, is_usable: Callable[[int], bool]) -> tuple[int, int, int]:
        """Return the record's partition, offset and timestamp.

        Raise `UnreachableError` if another attempt may succeed, as when the leader is not usable.
        """
        metadata = await admin.metadata([self._topic], auto_create=True)
        (topic,) = metadata.topics
        if topic.error_code in _RETRIABLE:
            _check(topic.error_code, None, self._topic)
        check_listed(topic)
        if self._partition is None:
            key = self._record.key
            self._partition = 0 if key is None else partition_for_key(key, len(topic.partitions))
        check_partition(self._topic, self._partition, len(topic.partitions))
        name = f"{self._topic}-{self._partition}"
        leader = partitions_in(metadata)[self._topic, self._partition].leader_id
        if not is_usable(leader):
            raise UnreachableError(f"{name} has no leader that can take a write.")
        self._batch = self._batch or await self._new_batch(admin)
        shapes = wire.ProduceRequest
        data = [shapes.PartitionProduceData(self._partition, self._batch)]
        topics = [shapes.TopicProduceData(self._topic, topic.topic_id, data)]
        request = shapes(None, _ACKS_ALL, admin.target.timeout_ms, topics)
        reply = await admin.ask(wire.PRODUCE, request, broker=leader)
        (result,) = reply.responses[0].partition_responses
        _check(result.error_code, result.error_message, name)
        appended_ms = result.log_append_time_ms
        timestamp = appended_ms if appended_ms >= 0 else self._record.timestamp
        return self._partition, result.base_offset, timestamp

    async def _new_batch(self, admin: Admin) -> bytes:
        reply = await admin.ask(wire.INIT_PRODUCER_ID, wire.InitProducerIdRequest(None))
        _check(reply.error_code, None, "The cluster")
        id, epoch = reply.producer_id, reply.producer_epoch
        batch = build_batch([self._record], producer_id=id, producer_epoch=epoch, base_sequence=0)
        return bytes(batch)


def _check(code: int, message: str | None, subject: str) -> None:
    text = f"{subject} answered {error_name(code)}. {message or ''}".rstrip()
    if code in _RETRIABLE:
        raise UnreachableError(text)
    check(code, text, subject)
