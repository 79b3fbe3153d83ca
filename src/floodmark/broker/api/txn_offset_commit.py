"""TxnOffsetCommit. v3 names the member; v5 adds the offsets partition to the transaction."""

import asyncio
from collections.abc import Awaitable

from floodmark.broker.api.offset_commit import RequestedCommits
from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import group_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.records import Commit, OffsetKey
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.coordinator.transaction.verification import RETRIABLE_ERRORS, VerificationGuard
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import TXN_OFFSET_COMMIT, TxnOffsetCommitRequest
from floodmark.protocol.generated import TxnOffsetCommitResponse as Response
from floodmark.protocol.refusal import refusal

_ABORTABLE_SINCE = 4
_ADDS_TO_TXN_SINCE = 5


@handles(
    TXN_OFFSET_COMMIT,
    {
        ResourceType.TRANSACTIONAL_ID: Operation.WRITE,
        ResourceType.GROUP: Operation.READ,
        ResourceType.TOPIC: Operation.READ,
    },
)
def txn_offset_commit(
    broker: Broker, context: RequestContext, request: TxnOffsetCommitRequest
) -> Awaitable[Response] | Response:
    if denial := (
        context.denial(ResourceType.TRANSACTIONAL_ID, request.transactional_id)
        or context.denial(ResourceType.GROUP, request.group_id)
    ):
        return refusal(Response, request, denial.code)
    response, offsets = Response(), RequestedCommits(broker, context, request.group_id)
    for wanted in request.topics:
        results = [
            Response.TxnOffsetCommitResponsePartition(p.partition_index) for p in wanted.partitions
        ]
        response.topics.append(Response.TxnOffsetCommitResponseTopic(wanted.name, results))
        offsets.add(wanted.name, wanted.partitions, results)
    try:
        shard = group_shard(broker, context, request.group_id)
    except ApiError as error:
        offsets.set_error(error.code)
        return response

    async def respond() -> Response:
        offsets.set_error(await _commit(broker, context, shard, request, offsets.commits))
        return response

    return respond()


async def _commit(
    broker: Broker,
    context: RequestContext,
    shard: GroupCoordinatorShard,
    request: TxnOffsetCommitRequest,
    commits: dict[OffsetKey, Commit],
) -> ErrorCode:
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    guard = VerificationGuard(shard.leader, (OFFSETS_TOPIC, shard.leader.key[1]), producer)
    await broker.txn_verifier.verify(
        broker.transactions,
        request.transactional_id,
        [guard],
        add=context.version >= _ADDS_TO_TXN_SINCE,
    )
    if shard.leader.resigned:
        return ErrorCode.NOT_COORDINATOR
    try:
        guard.check()
        shard.check_capacity(request.group_id)
        # The member is checked only now, since its partitions may have moved during the wait.
        if entry := shard.entries.get(request.group_id):
            entry.group.check_transactional_committer(
                request.member_id, request.group_instance_id, request.generation_id, commits
            )
        elif request.generation_id >= 0:
            raise ApiError(ErrorCode.ILLEGAL_GENERATION)
    except ApiError as error:
        return _error_for_client(context, error.code)
    outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
    shard.write(list(commits.items()), outcome.put_nowait, producer=producer)
    return await outcome.get()


def _error_for_client(context: RequestContext, code: ErrorCode) -> ErrorCode:
    # These errors concern the transaction coordinator, so the client must not look for another
    # group coordinator.
    if code in RETRIABLE_ERRORS:
        return ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    if code == ErrorCode.TRANSACTION_ABORTABLE and context.version < _ABORTABLE_SINCE:
        return ErrorCode.INVALID_TXN_STATE
    return code
