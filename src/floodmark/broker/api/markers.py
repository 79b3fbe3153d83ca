"""Mark, from a coordinator, and WriteTxnMarkers, by which Kafka's tool aborts a transaction.

Mark also names the leader's epoch and the decision, so that a late copy can be told from the next.
"""

from collections.abc import Awaitable

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.transaction.marking import UNKNOWN_DECISION, await_commit, write_marker
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError
from floodmark.protocol.extensions import (
    WRITE_FENCED_TXN_MARKERS,
    WriteFencedTxnMarkersRequest,
    WriteFencedTxnMarkersResponse,
)
from floodmark.protocol.generated import WRITE_TXN_MARKERS, WriteTxnMarkersRequest
from floodmark.protocol.generated import WriteTxnMarkersResponse as Response
from floodmark.protocol.markers import Marker
from floodmark.replication.leader import Leader

Written = tuple[Leader, int] | ApiError


def _write(
    call: RequestContext, leader: Leader | ApiError, marker: Marker, version: int, decided_at: int
) -> Written:
    if isinstance(leader, ApiError):
        return leader
    wall_ms = call.broker.clock.wall_ms()
    try:
        return leader, write_marker(
            leader, marker, version=version, decided_at=decided_at, wall_ms=wall_ms
        )
    except ApiError as error:
        return error.with_traceback(None)


async def _outcomes(call: RequestContext, written: list[Written]) -> list[int]:
    deadline_ms = call.broker.deadline(call.broker.config.offsets_commit_timeout_ms)
    return [
        each.code
        if isinstance(each, ApiError)
        else await await_commit(*each, call.broker.clock, deadline_ms)
        for each in written
    ]


@handles(WRITE_FENCED_TXN_MARKERS, {Kind.CLUSTER: Operation.CLUSTER_ACTION})
def mark(
    call: RequestContext, request: WriteFencedTxnMarkersRequest
) -> Awaitable[WriteFencedTxnMarkersResponse]:
    leaders = [
        call.leader(each.topic_id, each.partition, each.leader_epoch) for each in request.places
    ]
    marker = Marker(
        request.producer_id, request.producer_epoch, request.commit, request.coordinator_epoch
    )
    written = [_write(call, each, marker, request.version, request.decided_at) for each in leaders]
    call.holds_back_later = False

    async def reply() -> WriteFencedTxnMarkersResponse:
        return WriteFencedTxnMarkersResponse(await _outcomes(call, written))

    return reply()


@handles(WRITE_TXN_MARKERS, {Kind.CLUSTER: Operation.ALTER})
def write_txn_markers(call: RequestContext, request: WriteTxnMarkersRequest) -> Awaitable[Response]:
    wanted = [
        (each, call.leader(topic.name, index))
        for each in request.markers
        for topic in each.topics
        for index in topic.partition_indexes
    ]
    written = [
        _write(
            call,
            leader,
            Marker(
                each.producer_id,
                each.producer_epoch,
                each.transaction_result,
                each.coordinator_epoch,
            ),
            each.transaction_version,
            UNKNOWN_DECISION,
        )
        for each, leader in wanted
    ]

    async def reply() -> Response:
        codes = iter(await _outcomes(call, written))
        result = Response.WritableTxnMarkerPartitionResult
        return Response(
            [
                Response.WritableTxnMarkerResult(
                    each.producer_id,
                    [
                        Response.WritableTxnMarkerTopicResult(
                            topic.name,
                            [result(index, next(codes)) for index in topic.partition_indexes],
                        )
                        for topic in each.topics
                    ],
                )
                for each in request.markers
            ]
        )

    return reply()
