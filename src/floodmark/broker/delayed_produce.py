"""The response to a Produce request, which waits until the appended batches are committed."""

from collections.abc import Callable
from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.nodes import current_leader
from floodmark.broker.request import RequestContext
from floodmark.broker.response import CloseConnection, Complete, DelayedResponse, Reply
from floodmark.host.interface import Timer
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import ProduceRequest, ProduceResponse
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.leader import Leader

Result = ProduceResponse.PartitionProduceResponse

TOPIC_IDS_SINCE = 13


class DelayedProduce:
    """The handler tells this object how each append went, and then returns its `reply`."""

    def __init__(self, broker: Broker, context: RequestContext, request: ProduceRequest) -> None:
        self.response = ProduceResponse()
        self._broker = broker
        self._context = context
        self._request = request
        self._waiting: dict[int, tuple[Result, Leader, Callable[[ErrorCode], None]]] = {}
        self._timer: Timer | None = None
        self._failure: ErrorCode | None = None
        self._is_window_full = False

    def respond_when_safe(self, result: Result, leader: Leader, end_offset: int, acks: int) -> None:
        done = partial(self._partition_done, result)
        if leader.add_waiting_write(end_offset, acks, done):
            self._waiting[id(result)] = result, leader, done  # A request may repeat a partition.
            self._is_window_full |= leader.window.is_full(leader.high_watermark)

    def fail(self, result: Result, error: ErrorCode, message: str = "") -> None:
        result.error_code = self._failure = error
        result.error_message = message or None
        result.base_offset = -1

    def reply(self) -> Reply[ProduceResponse]:
        if not self._waiting:
            return self._outcome()
        size = 0
        for topic in self._request.topic_data:
            for data in topic.partition_data:
                size += len(data.records or b"")
                data.records = None  # The view would keep an outgrown receive buffer alive.
        self._context.blocks_next_request = False
        if self._request.acks != ACKS_ALL:
            return DelayedResponse(self._start_waiting, self._stop_waiting)
        return DelayedResponse(self._start_waiting, self._stop_waiting, size, self._is_window_full)

    def _start_waiting(self, complete: Complete[ProduceResponse]) -> None:
        self._complete = complete
        self._timer = self._broker.clock.call_later(self._request.timeout_ms, self._expire)

    def _partition_done(self, result: Result, error: ErrorCode) -> None:
        del self._waiting[id(result)]
        if error:
            self.fail(result, error)
        # There is no timer while later partitions of this request are still being appended.
        if not self._waiting and self._timer:
            self._timer.cancel()
            self._complete(self._outcome())

    def _expire(self) -> None:
        for result, _, _ in self._waiting.values():
            self.fail(result, ErrorCode.REQUEST_TIMED_OUT)
        self._stop_waiting()
        self._complete(self._outcome())

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            _, (_, leader, done) = self._waiting.popitem()
            leader.remove_waiting_write(done)

    def _outcome(self) -> ProduceResponse | CloseConnection | None:
        if not self._failure:
            return self.response if self._request.acks else None
        if self._request.acks == 0:
            # The client reads no response, so only a close can make it refresh its metadata.
            return CloseConnection(f"a write with acks=0 failed with {self._failure.name}")
        self._name_current_leaders()
        return self.response

    def _name_current_leaders(self) -> None:
        image, context, endpoints = self._broker.image, self._context, {}
        for topic in self.response.responses:
            key = topic.topic_id if context.version >= TOPIC_IDS_SINCE else topic.name
            for result in topic.partition_responses:
                if result.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER and (
                    found := current_leader(image, context.listener, key, result.index)
                ):
                    node, epoch = found
                    result.current_leader = ProduceResponse.LeaderIdAndEpoch(node.id, epoch)
                    endpoints[node.id] = ProduceResponse.NodeEndpoint(*node)
        self.response.node_endpoints = list(endpoints.values())
