"""JoinGroup. v4 gives a new member its id first; v5 adds static members."""

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.classic_group import JoinDone
from floodmark.coordinator.group.members import Joined, Member
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import JOIN_GROUP, JoinGroupRequest, JoinGroupResponse


@handles(JOIN_GROUP, {Kind.GROUP: Operation.READ})
def join_group(call: RequestContext, request: JoinGroupRequest) -> None:
    def reply(joined: Joined) -> None:
        members = [JoinGroupResponse.JoinGroupResponseMember(*each) for each in joined.members]
        call.reply(
            JoinGroupResponse(
                error_code=joined.error,
                generation_id=joined.generation,
                protocol_type=joined.protocol_type,
                protocol_name=joined.protocol,
                leader=joined.leader,
                skip_assignment=joined.skip_assignment,
                member_id=joined.member_id,
                members=members,
            )
        )

    try:
        _join(call, request, reply)
    except ApiError as error:
        reply(Joined(error.code, request.member_id))


def _join(call: RequestContext, request: JoinGroupRequest, reply: JoinDone) -> None:
    config, session_ms = call.broker.config, request.session_timeout_ms
    if not request.group_id:
        raise ApiError(ErrorCode.INVALID_GROUP_ID)
    if not config.group_min_session_ms <= session_ms <= config.group_max_session_ms:
        raise ApiError(ErrorCode.INVALID_SESSION_TIMEOUT)
    shard = call.shard(request.group_id)
    shard.check_room(request.group_id)
    is_new = request.group_id not in shard.entries
    if request.member_id and is_new:
        raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
    applicant = Member(
        request.member_id,
        request.group_instance_id,
        call.client_id,
        call.client_host,
        request.rebalance_timeout_ms if request.rebalance_timeout_ms >= 0 else session_ms,
        session_ms,
        {protocol.name: protocol.metadata for protocol in request.protocols},
    )
    call.reply_later()
    try:
        shard.classic_side(request.group_id, joining=not request.member_id).join(
            applicant, request.protocol_type, call.version, reply
        )
    finally:
        if is_new:  # A refusal leaves no group behind.
            shard.forget_if_unused(request.group_id)
