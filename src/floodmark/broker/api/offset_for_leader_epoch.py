"""OffsetForLeaderEpoch: how a consumer learns of the truncation of what it read (KIP-320)."""

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_FOR_LEADER_EPOCH
from floodmark.protocol.generated import OffsetForLeaderEpochRequest as Request
from floodmark.protocol.generated import OffsetForLeaderEpochResponse as Response
from floodmark.replication.rules.truncation import end_of_epoch

Result = Response.EpochEndOffset


@handles(OFFSET_FOR_LEADER_EPOCH, {ResourceType.TOPIC: Operation.DESCRIBE})
def offset_for_leader_epoch(broker: Broker, context: RequestContext, request: Request) -> Response:
    response = Response()
    for topic in request.topics:
        results = [_look_up(broker, context, topic.topic, wanted) for wanted in topic.partitions]
        response.topics.append(Response.OffsetForLeaderTopicResult(topic.topic, results))
    return response


def _look_up(
    broker: Broker, context: RequestContext, topic: str, wanted: Request.OffsetForLeaderPartition
) -> Result:
    leader = find_leader(broker, context, topic, wanted.partition, wanted.current_leader_epoch)
    if isinstance(leader, ApiError):
        return Result(leader.code, wanted.partition)
    log, epoch = leader.log, wanted.leader_epoch
    end = end_of_epoch(log.epochs, log.end_offset, requested=epoch, leader_epoch=leader.epoch)
    return Result(ErrorCode.NONE, wanted.partition, *end)
