"""OffsetDelete, for topics that the group does not subscribe to."""

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.offsets import topics_in_use
from floodmark.coordinator.group.records import OffsetKey
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_DELETE, OffsetDeleteRequest, OffsetDeleteResponse


@handles(OFFSET_DELETE, {Kind.GROUP: Operation.DELETE, Kind.TOPIC: Operation.READ})
def offset_delete(
    call: RequestContext, request: OffsetDeleteRequest
) -> OffsetDeleteResponse | None:
    try:
        if not request.group_id:
            raise ApiError(ErrorCode.INVALID_GROUP_ID)
        entry = call.shard(request.group_id).entries.get(request.group_id)
        if entry is None:
            raise ApiError(ErrorCode.GROUP_ID_NOT_FOUND)
    except ApiError as error:
        return OffsetDeleteResponse(error.code)
    in_use = topics_in_use(group := entry.group, call.broker.image)
    if in_use is None:
        return OffsetDeleteResponse(ErrorCode.NON_EMPTY_GROUP)
    response, keys = OffsetDeleteResponse(), []
    for topic in request.topics:
        results = []
        for index in (each.partition_index for each in topic.partitions):
            found, code = call.partition_of(topic.name, index), ErrorCode.NONE
            if isinstance(found, ApiError):
                code = found.code
            elif topic.name in in_use:
                code = ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC
            else:
                keys.append(OffsetKey(group.id, topic.name, index))
            results.append(OffsetDeleteResponse.OffsetDeleteResponsePartition(index, code))
        response.topics.append(OffsetDeleteResponse.OffsetDeleteResponseTopic(topic.name, results))
    call.reply_later()
    call.shard(group.id).delete(
        list(dict.fromkeys(keys)),
        lambda error: call.reply(OffsetDeleteResponse(error) if error else response),
    )
    return None
