"""SyncGroup. v5 has the member repeat the protocol."""

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import classic_group
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Complete, DelayedResponse, Reply
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import SYNC_GROUP, SyncGroupRequest, SyncGroupResponse

_NAMES_PROTOCOL_SINCE = 5


@handles(SYNC_GROUP, {ResourceType.GROUP: Operation.READ})
def sync_group(
    broker: Broker, context: RequestContext, request: SyncGroupRequest
) -> Reply[SyncGroupResponse]:
    protocol = request.protocol_type, request.protocol_name
    if context.version >= _NAMES_PROTOCOL_SINCE and None in protocol:
        return SyncGroupResponse(0, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)

    def start(complete: Complete[SyncGroupResponse]) -> None:
        try:
            classic_group(broker, context, request.group_id).sync(
                *(request.member_id, request.group_instance_id, request.generation_id),
                protocol,
                {each.member_id: each.assignment for each in request.assignments},
                lambda synced: complete(SyncGroupResponse(0, *synced)),
            )
        except ApiError as error:
            # A member would not retry after COORDINATOR_LOAD_IN_PROGRESS, so it is told to rejoin.
            is_loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
            code = ErrorCode.REBALANCE_IN_PROGRESS if is_loading else error.code
            complete(SyncGroupResponse(0, code))

    return DelayedResponse(start)
