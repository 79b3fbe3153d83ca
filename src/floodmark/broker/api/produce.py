"""Produce. v7 allows zstd, v10 redirects, v13 names topics by id.

Versions below 3 are refused, but advertised as Kafka advertises them: older librdkafka would
otherwise send every batch uncompressed.
"""

from collections.abc import Callable
from functools import partial

from floodmark.broker.call import Call, handles
from floodmark.host.interface import Timer
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol.compression import Allowance
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import PRODUCE, ProduceRequest, ProduceResponse
from floodmark.replication.intake import take_in
from floodmark.replication.leader import ALL, Leader

Result = ProduceResponse.PartitionProduceResponse

_SERVED_SINCE = 3
_ZSTD_SINCE = 7
_IDS_SINCE = 13


@handles(PRODUCE)
def produce(call: Call, request: ProduceRequest) -> None:
    refusal = _refusal(call, request)
    by_id = call.version >= _IDS_SINCE
    leaders = [
        refusal or _leader(call, topic.topic_id if by_id else topic.name, data.index)
        for topic in request.topic_data
        for data in topic.partition_data
    ]
    _Write(call, request).run(leaders)


def _leader(call: Call, topic: str | bytes, partition: int) -> Leader | ApiError:
    offsets = call.broker.image.topics_by_name.get(OFFSETS_TOPIC)
    if topic == OFFSETS_TOPIC or (offsets and topic == offsets.id):
        return ApiError(ErrorCode.INVALID_TOPIC_EXCEPTION, "Only coordinators write to this topic.")
    return call.leader(topic, partition)


def _refusal(call: Call, request: ProduceRequest) -> ApiError | None:
    if call.version < _SERVED_SINCE:
        return ApiError(ErrorCode.UNSUPPORTED_VERSION)
    if request.acks not in (0, 1, ALL):
        return ApiError(ErrorCode.INVALID_REQUIRED_ACKS, "Set acks to 0, 1 or all.")
    return None


class _Write:
    """One request, from its appends to its reply."""

    __slots__ = ("_allowance", "_call", "_failure", "_request", "_response", "_timer", "_waiting")

    def __init__(self, call: Call, request: ProduceRequest) -> None:
        self._allowance = Allowance()
        self._call = call
        self._request = request
        self._response = ProduceResponse()
        self._waiting: dict[int, tuple[Result, Leader, Callable[[ErrorCode], None]]] = {}
        self._timer: Timer | None = None
        self._failure = ErrorCode.NONE

    def run(self, leaders: list[Leader | ApiError]) -> None:
        call, request = self._call, self._request
        numbered = enumerate(leaders)
        for topic in request.topic_data:
            results = [self._append(*next(numbered), data) for data in topic.partition_data]
            self._response.responses.append(
                ProduceResponse.TopicProduceResponse(topic.name, topic.topic_id, results)
            )
        if not self._waiting:
            self._reply()
            return
        call.holds_back_later = False
        call.on_abandon = self._stop_waiting
        self._timer = call.broker.clock.call_later(request.timeout_ms, self._time_is_up)

    def _append(
        self, number: int, leader: Leader | ApiError, data: ProduceRequest.PartitionProduceData
    ) -> Result:
        result = Result(data.index)
        try:
            if isinstance(leader, ApiError):
                raise leader
            acks = leader.admit(self._request.acks)
            batch, header = take_in(
                memoryview(data.records or b""),
                leader.log.config,
                self._call.broker.clock,
                self._allowance,
                allow_zstd=self._call.version >= _ZSTD_SINCE,
            )
            result.base_offset = leader.append(batch, header)
        except ApiError as error:
            self._fail(result, error.code, error.message)
            error.__traceback__ = None
            return result
        result.log_start_offset = leader.log.start_offset
        if header.has_log_append_time:
            result.log_append_time_ms = header.max_timestamp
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
            call.end_without_reply()

    def _redirect(self) -> None:
        call, endpoints = self._call, {}
        for topic in self._response.responses:
            key = topic.topic_id if call.version >= _IDS_SINCE else topic.name
            for result in topic.partition_responses:
                if result.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER and (
                    found := call.redirect(key, result.index)
                ):
                    node, epoch = found
                    result.current_leader = ProduceResponse.LeaderIdAndEpoch(node.id, epoch)
                    endpoints[node.id] = ProduceResponse.NodeEndpoint(*node)
        self._response.node_endpoints = list(endpoints.values())
