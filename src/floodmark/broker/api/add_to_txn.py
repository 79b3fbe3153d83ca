"""AddPartitionsToTxn, AddOffsetsToTxn and VerifyTxnPartitions, which a partition's leader sends.

Kafka's leaders send AddPartitionsToTxn v4 instead (KIP-890), which lacks the coordinator's epoch.
"""

from collections.abc import Awaitable
from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import transaction_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.runtime import partition_for
from floodmark.coordinator.transaction import rules
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.metadata.topics import OFFSETS_TOPIC, find_partition, find_topic
from floodmark.protocol import extensions as own
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import TopicPartition

Request = wire.AddPartitionsToTxnRequest
Response = wire.AddPartitionsToTxnResponse

_FENCED_SINCE = 2
_BATCHED_SINCE = 4


async def _add_or_verify(
    broker: Broker,
    context: RequestContext,
    id: str,
    producer: ProducerIdAndEpoch,
    partitions: list[TopicPartition],
    *,
    add: bool,
) -> tuple[list[int], int]:
    """Return an error code for each partition, and the coordinator's epoch."""
    adding = partial(rules.add_partitions, partitions=partitions, wall_ms=broker.clock.wall_ms())
    try:
        if not id:
            raise ApiError(ErrorCode.INVALID_REQUEST)
        shard = await transaction_shard(broker, context, id)
        state = await shard.change(id, partial(adding if add else rules.current, producer=producer))
    except ApiError as error:
        return [error.code] * len(partitions), -1
    added = frozenset(state.partitions)
    codes = [0 if each in added else ErrorCode.TRANSACTION_ABORTABLE for each in partitions]
    return codes, shard.leader.epoch


@handles(own.VERIFY_TXN_PARTITIONS, {ResourceType.CLUSTER: Operation.CLUSTER_ACTION})
def verify_txn_partitions(
    broker: Broker, context: RequestContext, request: own.VerifyTxnPartitionsRequest
) -> Awaitable[own.VerifyTxnPartitionsResponse]:
    context.blocks_next_request = False  # This connection carries the requests of many producers.
    id, partitions = request.transactional_id, [(p.topic, p.partition) for p in request.partitions]
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)

    async def respond() -> own.VerifyTxnPartitionsResponse:
        outcome = await _add_or_verify(broker, context, id, producer, partitions, add=request.add)
        return own.VerifyTxnPartitionsResponse(*outcome)

    return respond()


@handles(
    wire.ADD_PARTITIONS_TO_TXN,
    {ResourceType.TRANSACTIONAL_ID: Operation.WRITE, ResourceType.TOPIC: Operation.WRITE},
)
async def add_partitions_to_txn(
    broker: Broker, context: RequestContext, request: Request
) -> Response:
    if context.version >= _BATCHED_SINCE:
        if denial := context.denial(ResourceType.CLUSTER, operation=Operation.CLUSTER_ACTION):
            return Response(error_code=denial.code)
        results = [
            Response.AddPartitionsToTxnResult(
                each.transactional_id, await _add(broker, context, each)
            )
            for each in request.transactions
        ]
        return Response(results_by_transaction=results)
    only = Request.AddPartitionsToTxnTransaction(
        request.v3_and_below_transactional_id,
        request.v3_and_below_producer_id,
        request.v3_and_below_producer_epoch,
        topics=request.v3_and_below_topics,
    )
    return Response(results_by_topic_v3_and_below=await _add(broker, context, only))


async def _add(
    broker: Broker, context: RequestContext, wanted: Request.AddPartitionsToTxnTransaction
) -> list[Response.AddPartitionsToTxnTopicResult]:
    partitions = list(
        dict.fromkeys((t.name, index) for t in wanted.topics for index in t.partitions)
    )
    denial = context.denial(ResourceType.TRANSACTIONAL_ID, wanted.transactional_id)
    if any(_lookup_error(broker, context, each) for each in partitions):
        await broker.metadata.refresh()
    codes = [denial.code if denial else _lookup_error(broker, context, each) for each in partitions]
    if any(codes):
        codes = [code or ErrorCode.OPERATION_NOT_ATTEMPTED for code in codes]
    else:
        producer = ProducerIdAndEpoch(wanted.producer_id, wanted.producer_epoch)
        id, add = wanted.transactional_id, not wanted.verify_only
        codes, _ = await _add_or_verify(broker, context, id, producer, partitions, add=add)
    by_topic: dict[str, list[Response.AddPartitionsToTxnPartitionResult]] = {}
    for (topic, index), code in zip(partitions, codes, strict=True):
        told = context.fenced_since(_FENCED_SINCE, ErrorCode(code))
        by_topic.setdefault(topic, []).append(
            Response.AddPartitionsToTxnPartitionResult(index, told)
        )
    return [Response.AddPartitionsToTxnTopicResult(*each) for each in by_topic.items()]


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
async def add_offsets_to_txn(
    broker: Broker, context: RequestContext, request: wire.AddOffsetsToTxnRequest
) -> wire.AddOffsetsToTxnResponse:
    try:
        context.require(ResourceType.TRANSACTIONAL_ID, request.transactional_id)
        context.require(ResourceType.GROUP, request.group_id)
        topic = await broker.auto_topics.internal_topic(OFFSETS_TOPIC)
    except ApiError as error:
        return wire.AddOffsetsToTxnResponse(0, error.code)
    partition = OFFSETS_TOPIC, partition_for(request.group_id, len(topic.partitions))
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    (code,), _ = await _add_or_verify(
        broker, context, request.transactional_id, producer, [partition], add=True
    )
    return wire.AddOffsetsToTxnResponse(0, context.fenced_since(_FENCED_SINCE, ErrorCode(code)))
