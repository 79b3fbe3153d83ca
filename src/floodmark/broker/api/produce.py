"""Produce: validate each batch and append it to the leader's log. `DelayedProduce` responds.

v7 allows zstd, v10 names the new leader, v12 adds the partition to the transaction (KIP-890), and
v13 has topic ids. Versions below 3 are refused, but advertised as Kafka advertises them: older
librdkafka would otherwise send every batch uncompressed.
"""

from collections.abc import Awaitable
from dataclasses import dataclass

from floodmark.broker.broker import Broker
from floodmark.broker.delayed_produce import TOPIC_IDS_SINCE, DelayedProduce, Result
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Reply
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.coordinator.transaction.verification import RETRIABLE_ERRORS, VerificationGuard
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.batch import HEADER_BYTES, MAGIC, BatchHeader, read_header
from floodmark.protocol.compression import Allowance
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import PRODUCE, ProduceRequest, ProduceResponse
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.leader import Leader
from floodmark.replication.validation import BadRecordsError, validate_batch

_SERVED_SINCE = 3
_ZSTD_SINCE = 7
_ABORTABLE_SINCE = 11
_ADDS_TO_TXN_SINCE = 12
# Kafka adds the log start offset to these errors. A producer uses that offset to tell a sequence
# that retention has removed from one that was lost.
_ERRORS_WITH_LOG_START = (
    ErrorCode.INVALID_PRODUCER_EPOCH,
    ErrorCode.INVALID_RECORD,
    ErrorCode.INVALID_TIMESTAMP,
    ErrorCode.INVALID_TXN_STATE,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
)


@dataclass(slots=True)
class _PartitionWrite:
    topic: str | bytes
    data: ProduceRequest.PartitionProduceData
    leader: Leader | ApiError
    result: Result
    guard: VerificationGuard | None = None  # Only a transactional batch has a guard.


@handles(
    PRODUCE, {ResourceType.TOPIC: Operation.WRITE, ResourceType.TRANSACTIONAL_ID: Operation.WRITE}
)
def produce(
    broker: Broker, context: RequestContext, request: ProduceRequest
) -> Reply[ProduceResponse] | Awaitable[Reply[ProduceResponse]]:
    delayed, writes = DelayedProduce(broker, context, request), []
    refusal = _request_error(context, request)
    for topic in request.topic_data:
        key, results = topic.topic_id if context.version >= TOPIC_IDS_SINCE else topic.name, []
        for data in topic.partition_data:
            leader = refusal or _writable_leader(broker, context, key, data.index)
            results.append(result := Result(data.index))
            writes.append(_PartitionWrite(key, data, leader, result))
        delayed.response.responses.append(
            ProduceResponse.TopicProduceResponse(topic.name, topic.topic_id, results)
        )
    allowance = Allowance(is_reduced=broker.quotas.is_half_full)

    def append_all() -> Reply[ProduceResponse]:
        for write in writes:
            try:
                _append(broker, context, write, request.acks, allowance, delayed)
            except ApiError as error:
                _refuse(broker, write, error.with_traceback(None), delayed)
        return delayed.reply()

    id = request.transactional_id
    if id is None:
        return append_all()
    guards = _add_guards(broker, writes)
    if all(each.is_verified for each in guards):
        return append_all()
    for write in writes:  # The receive buffer will be reused while the coordinator is asked.
        write.data.records = memoryview(bytearray(write.data.records or b""))

    async def verify_then_append() -> Reply[ProduceResponse]:
        await broker.txn_verifier.verify(id, guards, add=context.version >= _ADDS_TO_TXN_SINCE)
        return append_all()

    return verify_then_append()


def _request_error(context: RequestContext, request: ProduceRequest) -> ApiError | None:
    if context.version < _SERVED_SINCE:
        return ApiError(ErrorCode.UNSUPPORTED_VERSION)
    if (id := request.transactional_id) is not None and (
        denial := context.denial(ResourceType.TRANSACTIONAL_ID, id)
    ):
        return denial
    if request.acks not in (0, 1, ACKS_ALL):
        return ApiError(ErrorCode.INVALID_REQUIRED_ACKS, "Set acks to 0, 1 or all.")
    return None


def _writable_leader(
    broker: Broker, context: RequestContext, topic: str | bytes, partition: int
) -> Leader | ApiError:
    by_id = broker.image.topics.get(topic) if isinstance(topic, bytes) else None
    if (by_id.name if by_id else topic) in INTERNAL_TOPICS:
        return ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, "Only coordinators write to this topic.")
    return find_leader(broker, context, topic, partition)


def _append(
    broker: Broker,
    context: RequestContext,
    write: _PartitionWrite,
    acks: int,
    allowance: Allowance,
    delayed: DelayedProduce,
) -> None:
    leader, result = write.leader, write.result
    if isinstance(leader, ApiError):
        raise leader
    acks = leader.check_can_append(acks)
    batch, header = validate_batch(
        memoryview(write.data.records or b""),
        leader.log.config,
        broker.clock,
        allowance,
        allow_zstd=context.version >= _ZSTD_SINCE,
    )
    if header.is_transactional:
        _check_verified(context, write.guard)
    end_offset = leader.log.end_offset
    result.base_offset = leader.append(batch, header)
    if result.base_offset < end_offset:
        result.log_append_time_ms = _time_of_duplicate(leader, header, result.base_offset)
    elif header.has_log_append_time:
        result.log_append_time_ms = header.max_timestamp
    if broker.stats:
        broker.stats.produced(leader.key[0], header)
    result.log_start_offset = leader.log.start_offset
    delayed.respond_when_safe(result, leader, result.base_offset + header.record_count, acks)


def _time_of_duplicate(leader: Leader, header: BatchHeader, base_offset: int) -> int:
    """Kafka tells a retry the time of the stored batch, whatever the topic's timestamp type."""
    if not header.has_log_append_time or base_offset < leader.log.start_offset:
        return header.max_timestamp
    try:
        return leader.log.header_at(base_offset).max_timestamp
    except OSError as error:
        raise leader.handle_disk_error(error) from error


def _refuse(
    broker: Broker, write: _PartitionWrite, error: ApiError, delayed: DelayedProduce
) -> None:
    records, leader, result, answer = write.data.records, write.leader, write.result, error
    if records and len(records) >= HEADER_BYTES:
        header = read_header(records)
        answer = broker.refused_batches.error_for(write.topic, result.index, header, error)
        is_one_batch = (header.magic, header.size) == (MAGIC, len(records))
        is_verified = write.guard is None or write.guard.is_verified
        if is_one_batch and is_verified and isinstance(leader, Leader):
            if error.code in _ERRORS_WITH_LOG_START:
                result.log_start_offset = leader.log.start_offset
            if isinstance(error, BadRecordsError):
                record_error = ProduceResponse.BatchIndexAndErrorMessage
                result.record_errors = [record_error(*each) for each in error.reasons.items()]
    delayed.fail(result, answer.code, answer.message)


def _add_guards(broker: Broker, writes: list[_PartitionWrite]) -> list[VerificationGuard]:
    """Give each transactional batch a guard, which its coordinator must grant (KIP-890)."""
    for write in writes:
        leader, records = write.leader, write.data.records
        if isinstance(leader, Leader) and records and len(records) >= HEADER_BYTES:
            header = read_header(records)
            if header.is_transactional:
                leader.producers.record_first_sequence(header)
                partition = broker.image.topics[leader.key[0]].name, write.data.index
                producer = ProducerIdAndEpoch(header.producer_id, header.producer_epoch)
                write.guard = VerificationGuard(leader, partition, producer)
    return [write.guard for write in writes if write.guard]


def _check_verified(context: RequestContext, guard: VerificationGuard | None) -> None:
    if guard is None:
        raise ApiError(
            ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "Name the transactional id."
        )
    try:
        guard.check()
    except ApiError as error:
        if error.code in RETRIABLE_ERRORS:
            error.code = ErrorCode.NOT_ENOUGH_REPLICAS  # Every client retries after this error.
        elif error.code == ErrorCode.TRANSACTION_ABORTABLE and context.version < _ABORTABLE_SINCE:
            error.code = ErrorCode.INVALID_TXN_STATE
        raise
