"""SyncGroup. v5 has the member repeat the protocol."""

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.members import Synced
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import SYNC_GROUP, SyncGroupRequest, SyncGroupResponse

_NAMES_PROTOCOL_SINCE = 5


@handles(SYNC_GROUP, {Kind.GROUP: Operation.READ})
def sync_group(call: RequestContext, request: SyncGroupRequest) -> SyncGroupResponse | None:
    def reply(synced: Synced) -> None:
        call.reply(SyncGroupResponse(0, *synced))

    if call.version >= _NAMES_PROTOCOL_SINCE and None in (
        request.protocol_type,
        request.protocol_name,
    ):
        return SyncGroupResponse(0, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    call.reply_later()
    try:
        call.group(request.group_id).sync(
            *(request.member_id, request.group_instance_id, request.generation_id),
            (request.protocol_type, request.protocol_name),
            {each.member_id: each.assignment for each in request.assignments},
            reply,
        )
    except ApiError as error:
        # A member that is told to wait for the loading would not ask again.
        is_loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
        return SyncGroupResponse(0, ErrorCode.REBALANCE_IN_PROGRESS if is_loading else error.code)
    return None
