"""AddPartitionsToTxn, AddOffsetsToTxn and VerifyTxnPartitions, which a partition's leader sends.

Kafka's leaders send AddPartitionsToTxn v4 instead (KIP-890), which lacks the coordinator's epoch.
"""

from __future__ import annotations  # Nested functions would evaluate theirs for every request.

from collections.abc import Awaitable
from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import (
    respond_to_all,
    transaction_shard,
)
from floodmark.broker.partition_lookup import await_new_logs
from floodmark.broker.request import RequestContext, StaleMetadata, handles
from floodmark.broker.response import DelayedResponse, Reply
from floodmark.coordinator.gather import Start
from floodmark.coordinator.runtime import partition_for
from floodmark.metadata.model import Topic
from floodmark.metadata.topics import OFFSETS_TOPIC, find_partition, find_topic
from floodmark.protocol import extensions as own
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import TopicPartition

Request = wire.AddPartitionsToTxnRequest
Response = wire.AddPartitionsToTxnResponse
TopicResults = list[Response.AddPartitionsToTxnTopicResult]
Verify = own.VerifyTxnPartitionsRequest
Verified = own.VerifyTxnPartitionsResponse

_FENCED_SINCE = 2
_BATCHED_SINCE = 4


def _verification(broker: Broker, context: RequestContext, request: Verify) -> Start[Verified]:
    """Find the coordinator, which may raise `StaleMetadata`. Nothing changes before the start."""
    try:
        return partial(transaction_shard(broker, context, request.transactional_id).verify, request)
    except ApiError as error:
        refused = Verified([error.code] * len(request.partitions))
        return lambda done: done(refused)


@handles(own.VERIFY_TXN_PARTITIONS, {ResourceType.CLUSTER: Operation.CLUSTER_ACTION})
def verify_txn_partitions(
    broker: Broker, context: RequestContext, request: Verify
) -> Reply[Verified]:
    start = _verification(broker, context, request)
    context.blocks_next_request = False  # This connection carries the requests of many producers.
    return DelayedResponse(start)


@handles(own.VERIFY_TXN_PARTITIONS_BATCH, {ResourceType.CLUSTER: Operation.CLUSTER_ACTION})
def verify_txn_partitions_batch(
    broker: Broker, context: RequestContext, batch: own.VerifyTxnPartitionsBatchRequest
) -> Reply[own.VerifyTxnPartitionsBatchResponse]:
    starts = [_verification(broker, context, each) for each in batch.requests]
    context.blocks_next_request = False
    return respond_to_all(starts, own.VerifyTxnPartitionsBatchResponse)


@handles(
    wire.ADD_PARTITIONS_TO_TXN,
    {ResourceType.TRANSACTIONAL_ID: Operation.WRITE, ResourceType.TOPIC: Operation.WRITE},
)
def add_partitions_to_txn(
    broker: Broker, context: RequestContext, request: Request
) -> Reply[Response]:
    if context.version < _BATCHED_SINCE:
        only = Request.AddPartitionsToTxnTransaction(
            request.v3_and_below_transactional_id,
            request.v3_and_below_producer_id,
            request.v3_and_below_producer_epoch,
            topics=request.v3_and_below_topics,
        )
        return respond_to_all(
            [_addition(broker, context, only)],
            lambda results: Response(results_by_topic_v3_and_below=results[0]),
        )
    if denial := context.denial(ResourceType.CLUSTER, operation=Operation.CLUSTER_ACTION):
        return Response(error_code=denial.code)

    def respond(results: list[TopicResults]) -> Response:
        ids = (each.transactional_id for each in request.transactions)
        return Response(
            results_by_transaction=list(map(Response.AddPartitionsToTxnResult, ids, results))
        )

    starts = [_addition(broker, context, each) for each in request.transactions]
    return respond_to_all(starts, respond)


def _addition(
    broker: Broker, context: RequestContext, wanted: Request.AddPartitionsToTxnTransaction
) -> Start[TopicResults]:
    id = wanted.transactional_id
    partitions = dict.fromkeys((t.name, index) for t in wanted.topics for index in t.partitions)

    def results(codes: list[int]) -> TopicResults:
        by_topic: dict[str, list[Response.AddPartitionsToTxnPartitionResult]] = {}
        for (topic, index), code in zip(partitions, codes, strict=True):
            told = context.fenced_since(_FENCED_SINCE, ErrorCode(code))
            by_topic.setdefault(topic, []).append(
                Response.AddPartitionsToTxnPartitionResult(index, told)
            )
        return [Response.AddPartitionsToTxnTopicResult(*each) for each in by_topic.items()]

    denial = context.denial(ResourceType.TRANSACTIONAL_ID, id)
    codes = [denial.code if denial else _lookup_error(broker, context, each) for each in partitions]
    if any(codes):
        if not (denial or context.refreshed):
            raise StaleMetadata  # The topic, or the client's right to it, may be new.
        refused = results([code or ErrorCode.OPERATION_NOT_ATTEMPTED for code in codes])
        return lambda done: done(refused)
    named = [Verify.TxnPartition(*each) for each in partitions]
    request = Verify(id, wanted.producer_id, wanted.producer_epoch, not wanted.verify_only, named)
    start = _verification(broker, context, request)
    return lambda done: start(lambda reply: done(results(reply.error_codes)))


def _lookup_error(broker: Broker, context: RequestContext, partition: TopicPartition) -> int:
    try:
        context.require(ResourceType.TOPIC, partition[0])
        find_partition(find_topic(broker.image, partition[0]), partition[1])
    except ApiError as error:
        return error.code
    return ErrorCode.NONE


@handles(
    wire.ADD_OFFSETS_TO_TXN,
    {ResourceType.TRANSACTIONAL_ID: Operation.WRITE, ResourceType.GROUP: Operation.READ},
)
def add_offsets_to_txn(
    broker: Broker, context: RequestContext, request: wire.AddOffsetsToTxnRequest
) -> Reply[wire.AddOffsetsToTxnResponse] | Awaitable[Reply[wire.AddOffsetsToTxnResponse]]:
    id = request.transactional_id
    if denial := (
        context.denial(ResourceType.TRANSACTIONAL_ID, id)
        or context.denial(ResourceType.GROUP, request.group_id)
    ):
        return wire.AddOffsetsToTxnResponse(0, denial.code)

    def respond(replies: list[Verified]) -> wire.AddOffsetsToTxnResponse:
        code = ErrorCode(replies[0].error_codes[0])
        return wire.AddOffsetsToTxnResponse(0, context.fenced_since(_FENCED_SINCE, code))

    def add(topic: Topic) -> Reply[wire.AddOffsetsToTxnResponse]:
        index = partition_for(request.group_id, len(topic.partitions))
        named = [Verify.TxnPartition(OFFSETS_TOPIC, index)]
        adding = Verify(id, request.producer_id, request.producer_epoch, True, named)
        return respond_to_all([_verification(broker, context, adding)], respond)

    async def create_topic_and_add() -> Reply[wire.AddOffsetsToTxnResponse]:
        try:
            topic = await broker.auto_topics.internal_topic(OFFSETS_TOPIC)
        except ApiError as error:
            return wire.AddOffsetsToTxnResponse(0, error.code)
        await await_new_logs(broker)
        context.refreshed = True  # Creating the topic has read the store.
        return add(topic)

    topic = broker.image.topics_by_name.get(OFFSETS_TOPIC)
    return add(topic) if topic else create_topic_and_add()
