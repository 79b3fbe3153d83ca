"""Produce. v7 allows zstd, v10 redirects, v12 enrols in a transaction, v13 has topic ids.

Versions below 3 are refused, but advertised as Kafka advertises them: older librdkafka would
otherwise send every batch uncompressed.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.coordinator.transaction.verification import PASSING, VerificationGuard
from floodmark.host.interface import Timer
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.batch import HEADER_BYTES, MAGIC, BatchHeader, read_header
from floodmark.protocol.compression import Allowance
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import PRODUCE, ProduceRequest, ProduceResponse
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.leader import Leader
from floodmark.replication.validation import BadRecordsError, validate_batch

Result = ProduceResponse.PartitionProduceResponse

_SERVED_SINCE = 3
_ZSTD_SINCE = 7
_ABORTABLE_SINCE = 11
_ENROLS_SINCE = 12
_IDS_SINCE = 13
# Kafka's partition refuses with these, and then says where its log starts. A producer uses that
# to tell a sequence that retention has removed from one that was lost.
_TOLD_WITH_LOG_START = (
    ErrorCode.INVALID_PRODUCER_EPOCH,
    ErrorCode.INVALID_RECORD,
    ErrorCode.INVALID_TIMESTAMP,
    ErrorCode.INVALID_TXN_STATE,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
)


@handles(PRODUCE, {Kind.TOPIC: Operation.WRITE, Kind.TRANSACTIONAL_ID: Operation.WRITE})
def produce(call: RequestContext, request: ProduceRequest) -> Awaitable[None] | None:
    refusal = _refusal(call, request)
    leaders = [
        refusal or _leader(call, _named(call, topic), data.index)
        for topic in request.topic_data
        for data in topic.partition_data
    ]
    permits = {} if request.transactional_id is None else _permits(call, request, leaders)
    write = _Write(call, request, permits)
    if permits and not all(each.is_granted for each in permits.values()):
        for data in _partition_data(request):  # The receive buffer will be reused meanwhile.
            data.records = memoryview(bytearray(data.records or b""))
        return write.run_once_enrolled(leaders)
    write.run(leaders)
    return None


def _named(
    call: RequestContext,
    topic: ProduceRequest.TopicProduceData | ProduceResponse.TopicProduceResponse,
) -> str | bytes:
    return topic.topic_id if call.version >= _IDS_SINCE else topic.name


def _partition_data(request: ProduceRequest) -> list[ProduceRequest.PartitionProduceData]:
    return [data for topic in request.topic_data for data in topic.partition_data]


def _permits(
    call: RequestContext, request: ProduceRequest, leaders: list[Leader | ApiError]
) -> dict[int, VerificationGuard]:
    permits = {}
    for number, (leader, data) in enumerate(zip(leaders, _partition_data(request), strict=True)):
        if isinstance(leader, Leader) and data.records and len(data.records) >= HEADER_BYTES:
            header = read_header(data.records)
            if header.is_transactional:
                leader.record_first_sequence(header)
                partition = call.broker.image.topics[leader.key[0]].name, data.index
                permits[number] = VerificationGuard(
                    leader, partition, ProducerIdAndEpoch(header.producer_id, header.producer_epoch)
                )
    return permits


def _leader(call: RequestContext, topic: str | bytes, partition: int) -> Leader | ApiError:
    by_id = call.broker.image.topics.get(topic) if isinstance(topic, bytes) else None
    if (by_id.name if by_id else topic) in INTERNAL_TOPICS:
        return ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, "Only coordinators write to this topic.")
    return call.leader(topic, partition)


def _refusal(call: RequestContext, request: ProduceRequest) -> ApiError | None:
    if call.version < _SERVED_SINCE:
        return ApiError(ErrorCode.UNSUPPORTED_VERSION)
    if (id := request.transactional_id) is not None and (
        denial := call.denial(Kind.TRANSACTIONAL_ID, id)
    ):
        return denial
    if request.acks not in (0, 1, ACKS_ALL):
        return ApiError(ErrorCode.INVALID_REQUIRED_ACKS, "Set acks to 0, 1 or all.")
    return None


def _time_of_first_try(leader: Leader, header: BatchHeader, base_offset: int) -> int:
    """For a retry. Kafka gives the stored batch's time, whatever the topic's timestamp type."""
    if not header.has_log_append_time or base_offset < leader.log.start_offset:
        return header.max_timestamp
    try:
        return leader.log.header_at(base_offset).max_timestamp
    except OSError as error:
        raise leader.storage_failed(error) from error


def _add_details(result: Result, leader: Leader, refusal: ApiError) -> None:
    if refusal.code in _TOLD_WITH_LOG_START:
        result.log_start_offset = leader.log.start_offset
    if isinstance(refusal, BadRecordsError):
        shape = ProduceResponse.BatchIndexAndErrorMessage
        result.record_errors = [shape(*each) for each in refusal.reasons.items()]


class _Write:
    """One request, from its appends to its reply."""

    __slots__ = (
        "_allowance",
        "_call",
        "_failure",
        "_permits",
        "_request",
        "_response",
        "_timer",
        "_waiting",
    )

    def __init__(
        self, call: RequestContext, request: ProduceRequest, permits: dict[int, VerificationGuard]
    ) -> None:
        self._permits = permits
        self._allowance = Allowance(is_reduced=call.broker.quotas.is_half_full)
        self._call = call
        self._request = request
        self._response = ProduceResponse()
        self._waiting: dict[int, tuple[Result, Leader, Callable[[ErrorCode], None]]] = {}
        self._timer: Timer | None = None
        self._failure = ErrorCode.NONE

    async def run_once_enrolled(self, leaders: list[Leader | ApiError]) -> None:
        call, id = self._call, self._request.transactional_id or ""
        await call.broker.enrolment.obtain(
            id, list(self._permits.values()), add=call.version >= _ENROLS_SINCE
        )
        self.run(leaders)

    def _is_enrolled(self, number: int) -> bool:
        """True also for a batch that is no part of a transaction."""
        return number not in self._permits or self._permits[number].is_granted

    def _check_permit(self, number: int) -> None:
        if number not in self._permits:
            raise ApiError(
                ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "Name the transactional id."
            )
        try:
            self._permits[number].check()
        except ApiError as error:
            if error.code in PASSING:  # Every client sends again after this one.
                error.code = ErrorCode.NOT_ENOUGH_REPLICAS
            elif (
                error.code == ErrorCode.TRANSACTION_ABORTABLE
                and self._call.version < _ABORTABLE_SINCE
            ):
                error.code = ErrorCode.INVALID_TXN_STATE
            raise

    def run(self, leaders: list[Leader | ApiError]) -> None:
        call, request = self._call, self._request
        numbered = enumerate(leaders)
        for topic in request.topic_data:
            results = [self._append(*next(numbered), topic, data) for data in topic.partition_data]
            self._response.responses.append(
                ProduceResponse.TopicProduceResponse(topic.name, topic.topic_id, results)
            )
        if not self._waiting:
            self._reply()
            return
        size = 0
        for data in _partition_data(request):
            size += len(data.records or b"")
            data.records = None  # Or they would keep an outgrown receive buffer alive.
        if request.acks == ACKS_ALL:
            is_full = any(leader.is_window_full for _, leader, _ in self._waiting.values())
            call.line.note_uncommitted(call, size, is_window_full=is_full)
        call.holds_back_later = False
        call.on_abandon = self._stop_waiting
        self._timer = call.broker.clock.call_later(request.timeout_ms, self._time_is_up)

    def _append(
        self,
        number: int,
        leader: Leader | ApiError,
        topic: ProduceRequest.TopicProduceData,
        data: ProduceRequest.PartitionProduceData,
    ) -> Result:
        result = Result(data.index)
        try:
            if isinstance(leader, ApiError):
                raise leader
            acks = leader.check_can_append(self._request.acks)
            batch, header = validate_batch(
                memoryview(data.records or b""),
                leader.log.config,
                self._call.broker.clock,
                self._allowance,
                allow_zstd=self._call.version >= _ZSTD_SINCE,
            )
            if header.is_transactional:
                self._check_permit(number)
            end_offset = leader.log.end_offset
            result.base_offset = leader.append(batch, header)
            if result.base_offset < end_offset:
                result.log_append_time_ms = _time_of_first_try(leader, header, result.base_offset)
            elif header.has_log_append_time:
                result.log_append_time_ms = header.max_timestamp
            if stats := self._call.broker.stats:
                stats.produced(leader.key[0], header)
        except ApiError as error:
            answer = error.with_traceback(None)
            if data.records and len(data.records) >= HEADER_BYTES:
                header = read_header(data.records)
                answer = self._call.broker.refused_batches.answer(
                    _named(self._call, topic), data.index, header, error
                )
                is_one_batch = (header.magic, header.size) == (MAGIC, len(data.records))
                if is_one_batch and isinstance(leader, Leader) and self._is_enrolled(number):
                    _add_details(result, leader, error)
            self._fail(result, answer.code, answer.message)
            return result
        result.log_start_offset = leader.log.start_offset
        done = partial(self._done, number)
        if leader.await_write(result.base_offset + header.record_count, acks, done):
            self._waiting[number] = result, leader, done
        return result

    def _fail(self, result: Result, error: ErrorCode, message: str = "") -> None:
        result.error_code = self._failure = error
        result.error_message = message or None
        result.base_offset = -1

    def _done(self, number: int, error: ErrorCode) -> None:
        result, _, _ = self._waiting.pop(number)
        if error:
            self._fail(result, error)
        # Without a timer, later partitions of this request are still being appended.
        if not self._waiting and self._timer:
            self._timer.cancel()
            self._reply()

    def _time_is_up(self) -> None:
        for result, _, _ in self._waiting.values():
            self._fail(result, ErrorCode.REQUEST_TIMED_OUT)
        self._stop_waiting()
        self._reply()

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            _, (_, leader, done) = self._waiting.popitem()
            leader.forget_write(done)

    def _reply(self) -> None:
        call = self._call
        if self._request.acks != 0:
            if self._failure:
                self._redirect()
            call.reply(self._response)
        elif self._failure:
            # No reply is expected, so closing is the only way to make the client look again.
            call.line.drop(f"a write with acks=0 failed with {self._failure.name}")
        else:
            call.finish([])

    def _redirect(self) -> None:
        call, endpoints = self._call, {}
        for topic in self._response.responses:
            for result in topic.partition_responses:
                if result.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER and (
                    found := call.redirect(_named(call, topic), result.index)
                ):
                    node, epoch = found
                    result.current_leader = ProduceResponse.LeaderIdAndEpoch(node.id, epoch)
                    endpoints[node.id] = ProduceResponse.NodeEndpoint(*node)
        self._response.node_endpoints = list(endpoints.values())
