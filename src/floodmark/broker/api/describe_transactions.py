"""DescribeTransactions, ListTransactions and DescribeProducers."""

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import confirm_coordinator
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.slices import in_slices
from floodmark.coordinator.transaction.records import Status
from floodmark.log.log import Log
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.patterns import whole_match

Described = wire.DescribeTransactionsResponse.TransactionState
Producers = wire.DescribeProducersResponse

_NEVER_SHOWN = ("Dead", "PrepareEpochFence")  # Kafka has these states, so filters may name them.


@handles(
    wire.DESCRIBE_TRANSACTIONS,
    {ResourceType.TRANSACTIONAL_ID: Operation.DESCRIBE, ResourceType.TOPIC: Operation.DESCRIBE},
)
async def describe_transactions(
    broker: Broker, context: RequestContext, request: wire.DescribeTransactionsRequest
) -> wire.DescribeTransactionsResponse:
    await confirm_coordinator(broker, context, broker.transactions, request.transactional_ids)
    ids = in_slices(dict.fromkeys(request.transactional_ids))
    described = [_describe(broker, context, id) async for id in ids]
    return wire.DescribeTransactionsResponse(0, described)


def _describe(broker: Broker, context: RequestContext, id: str) -> Described:
    try:
        context.require(ResourceType.TRANSACTIONAL_ID, id)
        state = broker.transactions.shard(id, context.as_of_ms).by_id.get(id)
    except ApiError as error:
        return Described(error.code, id)
    if state is None:
        return Described(ErrorCode.TRANSACTIONAL_ID_NOT_FOUND, id)
    topics = [
        wire.DescribeTransactionsResponse.TopicData(t.name, t.partitions)
        for t in state.topics or ()
        if context.may(ResourceType.TOPIC, t.name)
    ]
    status = Status(state.status).name
    return Described(
        0, id, status, state.timeout_ms, state.started_ms, state.producer_id, state.epoch, topics
    )


@handles(wire.LIST_TRANSACTIONS, {ResourceType.TRANSACTIONAL_ID: Operation.DESCRIBE})
async def list_transactions(
    broker: Broker, context: RequestContext, request: wire.ListTransactionsRequest
) -> wire.ListTransactionsResponse:
    await confirm_coordinator(broker, context, broker.transactions)
    response = wire.ListTransactionsResponse()
    try:
        shards = broker.transactions.all_shards(context.as_of_ms)
        matches = whole_match(pattern) if (pattern := request.transactional_id_pattern) else bool
    except ApiError as error:
        return wire.ListTransactionsResponse(0, error.code)
    states, producers = dict.fromkeys(request.state_filters), frozenset(request.producer_id_filters)
    response.unknown_state_filters = [
        s for s in states if s not in (*Status.__members__, *_NEVER_SHOWN)
    ]
    wall_ms = broker.clock.wall_ms()
    response.transaction_states = [
        wire.ListTransactionsResponse.TransactionState(
            id, state.producer_id, Status(state.status).name
        )
        async for id, state in in_slices(
            each for shard in shards for each in shard.by_id.copy().items()
        )
        if (not states or Status(state.status).name in states)
        and (not producers or state.producer_id in producers)
        and (request.duration_filter < 0 or wall_ms - state.started_ms > request.duration_filter)
        and matches(id)
        and context.may(ResourceType.TRANSACTIONAL_ID, id)
    ]
    if any(shard.leader.resigned for shard in shards):  # It has dropped its state meanwhile.
        return wire.ListTransactionsResponse(0, ErrorCode.COORDINATOR_NOT_AVAILABLE)
    return response


@handles(wire.DESCRIBE_PRODUCERS, {ResourceType.TOPIC: Operation.READ})
def describe_producers(
    broker: Broker, context: RequestContext, request: wire.DescribeProducersRequest
) -> Producers:
    response = Producers()
    for name, indexes in {each.name: each.partition_indexes for each in request.topics}.items():
        results = [Producers.PartitionResponse(index) for index in dict.fromkeys(indexes)]
        for result in results:
            leader = find_leader(broker, context, name, result.partition_index)
            if isinstance(leader, ApiError):
                result.error_code = leader.code
            elif leader.may_be_deposed:
                result.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER
            else:
                result.active_producers = _producers(leader.log)
        response.topics.append(Producers.TopicResponse(name, results))
    return response


def _producers(log: Log) -> list[wire.DescribeProducersResponse.ProducerState]:
    return [
        Producers.ProducerState(
            id,
            each.epoch,
            each.last_sequence,
            each.last_timestamp,
            each.coordinator_epoch,
            log.transactions.open.get(id, -1),
        )
        for id, each in log.producers.by_id.items()
    ]
