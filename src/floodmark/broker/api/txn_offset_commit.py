"""TxnOffsetCommit. v3 names the member; v5 enrols the offsets partition by itself."""

import asyncio
from collections.abc import Awaitable

from floodmark.broker.api.offset_commit import Offsets
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.records import Commit, OffsetKey
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.coordinator.transaction.verification import PASSING, VerificationGuard
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import TXN_OFFSET_COMMIT, TxnOffsetCommitRequest
from floodmark.protocol.generated import TxnOffsetCommitResponse as Response

_ABORTABLE_SINCE = 4
_ENROLS_SINCE = 5


@handles(
    TXN_OFFSET_COMMIT,
    {
        Kind.TRANSACTIONAL_ID: Operation.WRITE,
        Kind.GROUP: Operation.READ,
        Kind.TOPIC: Operation.READ,
    },
)
def txn_offset_commit(
    call: RequestContext, request: TxnOffsetCommitRequest
) -> Awaitable[Response] | Response:
    if denial := (
        call.denial(Kind.TRANSACTIONAL_ID, request.transactional_id)
        or call.denial(Kind.GROUP, request.group_id)
    ):
        refused: Response = call.refuse(request, denial)
        return refused
    response, offsets = Response(), Offsets(call, request.group_id)
    for wanted in request.topics:
        results = [
            Response.TxnOffsetCommitResponsePartition(p.partition_index) for p in wanted.partitions
        ]
        response.topics.append(Response.TxnOffsetCommitResponseTopic(wanted.name, results))
        for each, result in zip(wanted.partitions, results, strict=True):
            offsets.add(wanted.name, each, result)
    shard: GroupCoordinatorShard | ApiError
    try:
        shard = call.shard(request.group_id)
    except ApiError as error:
        shard = error

    async def reply() -> Response:
        if isinstance(shard, ApiError):
            offsets.conclude(shard.code)
        else:
            offsets.conclude(await _commit(call, shard, request, offsets.commits))
        return response

    return reply()


async def _commit(
    call: RequestContext,
    shard: GroupCoordinatorShard,
    request: TxnOffsetCommitRequest,
    commits: dict[OffsetKey, Commit],
) -> ErrorCode:
    claim = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    permit = VerificationGuard(shard.leader, (OFFSETS_TOPIC, shard.leader.key[1]), claim)
    await call.broker.enrolment.obtain(
        request.transactional_id, [permit], add=call.version >= _ENROLS_SINCE
    )
    if shard.leader.resigned:
        return ErrorCode.NOT_COORDINATOR
    try:
        permit.check()
        shard.check_room(request.group_id)
        # Only now: the partitions may have moved to another member during the wait.
        if entry := shard.entries.get(request.group_id):
            entry.group.check_transactional_committer(
                request.member_id, request.group_instance_id, request.generation_id, commits
            )
        elif request.generation_id >= 0:
            raise ApiError(ErrorCode.ILLEGAL_GENERATION)
    except ApiError as error:
        return _as_told(call, error.code)
    outcome: asyncio.Queue[ErrorCode] = asyncio.Queue(1)
    shard.write(list(commits.items()), outcome.put_nowait, producer=claim)
    return await outcome.get()


def _as_told(call: RequestContext, code: ErrorCode) -> ErrorCode:
    if code in PASSING:  # Of the other coordinator, so the client need not look for this one again.
        return ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    if code == ErrorCode.TRANSACTION_ABORTABLE and call.version < _ABORTABLE_SINCE:
        return ErrorCode.INVALID_TXN_STATE
    return code
