"""WriteFencedTxnMarkers, which coordinators send, and WriteTxnMarkers, which Kafka's tool sends.

The fenced form also names the leader epoch and the coordinator's decision, so that a late retry
cannot be taken for the marker of the producer's next transaction.
"""

from collections.abc import Awaitable

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.transaction.marker_writer import (
    UNKNOWN_DECISION,
    await_commit,
    write_marker,
)
from floodmark.protocol import extensions as own
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError
from floodmark.protocol.generated import WRITE_TXN_MARKERS, WriteTxnMarkersRequest
from floodmark.protocol.generated import WriteTxnMarkersResponse as Response
from floodmark.protocol.markers import Marker
from floodmark.replication.leader import Leader

Written = tuple[Leader, int] | ApiError


def _write(
    broker: Broker, leader: Leader | ApiError, marker: Marker, version: int, decided_at: int
) -> Written:
    if isinstance(leader, ApiError):
        return leader
    wall_ms = broker.clock.wall_ms()
    try:
        return leader, write_marker(
            leader, marker, version=version, decided_at=decided_at, wall_ms=wall_ms
        )
    except ApiError as error:
        return error.with_traceback(None)


async def _outcomes(broker: Broker, written: list[Written]) -> list[int]:
    deadline_ms = broker.metadata.deadline(broker.config.offsets_commit_timeout_ms)
    return [
        each.code
        if isinstance(each, ApiError)
        else await await_commit(*each, broker.clock, deadline_ms)
        for each in written
    ]


@handles(own.WRITE_FENCED_TXN_MARKERS, {ResourceType.CLUSTER: Operation.CLUSTER_ACTION})
def write_fenced_txn_markers(
    broker: Broker, context: RequestContext, request: own.WriteFencedTxnMarkersRequest
) -> Awaitable[own.WriteFencedTxnMarkersResponse]:
    leaders = [
        find_leader(broker, context, each.topic_id, each.partition, each.leader_epoch)
        for each in request.partitions
    ]
    marker = Marker(
        request.producer_id, request.producer_epoch, request.commit, request.coordinator_epoch
    )
    written = [
        _write(broker, each, marker, request.version, request.decided_at) for each in leaders
    ]
    context.blocks_next_request = False

    async def respond() -> own.WriteFencedTxnMarkersResponse:
        return own.WriteFencedTxnMarkersResponse(await _outcomes(broker, written))

    return respond()


@handles(WRITE_TXN_MARKERS, {ResourceType.CLUSTER: Operation.ALTER})
def write_txn_markers(
    broker: Broker, context: RequestContext, request: WriteTxnMarkersRequest
) -> Awaitable[Response]:
    wanted = [
        (each, find_leader(broker, context, topic.name, index))
        for each in request.markers
        for topic in each.topics
        for index in topic.partition_indexes
    ]
    written = []
    for each, leader in wanted:
        commit, version = each.transaction_result, each.transaction_version
        marker = Marker(each.producer_id, each.producer_epoch, commit, each.coordinator_epoch)
        written.append(_write(broker, leader, marker, version, UNKNOWN_DECISION))

    async def respond() -> Response:
        response, codes = Response(), iter(await _outcomes(broker, written))
        for each in request.markers:
            topics, result = [], Response.WritableTxnMarkerPartitionResult
            for topic in each.topics:
                results = [result(index, next(codes)) for index in topic.partition_indexes]
                topics.append(Response.WritableTxnMarkerTopicResult(topic.name, results))
            response.markers.append(Response.WritableTxnMarkerResult(each.producer_id, topics))
        return response

    return respond()
