"""OffsetCommit. v5 drops the retention time, v6 adds the leader epoch, v10 names topics by id."""

from __future__ import annotations  # Nested functions would evaluate theirs for every request.

from collections.abc import Sequence

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import group_shard
from floodmark.broker.partition_lookup import topic_with_partition
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Complete, DelayedResponse, Reply
from floodmark.config.setting import LONG_MAX
from floodmark.coordinator.group.records import Commit, OffsetKey
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_COMMIT, OffsetCommitRequest, OffsetCommitResponse
from floodmark.protocol.refusal import refusal

Result = OffsetCommitResponse.OffsetCommitResponsePartition
_AnyResult = Result | wire.TxnOffsetCommitResponse.TxnOffsetCommitResponsePartition
_AnyOffset = (
    OffsetCommitRequest.OffsetCommitRequestPartition
    | wire.TxnOffsetCommitRequest.TxnOffsetCommitRequestPartition
)

_NOT_FOUND_SINCE = 9
_IDS_SINCE = 10


class RequestedCommits:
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

    def add(
        self, name_or_id: str | bytes, offsets: Sequence[_AnyOffset], results: Sequence[_AnyResult]
    ) -> None:
        """Add a topic's commits, or set errors in their results. This may raise `StaleMetadata`."""
        max_metadata, topic = self._broker.config.offset_metadata_max_bytes, None
        for wanted, result in zip(offsets, results, strict=True):
            index = wanted.partition_index
            if topic is None or not 0 <= index < len(topic.partitions):
                found = topic_with_partition(self._broker, self._context, name_or_id, index)
                if isinstance(found, ApiError):
                    result.error_code = found.code
                    continue
                topic, recorder = found, self._context.channel.recorder
                if recorder.group_by_committed_topic.get(topic.name) != self._group:
                    id, in_txn = self._context.client_id, self._context.api is not OFFSET_COMMIT
                    recorder.record_commit(id, self._group, topic, transactional=in_txn)
            self._known.append(result)
            text = wanted.committed_metadata or ""
            if len(text) > max_metadata:
                result.error_code = ErrorCode.OFFSET_METADATA_TOO_LARGE
                continue
            self.commits[OffsetKey(self._group, topic.name, index)] = Commit(
                wanted.committed_offset,
                wanted.committed_leader_epoch,
                text,
                self._wall_ms,
                topic.id,
                self._expires_ms,
            )

    def set_error(self, error: ErrorCode) -> None:
        """Give an error of the whole request to every partition that was found."""
        for result in self._known if error else ():
            result.error_code = error


@handles(OFFSET_COMMIT, {ResourceType.GROUP: Operation.READ, ResourceType.TOPIC: Operation.READ})
def offset_commit(
    broker: Broker, context: RequestContext, request: OffsetCommitRequest
) -> Reply[OffsetCommitResponse]:
    if denial := context.denial(ResourceType.GROUP, request.group_id):
        return refusal(OffsetCommitResponse, request, denial.code)
    response = OffsetCommitResponse()
    offsets = RequestedCommits(broker, context, request.group_id, keep_ms=request.retention_time_ms)
    for wanted in request.topics:
        results = [Result(each.partition_index) for each in wanted.partitions]
        response.topics.append(
            OffsetCommitResponse.OffsetCommitResponseTopic(wanted.name, wanted.topic_id, results)
        )
        name_or_id = wanted.topic_id if context.version >= _IDS_SINCE else wanted.name
        offsets.add(name_or_id, wanted.partitions, results)

    def outcome(error: ErrorCode) -> OffsetCommitResponse:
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

    def start(complete: Complete[OffsetCommitResponse]) -> None:
        shard.write(list(offsets.commits.items()), lambda error: complete(outcome(error)))

    return DelayedResponse(start)
