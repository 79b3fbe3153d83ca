"""AddPartitionsToTxn, AddOffsetsToTxn, and Enrol, by which a partition's leader asks the same.

AddPartitionsToTxn v4 is Kafka's form of Enrol. It lacks the coordinator's epoch.
"""

from functools import partial

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.runtime import partition_for
from floodmark.coordinator.transaction import rules
from floodmark.metadata.topics import OFFSETS_TOPIC, find_partition, find_topic
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.extensions import (
    VERIFY_TXN_PARTITIONS,
    VerifyTxnPartitionsRequest,
    VerifyTxnPartitionsResponse,
)
from floodmark.protocol.ids import TopicPartition

Request = wire.AddPartitionsToTxnRequest
Response = wire.AddPartitionsToTxnResponse

_FENCED_SINCE = 2
_BATCHED_SINCE = 4


async def _enrol(
    call: RequestContext,
    id: str,
    claim: rules.ProducerIdAndEpoch,
    partitions: list[TopicPartition],
    *,
    add: bool,
) -> tuple[list[int], int]:
    """An error code for each partition, and the coordinator's epoch."""
    adding = partial(
        rules.add_partitions, partitions=partitions, wall_ms=call.broker.clock.wall_ms()
    )
    try:
        if not id:
            raise ApiError(ErrorCode.INVALID_REQUEST)
        shard = await call.transactions(id)
        state = await shard.change(id, partial(adding if add else rules.current, claim=claim))
    except ApiError as error:
        return [error.code] * len(partitions), -1
    enrolled = frozenset(state.partitions)
    codes = [0 if each in enrolled else ErrorCode.TRANSACTION_ABORTABLE for each in partitions]
    return codes, shard.leader.epoch


@handles(VERIFY_TXN_PARTITIONS, {Kind.CLUSTER: Operation.CLUSTER_ACTION})
async def enrol(
    call: RequestContext, request: VerifyTxnPartitionsRequest
) -> VerifyTxnPartitionsResponse:
    call.let_later_ones_start()  # The requests on this connection are of many producers.
    claim = rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    partitions = [(each.topic, each.partition) for each in request.places]
    return VerifyTxnPartitionsResponse(
        *await _enrol(call, request.transactional_id, claim, partitions, add=request.add)
    )


@handles(
    wire.ADD_PARTITIONS_TO_TXN,
    {Kind.TRANSACTIONAL_ID: Operation.WRITE, Kind.TOPIC: Operation.WRITE},
)
async def add_partitions_to_txn(call: RequestContext, request: Request) -> Response:
    if call.version >= _BATCHED_SINCE:
        if denial := call.denial(Kind.CLUSTER, operation=Operation.CLUSTER_ACTION):
            return Response(error_code=denial.code)
        results = [
            Response.AddPartitionsToTxnResult(each.transactional_id, await _add(call, each))
            for each in request.transactions
        ]
        return Response(results_by_transaction=results)
    only = Request.AddPartitionsToTxnTransaction(
        request.v3_and_below_transactional_id,
        request.v3_and_below_producer_id,
        request.v3_and_below_producer_epoch,
        topics=request.v3_and_below_topics,
    )
    return Response(results_by_topic_v3_and_below=await _add(call, only))


async def _add(
    call: RequestContext, wanted: Request.AddPartitionsToTxnTransaction
) -> list[Response.AddPartitionsToTxnTopicResult]:
    partitions = list(
        dict.fromkeys((t.name, index) for t in wanted.topics for index in t.partitions)
    )
    denial = call.denial(Kind.TRANSACTIONAL_ID, wanted.transactional_id)
    if any(_absence(call, each) for each in partitions):
        await call.broker.refresh()
    codes = [denial.code if denial else _absence(call, each) for each in partitions]
    if any(codes):
        codes = [code or ErrorCode.OPERATION_NOT_ATTEMPTED for code in codes]
    else:
        claim = rules.ProducerIdAndEpoch(wanted.producer_id, wanted.producer_epoch)
        codes, _ = await _enrol(
            call, wanted.transactional_id, claim, partitions, add=not wanted.verify_only
        )
    by_topic: dict[str, list[Response.AddPartitionsToTxnPartitionResult]] = {}
    for (topic, index), code in zip(partitions, codes, strict=True):
        told = call.fenced_since(_FENCED_SINCE, ErrorCode(code))
        by_topic.setdefault(topic, []).append(
            Response.AddPartitionsToTxnPartitionResult(index, told)
        )
    return [Response.AddPartitionsToTxnTopicResult(*each) for each in by_topic.items()]


def _absence(call: RequestContext, partition: TopicPartition) -> int:
    try:
        call.require_topic(partition[0])
        find_partition(find_topic(call.broker.image, partition[0]), partition[1])
    except ApiError as error:
        return error.code
    return ErrorCode.NONE


@handles(
    wire.ADD_OFFSETS_TO_TXN, {Kind.TRANSACTIONAL_ID: Operation.WRITE, Kind.GROUP: Operation.READ}
)
async def add_offsets_to_txn(
    call: RequestContext, request: wire.AddOffsetsToTxnRequest
) -> wire.AddOffsetsToTxnResponse:
    try:
        call.require(Kind.TRANSACTIONAL_ID, request.transactional_id)
        call.require(Kind.GROUP, request.group_id)
        topic = await call.broker.internal_topic(OFFSETS_TOPIC)
    except ApiError as error:
        return wire.AddOffsetsToTxnResponse(0, error.code)
    partition = OFFSETS_TOPIC, partition_for(request.group_id, len(topic.partitions))
    claim = rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    (code,), _ = await _enrol(call, request.transactional_id, claim, [partition], add=True)
    return wire.AddOffsetsToTxnResponse(0, call.fenced_since(_FENCED_SINCE, ErrorCode(code)))
