"""OffsetForLeaderEpoch: how a consumer learns that records it has read were cut."""

from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import (
    OFFSET_FOR_LEADER_EPOCH,
    OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
)

Result = OffsetForLeaderEpochResponse.EpochEndOffset


@handles(OFFSET_FOR_LEADER_EPOCH, {Kind.TOPIC: Operation.DESCRIBE})
def offset_for_leader_epoch(
    call: RequestContext, request: OffsetForLeaderEpochRequest
) -> OffsetForLeaderEpochResponse:
    return OffsetForLeaderEpochResponse(
        topics=[
            OffsetForLeaderEpochResponse.OffsetForLeaderTopicResult(
                topic.topic, [_look_up(call, topic.topic, wanted) for wanted in topic.partitions]
            )
            for topic in request.topics
        ]
    )


def _look_up(
    call: RequestContext, topic: str, wanted: OffsetForLeaderEpochRequest.OffsetForLeaderPartition
) -> Result:
    leader = call.leader(topic, wanted.partition, wanted.current_leader_epoch)
    if isinstance(leader, ApiError):
        return Result(leader.code, wanted.partition)
    return Result(ErrorCode.NONE, wanted.partition, *leader.end_of_epoch(wanted.leader_epoch))
