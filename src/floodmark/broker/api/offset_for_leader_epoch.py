"""OffsetForLeaderEpoch: how a consumer learns of the truncation of what it read (KIP-320)."""

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_FOR_LEADER_EPOCH
from floodmark.protocol.generated import OffsetForLeaderEpochRequest as Request
from floodmark.protocol.generated import OffsetForLeaderEpochResponse as Response

Result = Response.EpochEndOffset


@handles(OFFSET_FOR_LEADER_EPOCH, {Kind.TOPIC: Operation.DESCRIBE})
def offset_for_leader_epoch(broker: Broker, context: RequestContext, request: Request) -> Response:
    return Response(
        topics=[
            Response.OffsetForLeaderTopicResult(
                topic.topic,
                [_look_up(broker, context, topic.topic, wanted) for wanted in topic.partitions],
            )
            for topic in request.topics
        ]
    )


def _look_up(
    broker: Broker, context: RequestContext, topic: str, wanted: Request.OffsetForLeaderPartition
) -> Result:
    leader = find_leader(broker, context, topic, wanted.partition, wanted.current_leader_epoch)
    if isinstance(leader, ApiError):
        return Result(leader.code, wanted.partition)
    return Result(ErrorCode.NONE, wanted.partition, *leader.end_of_epoch(wanted.leader_epoch))
