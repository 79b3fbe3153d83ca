"""OffsetCommit and TxnOffsetCommit.

OffsetCommit v5 drops the retention time, v6 adds the leader epoch, and v10 names topics by id.
TxnOffsetCommit v3 names the member, and v5 adds the offsets partition to the transaction.
"""

import asyncio
from collections.abc import Awaitable

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import group_shard
from floodmark.broker.partition_lookup import topic_with_partition
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Complete, DelayedResponse, Reply
from floodmark.config.setting import LONG_MAX
from floodmark.coordinator.group.records import Commit, OffsetKey
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.coordinator.transaction.verification import RETRIABLE_ERRORS, VerificationGuard
from floodmark.metadata.topics import OFFSETS_TOPIC
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OffsetCommitResponse as Response
from floodmark.protocol.generated import TxnOffsetCommitResponse as TxnResponse
from floodmark.protocol.refusal import refusal

Result = Response.OffsetCommitResponsePartition
_AnyResult = Result | TxnResponse.TxnOffsetCommitResponsePartition
_AnyOffset = (
    wire.OffsetCommitRequest.OffsetCommitRequestPartition
    | wire.TxnOffsetCommitRequest.TxnOffsetCommitRequestPartition
)

_NOT_FOUND_SINCE = 9
_IDS_SINCE = 10
_ABORTABLE_SINCE = 4
_ADDS_TO_TXN_SINCE = 5


class _RequestedCommits:
    """The offsets of one OffsetCommit or TxnOffsetCommit request. `add` checks each of them."""

    def __init__(
        self, broker: Broker, context: RequestContext, group: str, *, keep_ms: int = -1
    ) -> None:
        self.commits: dict[OffsetKey, Commit] = {}
        self._broker = broker
        self._context = context
        self._group = group
        self._wall_ms = broker.clock.wall_ms()
        self._expires_ms = -1 if keep_ms < 0 else min(self._wall_ms + keep_ms, LONG_MAX)
        self._known: list[_AnyResult] = []

    def add(self, name_or_id: str | bytes, wanted: _AnyOffset, result: _AnyResult) -> None:
        """Add a commit, or set the error in `result`. This may raise `StaleMetadata`."""
        topic = topic_with_partition(
            self._broker, self._context, name_or_id, wanted.partition_index
        )
        if isinstance(topic, ApiError):
            result.error_code = topic.code
            return
        self._known.append(result)
        text = wanted.committed_metadata or ""
        if len(text) > self._broker.config.offset_metadata_max_bytes:
            result.error_code = ErrorCode.OFFSET_METADATA_TOO_LARGE
            return
        self.commits[OffsetKey(self._group, topic.name, wanted.partition_index)] = Commit(
            wanted.committed_offset,
            wanted.committed_leader_epoch,
            text,
            self._wall_ms,
            topic.id,
            self._expires_ms,
        )

    def set_error(self, error: ErrorCode) -> None:
        """Give an error of the whole request to every partition that was found."""
        for result in self._known:
            result.error_code = error or result.error_code


@handles(
    wire.OFFSET_COMMIT, {ResourceType.GROUP: Operation.READ, ResourceType.TOPIC: Operation.READ}
)
def offset_commit(
    broker: Broker, context: RequestContext, request: wire.OffsetCommitRequest
) -> Reply[Response]:
    if denial := context.denial(ResourceType.GROUP, request.group_id):
        return refusal(Response, request, denial.code)
    response = Response()
    offsets = _RequestedCommits(
        broker, context, request.group_id, keep_ms=request.retention_time_ms
    )
    for wanted in request.topics:
        results = [Result(each.partition_index) for each in wanted.partitions]
        response.topics.append(
            Response.OffsetCommitResponseTopic(wanted.name, wanted.topic_id, results)
        )
        name_or_id = wanted.topic_id if context.version >= _IDS_SINCE else wanted.name
        for each, result in zip(wanted.partitions, results, strict=True):
            offsets.add(name_or_id, each, result)

    def outcome(error: ErrorCode) -> Response:
        offsets.set_error(error)
        return response

    try:
        shard = group_shard(broker, context, request.group_id)
        shard.check_capacity(request.group_id)
        generation = request.generation_id_or_member_epoch
        if entry := shard.entries.get(request.group_id):
            entry.group.check_committer(
                request.member_id, request.group_instance_id, generation, offsets.commits
            )
        elif generation >= 0:
            is_new = context.version >= _NOT_FOUND_SINCE
            raise ApiError(ErrorCode.GROUP_ID_NOT_FOUND if is_new else ErrorCode.ILLEGAL_GENERATION)
    except ApiError as error:
        return outcome(error.code)
    context.blocks_next_request = False

    def start(complete: Complete[Response]) -> None:
        shard.write(list(offsets.commits.items()), lambda error: complete(outcome(error)))

    return DelayedResponse(start)


@handles(
    wire.TXN_OFFSET_COMMIT,
    {
        ResourceType.TRANSACTIONAL_ID: Operation.WRITE,
        ResourceType.GROUP: Operation.READ,
        ResourceType.TOPIC: Operation.READ,
    },
)
def txn_offset_commit(
    broker: Broker, context: RequestContext, request: wire.TxnOffsetCommitRequest
) -> Awaitable[TxnResponse] | TxnResponse:
    if denial := (
        context.denial(ResourceType.TRANSACTIONAL_ID, request.transactional_id)
        or context.denial(ResourceType.GROUP, request.group_id)
    ):
        return refusal(TxnResponse, request, denial.code)
    response, offsets = TxnResponse(), _RequestedCommits(broker, context, request.group_id)
    for wanted in request.topics:
        results = [
            TxnResponse.TxnOffsetCommitResponsePartition(p.partition_index)
            for p in wanted.partitions
        ]
        response.topics.append(TxnResponse.TxnOffsetCommitResponseTopic(wanted.name, results))
        for each, result in zip(wanted.partitions, results, strict=True):
            offsets.add(wanted.name, each, result)
    try:
        shard = group_shard(broker, context, request.group_id)
    except ApiError as error:
        offsets.set_error(error.code)
        return response

    async def respond() -> TxnResponse:
        offsets.set_error(
            await _commit_in_transaction(broker, context, shard, request, offsets.commits)
        )
        return response

    return respond()


async def _commit_in_transaction(
    broker: Broker,
    context: RequestContext,
    shard: GroupCoordinatorShard,
    request: wire.TxnOffsetCommitRequest,
    commits: dict[OffsetKey, Commit],
) -> ErrorCode:
    producer = ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    guard = VerificationGuard(shard.leader, (OFFSETS_TOPIC, shard.leader.key[1]), producer)
    await broker.txn_verifier.verify(
        request.transactional_id, [guard], add=context.version >= _ADDS_TO_TXN_SINCE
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
