"""WriteFencedTxnMarkers, which coordinators send, and WriteTxnMarkers, which Kafka's tool sends.

The fenced form also names the leader epoch and the coordinator's decision, so that a late retry
cannot be taken for the marker of the producer's next transaction.
"""

from functools import partial
from itertools import chain

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import respond_to_all
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import DelayedResponse, Reply
from floodmark.coordinator.gather import Start
from floodmark.coordinator.transaction.marker_writer import (
    UNKNOWN_DECISION,
    write_fenced_markers,
    write_markers,
)
from floodmark.protocol import extensions as own
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.generated import WRITE_TXN_MARKERS, WriteTxnMarkersRequest
from floodmark.protocol.generated import WriteTxnMarkersResponse as Response
from floodmark.protocol.markers import Marker


def _fenced_write(
    broker: Broker, context: RequestContext, request: own.WriteFencedTxnMarkersRequest
) -> Start[own.WriteFencedTxnMarkersResponse]:
    """Find the leaders, which may raise `StaleMetadata`. Nothing is written before the start."""
    leaders = [
        find_leader(broker, context, each.topic_id, each.partition, each.leader_epoch)
        for each in request.partitions
    ]
    return partial(write_fenced_markers, broker.config, broker.clock, request, leaders)


@handles(own.WRITE_FENCED_TXN_MARKERS, {ResourceType.CLUSTER: Operation.CLUSTER_ACTION})
def write_fenced_txn_markers(
    broker: Broker, context: RequestContext, request: own.WriteFencedTxnMarkersRequest
) -> Reply[own.WriteFencedTxnMarkersResponse]:
    start = _fenced_write(broker, context, request)
    context.blocks_next_request = False
    return DelayedResponse(start)


@handles(own.WRITE_FENCED_TXN_MARKERS_BATCH, {ResourceType.CLUSTER: Operation.CLUSTER_ACTION})
def write_fenced_txn_markers_batch(
    broker: Broker, context: RequestContext, batch: own.WriteFencedTxnMarkersBatchRequest
) -> Reply[own.WriteFencedTxnMarkersBatchResponse]:
    starts = [_fenced_write(broker, context, each) for each in batch.requests]
    context.blocks_next_request = False
    return respond_to_all(starts, own.WriteFencedTxnMarkersBatchResponse)


@handles(WRITE_TXN_MARKERS, {ResourceType.CLUSTER: Operation.ALTER})
def write_txn_markers(
    broker: Broker, context: RequestContext, request: WriteTxnMarkersRequest
) -> Reply[Response]:
    write, starts = partial(write_markers, broker.config, broker.clock), list[Start[list[int]]]()
    for each in request.markers:
        leaders = [
            find_leader(broker, context, topic.name, index)
            for topic in each.topics
            for index in topic.partition_indexes
        ]
        commit, version = each.transaction_result, each.transaction_version
        marker = Marker(each.producer_id, each.producer_epoch, commit, each.coordinator_epoch)
        starts.append(partial(write, leaders, marker, version, UNKNOWN_DECISION))

    def respond(outcomes: list[list[int]]) -> Response:
        response, codes = Response(), chain.from_iterable(outcomes)
        for each in request.markers:
            topics, result = [], Response.WritableTxnMarkerPartitionResult
            for topic in each.topics:
                results = [result(index, next(codes)) for index in topic.partition_indexes]
                topics.append(Response.WritableTxnMarkerTopicResult(topic.name, results))
            response.markers.append(Response.WritableTxnMarkerResult(each.producer_id, topics))
        return response

    return respond_to_all(starts, respond)
