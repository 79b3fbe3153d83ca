"""SyncGroup. v5 has the member repeat the protocol."""

from floodmark.broker.call import Call, handles
from floodmark.groups.members import Synced
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import SYNC_GROUP, SyncGroupRequest, SyncGroupResponse

_NAMES_PROTOCOL_SINCE = 5


@handles(SYNC_GROUP)
def sync_group(call: Call, request: SyncGroupRequest) -> SyncGroupResponse | None:
    def reply(synced: Synced) -> None:
        call.reply(SyncGroupResponse(0, *synced))

    if call.version >= _NAMES_PROTOCOL_SINCE and None in (
        request.protocol_type,
        request.protocol_name,
    ):
        return SyncGroupResponse(0, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    try:
        group = call.group(request.group_id)
        member = group.current(request.member_id, request.group_instance_id, request.generation_id)
    except ApiError as error:
        # A member that is told to wait for the loading would not ask again.
        is_loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
        return SyncGroupResponse(0, ErrorCode.REBALANCE_IN_PROGRESS if is_loading else error.code)
    if request.protocol_type not in (None, group.protocol_type) or (
        request.protocol_name not in (None, group.protocol)
    ):
        return SyncGroupResponse(0, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
    call.reply_later()
    group.sync(member, {each.member_id: each.assignment for each in request.assignments}, reply)
    return None
