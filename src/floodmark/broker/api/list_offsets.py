"""ListOffsets. v5 adds OFFSET_NOT_AVAILABLE (KIP-207); v7 to v11 add special timestamps."""

from collections import Counter

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import confirm_leaders, find_leader
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import LIST_OFFSETS, ListOffsetsRequest, ListOffsetsResponse
from floodmark.replication.offsets import MAX_TIMESTAMP, find_offset
from floodmark.replication.time_search import find_by_time

Result = ListOffsetsResponse.ListOffsetsPartitionResponse

_LOOK_UP_COST = 2
_NOT_AVAILABLE_SINCE = 5
_READ_COMMITTED = 1
_SPECIAL_TIME_SINCE = {-1: 1, -2: 1, -3: 7, -4: 8, -5: 9, -6: 11}


@handles(LIST_OFFSETS, {ResourceType.TOPIC: Operation.DESCRIBE})
async def list_offsets(
    broker: Broker, context: RequestContext, request: ListOffsetsRequest
) -> ListOffsetsResponse:
    times_asked = Counter((t.name, p.partition_index) for t in request.topics for p in t.partitions)
    as_of_ms = await confirm_leaders(broker, context, times_asked)
    read_committed = request.isolation_level == _READ_COMMITTED

    async def look_up(topic: str, wanted: ListOffsetsRequest.ListOffsetsPartition) -> Result:
        await broker.host.pacer.pace(_LOOK_UP_COST)
        index, time = wanted.partition_index, wanted.timestamp
        if times_asked[topic, index] > 1:
            return Result(index, ErrorCode.INVALID_REQUEST)
        if time < 0 and context.version < _SPECIAL_TIME_SINCE.get(time, context.version + 1):
            return Result(index, ErrorCode.UNSUPPORTED_VERSION)
        leader = find_leader(broker, context, topic, index, wanted.current_leader_epoch)
        if isinstance(leader, ApiError):
            return Result(index, leader.code)
        if not leader.has_led_since(as_of_ms):
            return Result(index, ErrorCode.NOT_LEADER_OR_FOLLOWER)  # A successor may have more.
        try:
            if time >= 0 or time == MAX_TIMESTAMP:
                found = await find_by_time(broker.host, leader, time, read_committed=read_committed)
            else:
                found = find_offset(leader, time, read_committed=read_committed)
        except ApiError as error:
            too_new = (
                error.code == ErrorCode.OFFSET_NOT_AVAILABLE
                and context.version < _NOT_AVAILABLE_SINCE
            )
            return Result(index, ErrorCode.LEADER_NOT_AVAILABLE if too_new else error.code)
        return Result(index, ErrorCode.NONE, *found) if found else Result(index)

    response = ListOffsetsResponse()
    for topic in request.topics:
        results = [await look_up(topic.name, wanted) for wanted in topic.partitions]
        response.topics.append(ListOffsetsResponse.ListOffsetsTopicResponse(topic.name, results))
    return response
