"""Validating the batches of one Produce request, and appending them to their leaders' logs.

An ordinary request is served at once, without a task. A costly one goes on in a task, a slice in
each turn of the event loop, and a costly batch is validated in a worker. Either way, the batches
are appended in order, and the connection's next request waits.
"""

from functools import partial
from math import inf

from msgspec import Struct

from floodmark.broker.broker import Broker
from floodmark.broker.delayed_produce import TOPIC_IDS_SINCE, DelayedProduce, Result
from floodmark.broker.partition_lookup import await_new_logs, find_leader
from floodmark.broker.refused_batches import RETRIABLE_REFUSALS
from floodmark.broker.request import RequestContext, StaleMetadata, yield_to_loop
from floodmark.broker.response import Reply
from floodmark.config.topic import TopicConfig
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.coordinator.transaction.verification import RETRIABLE_ERRORS, VerificationGuard
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.protocol.acls import ResourceType
from floodmark.protocol.batch import (
    HEADER_BYTES,
    MAGIC,
    TRANSACTIONAL_BIT,
    BatchHeader,
    read_header,
    set_append_time,
)
from floodmark.protocol.compression import Allowance, TooCostlyError
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import ProduceRequest, ProduceResponse
from floodmark.protocol.resources import ACKS_ALL
from floodmark.protocol.scan import NATIVE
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
# These costs are in the unit of `Allowance`. Without the C extension, a byte costs far more.
MAX_STEP_COST = 2 * 1024 * 1024 if NATIVE else 64 * 1024
MAX_SLICE_COST = 2 * MAX_STEP_COST
_PARTITION_COST = MAX_SLICE_COST // 512
_LOOKUPS_PER_SLICE = 1024


class _PartitionWrite(Struct):
    topic: str | bytes
    data: ProduceRequest.PartitionProduceData
    leader: Leader | ApiError
    result: Result
    guard: VerificationGuard | None = None  # Only a transactional batch has a guard.


class ProduceWork:
    """The progress of one request."""

    def __init__(self, broker: Broker, context: RequestContext, request: ProduceRequest) -> None:
        self._broker, self._context, self._request = broker, context, request
        self._refusal = _request_error(context, request)
        self._allowance = Allowance(
            is_reduced=broker.quotas.is_half_full, max_step_cost=MAX_STEP_COST
        )
        self.delayed = DelayedProduce(broker, context, request)
        self._count = len(request.topic_data)  # This counts the topics and the partitions.
        for topic in request.topic_data:
            self._count += len(topic.partition_data)
        self._writes: list[_PartitionWrite] = []
        self._guards: list[VerificationGuard] = []
        self._done = 0  # This many of the writes have been appended or refused.
        self._needs_worker = False  # This is about the next write.

    @property
    def _is_verified(self) -> bool:
        return all(each.is_verified for each in self._guards)

    def try_at_once(self) -> bool:
        """Do as much as needs no task. Return True if nothing is left for `finish`."""
        if self._count > _LOOKUPS_PER_SLICE:
            return False
        for topic in self._request.topic_data:
            self._look_up(topic, topic.partition_data, self._add_topic(topic))
        if self._request.transactional_id is not None:
            self._guards = _add_guards(self._broker, self._writes)
        return (not self._guards or self._is_verified) and self._append_slice()

    def _add_topic(self, topic: ProduceRequest.TopicProduceData) -> list[Result]:
        response = ProduceResponse.TopicProduceResponse(topic.name, topic.topic_id, [])
        self.delayed.response.responses.append(response)
        return response.partition_responses

    def _look_up(
        self,
        topic: ProduceRequest.TopicProduceData,
        partitions: list[ProduceRequest.PartitionProduceData],
        results: list[Result],
    ) -> None:
        broker, context = self._broker, self._context
        key = topic.topic_id if context.version >= TOPIC_IDS_SINCE else topic.name
        refusal = self._refusal or _internal_topic_error(broker, key)
        for data in partitions:
            leader = refusal or find_leader(broker, context, key, data.index)
            results.append(result := Result(data.index))
            self._writes.append(_PartitionWrite(key, data, leader, result))
        if context.channel.recorder.acks_by_topic.get(key) != self._request.acks:
            self._record_client(self._writes[len(self._writes) - len(partitions) :])

    def _record_client(self, writes: list[_PartitionWrite]) -> None:
        """The first batch that has found its leader stands for all these writes to one topic."""
        context, request = self._context, self._request
        for write in writes:
            records = write.data.records
            if isinstance(write.leader, Leader) and records and len(records) >= HEADER_BYTES:
                header, id = read_header(records), request.transactional_id
                context.channel.recorder.record_write(
                    context.client_id, write.topic, request.acks, header, id
                )
                return

    def _append_slice(self) -> bool:
        """Append as much as one turn of the event loop may. Return True if nothing is left."""
        writes, allowance = self._writes, self._allowance
        allow_zstd, allowance.cost = self._context.version >= _ZSTD_SINCE, 0
        now_ms = self._broker.clock.wall_ms()
        while self._done < len(writes):
            if allowance.cost > MAX_SLICE_COST:
                return False
            write = writes[self._done]
            leader, batch = write.leader, memoryview(write.data.records or b"")
            allowance.cost += _PARTITION_COST + len(batch)
            if isinstance(leader, ApiError):
                _refuse(self._broker, write, leader, self.delayed)
            else:
                try:
                    acks = leader.check_can_append(self._request.acks)
                    config = leader.log.config
                    batch, header = validate_batch(
                        batch, config, now_ms, allowance, allow_zstd=allow_zstd
                    )
                    self._append(write, leader, config, batch, header, acks)
                except TooCostlyError:
                    self._needs_worker = True
                    return False
                except ApiError as error:
                    _refuse(self._broker, write, error.with_traceback(None), self.delayed)
            self._done += 1
        return True

    async def finish(self) -> Reply[ProduceResponse]:
        if self._count > _LOOKUPS_PER_SLICE:
            await self._prepare_in_slices()
        if (id := self._request.transactional_id) is not None and not self._is_verified:
            add = self._context.version >= _ADDS_TO_TXN_SINCE
            await self._broker.txn_verifier.verify(
                self._broker.transactions, id, self._guards, add=add
            )
        request_bytes = sum(len(each.data.records or b"") for each in self._writes)
        while True:
            if self._needs_worker:
                await self._append_with_worker(self._writes[self._done], request_bytes)
                self._done, self._needs_worker = self._done + 1, False
            if self._append_slice():
                return self.delayed.reply()
            await yield_to_loop()

    async def _prepare_in_slices(self) -> None:
        """Look up all partitions and guard them, as `try_at_once` does for a smaller request."""
        try:
            await self._look_up_in_slices()
        except StaleMetadata:  # The connection cannot start a handler again once it has a task.
            await self._broker.metadata.refresh()
            await await_new_logs(self._broker)
            self._context.refreshed = True
            self._writes, self.delayed.response.responses = [], []
            await self._look_up_in_slices()
        if self._request.transactional_id is not None:
            for start in range(0, len(self._writes), _LOOKUPS_PER_SLICE):
                await yield_to_loop()
                some = self._writes[start : start + _LOOKUPS_PER_SLICE]
                self._guards += _add_guards(self._broker, some)

    async def _look_up_in_slices(self) -> None:
        for topic in self._request.topic_data:
            results, partitions = self._add_topic(topic), topic.partition_data
            for start in range(0, max(len(partitions), 1), _LOOKUPS_PER_SLICE):
                self._look_up(topic, partitions[start : start + _LOOKUPS_PER_SLICE], results)
                await yield_to_loop()

    async def _append_with_worker(self, write: _PartitionWrite, request_bytes: int) -> None:
        broker, leader, allowance = self._broker, write.leader, self._allowance
        assert isinstance(leader, Leader)
        config = leader.log.config
        validate = partial(
            validate_batch,
            memoryview(write.data.records or b""),
            config,
            broker.clock.wall_ms(),
            allowance,
            allow_zstd=self._context.version >= _ZSTD_SINCE,
        )
        allowance.max_step_cost = inf
        try:
            batch, header = await broker.validation_queue.run(validate, request_bytes)
            # Leadership and the ISR may have changed meanwhile.
            acks = leader.check_can_append(self._request.acks)
            self._append(write, leader, config, batch, header, acks)
        except ApiError as error:
            _refuse(broker, write, error.with_traceback(None), self.delayed)
        allowance.max_step_cost = MAX_STEP_COST

    def _append(
        self,
        write: _PartitionWrite,
        leader: Leader,
        config: TopicConfig,
        batch: memoryview,
        header: BatchHeader,
        acks: int,
    ) -> None:
        """Nothing may be awaited between `check_can_append`, which gives `acks`, and this."""
        broker, log, result = self._broker, leader.log, write.result
        if header.attributes & TRANSACTIONAL_BIT:
            _check_verified(self._context, write.guard)
        if config.log_append_time:
            set_append_time(batch, header, broker.clock.wall_ms())
        end_offset = log.end_offset
        result.base_offset = leader.append(batch, header)
        if result.base_offset < end_offset:
            result.log_append_time_ms = _time_of_duplicate(leader, header, result.base_offset)
        elif config.log_append_time:
            result.log_append_time_ms = header.max_timestamp
        if broker.stats:
            broker.stats.produced(leader.key[0], header)
        result.log_start_offset = log.start_offset
        next_offset = result.base_offset + header.record_count
        self.delayed.respond_when_safe(result, leader, next_offset, acks)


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


def _internal_topic_error(broker: Broker, topic: str | bytes) -> ApiError | None:
    by_id = broker.image.topics.get(topic) if isinstance(topic, bytes) else None
    if (by_id.name if by_id else topic) in INTERNAL_TOPICS:
        return ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, "Only coordinators write to this topic.")
    return None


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
        if answer.code in RETRIABLE_REFUSALS and isinstance(leader, Leader):
            leader.producers.record_first_sequence(header)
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
                if (topic := broker.image.topics.get(leader.key[0])) is None:
                    # The topic has been deleted since an earlier slice looked it up.
                    write.leader = ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
                    continue
                leader.producers.record_first_sequence(header)
                partition = topic.name, write.data.index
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
