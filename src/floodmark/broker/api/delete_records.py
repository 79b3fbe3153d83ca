"""DeleteRecords. The reply waits until every running replica has moved its start."""

from collections.abc import Awaitable

from floodmark.broker.call import Call, handles
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DELETE_RECORDS, DeleteRecordsRequest, DeleteRecordsResponse
from floodmark.replication.leader import Leader

Result = DeleteRecordsResponse.DeleteRecordsPartitionResult

_HIGH_WATERMARK = -1
_POLL_MS = 10


@handles(DELETE_RECORDS, {Kind.TOPIC: Operation.DELETE})
def delete_records(call: Call, request: DeleteRecordsRequest) -> Awaitable[DeleteRecordsResponse]:
    leaders = [
        [call.leader(t.name, p.partition_index) for p in t.partitions] for t in request.topics
    ]
    response, waiting = DeleteRecordsResponse(), []
    for topic, found in zip(request.topics, leaders, strict=True):
        results = [Result(each.partition_index, -1) for each in topic.partitions]
        response.topics.append(DeleteRecordsResponse.DeleteRecordsTopicResult(topic.name, results))
        for each, result, leader in zip(topic.partitions, results, found, strict=True):
            if isinstance(leader, ApiError):
                result.error_code = leader.code
                continue
            offset = (
                leader.progress.high_watermark if each.offset == _HIGH_WATERMARK else each.offset
            )
            result.error_code = _refusal(topic.name, leader, offset)
            if not result.error_code:
                topic_id = call.broker.image.topics_by_name[topic.name].id
                call.broker.replicas.by_topic[topic_id][each.partition_index].move_start(offset)
                waiting.append((result, leader, offset))
    return _await_replicas(call, response, waiting, call.broker.deadline(request.timeout_ms))


def _refusal(topic: str, leader: Leader, offset: int) -> ErrorCode:
    if topic in INTERNAL_TOPICS:
        return ErrorCode.INVALID_TOPIC_EXCEPTION
    if leader.log.config.compact and not leader.log.config.delete:
        return ErrorCode.POLICY_VIOLATION
    in_range = 0 <= offset <= leader.progress.high_watermark
    return ErrorCode.NONE if in_range else ErrorCode.OFFSET_OUT_OF_RANGE


async def _await_replicas(
    call: Call,
    response: DeleteRecordsResponse,
    waiting: list[tuple[Result, Leader, int]],
    deadline_ms: int,
) -> DeleteRecordsResponse:
    clock = call.broker.clock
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
    return response
