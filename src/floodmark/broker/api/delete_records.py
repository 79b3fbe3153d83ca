"""DeleteRecords. The metadata log keeps the deletion for the replicas that are down.

The response waits until every running replica has moved its log start offset. Before metadata
format 3 the deletion cannot be stored, so the response also waits for replicas that are down.
"""

from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.metadata.elections import MAX_PARTITIONS_PER_ENTRY
from floodmark.metadata.image import Image
from floodmark.metadata.model import Deletion
from floodmark.metadata.records import DeleteRecords
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DELETE_RECORDS, DeleteRecordsRequest, DeleteRecordsResponse
from floodmark.replication.delete_records import describe_deletion
from floodmark.replication.leader import Leader

Result = DeleteRecordsResponse.DeleteRecordsPartitionResult

_HIGH_WATERMARK = -1
_POLL_MS = 10


class _PendingDeletion(NamedTuple):
    result: Result
    leader: Leader
    offset: int


@handles(DELETE_RECORDS, {ResourceType.TOPIC: Operation.DELETE})
def delete_records(
    broker: Broker, context: RequestContext, request: DeleteRecordsRequest
) -> Awaitable[DeleteRecordsResponse]:
    leaders = [
        [find_leader(broker, context, t.name, p.partition_index) for p in t.partitions]
        for t in request.topics
    ]
    response, waiting = DeleteRecordsResponse(), []
    for topic, found in zip(request.topics, leaders, strict=True):
        results = [Result(each.partition_index, -1) for each in topic.partitions]
        response.topics.append(DeleteRecordsResponse.DeleteRecordsTopicResult(topic.name, results))
        for each, result, leader in zip(topic.partitions, results, found, strict=True):
            if isinstance(leader, ApiError):
                result.error_code = leader.code
                continue
            offset = leader.high_watermark if each.offset == _HIGH_WATERMARK else each.offset
            result.error_code = _refusal(topic.name, leader, offset)
            if not result.error_code:
                waiting.append(_PendingDeletion(result, leader, offset))
    deadline_ms = broker.metadata.deadline(request.timeout_ms)

    async def respond() -> DeleteRecordsResponse:
        await _delete(broker, waiting, deadline_ms)
        await _await_replicas(broker, waiting, deadline_ms)
        return response

    return respond()


def _refusal(topic: str, leader: Leader, offset: int) -> ErrorCode:
    if topic in INTERNAL_TOPICS:
        return ErrorCode.INVALID_TOPIC_EXCEPTION
    if leader.log.config.compact and not leader.log.config.delete:
        return ErrorCode.POLICY_VIOLATION
    in_range = 0 <= offset <= leader.high_watermark
    return ErrorCode.NONE if in_range else ErrorCode.OFFSET_OUT_OF_RANGE


async def _delete(broker: Broker, waiting: list[_PendingDeletion], deadline_ms: int) -> None:
    if broker.image.format < 3:
        for _, leader, offset in waiting:
            if not leader.resigned:
                leader.replica_log.advance_log_start(offset)
        return
    # Each leader moves its log start offset when it reads its record back from the store. If the
    # store does not answer in time, `_await_replicas` reports that for each partition.
    with suppress(ApiError):
        deletions = []
        for _, leader, offset in waiting:
            await yield_to_loop()
            await _load_index(broker, leader, offset)
            if not leader.resigned and offset > leader.state.deleted_below:
                deletions.append((leader, describe_deletion(leader.log, offset)))
        for first in range(0, len(deletions), MAX_PARTITIONS_PER_ENTRY):
            chunk = deletions[first : first + MAX_PARTITIONS_PER_ENTRY]
            await broker.metadata.change(partial(_decide, chunk), deadline_ms)


async def _load_index(broker: Broker, leader: Leader, offset: int) -> None:
    """Without the index, `describe_deletion` would take the offset's batch for damaged."""
    if leader.resigned:
        return
    log = leader.log
    segment = log.use(log.segments[log.segment_number(max(offset, log.start_offset))])
    try:
        segment.index_for_reads()
    except OSError:
        await broker.logs.scrubber.rebuild_index(leader.replica_log, segment)


def _decide(deletions: list[tuple[Leader, Deletion]], _: Image) -> list[DeleteRecords]:
    # After a lossy election, the same offsets may hold other records than the client meant.
    return [DeleteRecords(*leader.key, each) for leader, each in deletions if not leader.resigned]


async def _await_replicas(
    broker: Broker, waiting: list[_PendingDeletion], deadline_ms: int
) -> None:
    clock = broker.clock
    for result, leader, offset in waiting:
        while (
            not leader.resigned
            and leader.low_watermark < offset
            and clock.monotonic_ms() < deadline_ms
        ):
            await clock.sleep(_POLL_MS)
        if leader.low_watermark >= offset:
            result.low_watermark = leader.low_watermark
        else:
            moved = ErrorCode.NOT_LEADER_OR_FOLLOWER
            result.error_code = moved if leader.resigned else ErrorCode.REQUEST_TIMED_OUT
