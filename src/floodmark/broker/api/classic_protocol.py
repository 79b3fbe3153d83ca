"""The requests of a classic group's member: JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

JoinGroup v4 gives a new member its id first. JoinGroup v5 and Heartbeat v3 add static members.
SyncGroup v5 has the member repeat the protocol. LeaveGroup v3 removes several members at once.
"""

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import group_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Complete, DelayedResponse, Reply
from floodmark.coordinator.group.classic_group import ClassicGroup, JoinDone
from floodmark.coordinator.group.classic_member import ClassicMember, JoinResult
from floodmark.coordinator.group.migration import ClassicMemberAdapter
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import JoinGroupResponse as Joined

Left = wire.LeaveGroupResponse.MemberResponse

_NAMES_PROTOCOL_SINCE = 5
_BATCHED_LEAVE_SINCE = 3


@handles(wire.JOIN_GROUP, {ResourceType.GROUP: Operation.READ})
def join_group(
    broker: Broker, context: RequestContext, request: wire.JoinGroupRequest
) -> Reply[Joined]:
    def start(complete: Complete[Joined]) -> None:
        try:
            _join(broker, context, request, lambda joined: complete(_join_response(joined)))
        except ApiError as error:
            complete(_join_response(JoinResult(error.code, request.member_id)))

    return DelayedResponse(start)


def _join_response(joined: JoinResult) -> Joined:
    return Joined(
        error_code=joined.error,
        generation_id=joined.generation,
        protocol_type=joined.protocol_type,
        protocol_name=joined.protocol,
        leader=joined.leader,
        skip_assignment=joined.skip_assignment,
        member_id=joined.member_id,
        members=[Joined.JoinGroupResponseMember(*each) for each in joined.members],
    )


def _join(
    broker: Broker, context: RequestContext, request: wire.JoinGroupRequest, done: JoinDone
) -> None:
    config, session_ms = broker.config, request.session_timeout_ms
    if not request.group_id:
        raise ApiError(ErrorCode.INVALID_GROUP_ID)
    if not config.group_min_session_ms <= session_ms <= config.group_max_session_ms:
        raise ApiError(ErrorCode.INVALID_SESSION_TIMEOUT)
    shard = group_shard(broker, context, request.group_id)
    shard.check_capacity(request.group_id)
    is_new = request.group_id not in shard.entries
    if request.member_id and is_new:
        raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
    member = ClassicMember(
        request.member_id,
        request.group_instance_id,
        context.client_id,
        context.client_host,
        request.rebalance_timeout_ms if request.rebalance_timeout_ms >= 0 else session_ms,
        session_ms,
        {protocol.name: protocol.metadata for protocol in request.protocols},
    )
    try:
        shard.classic_handler(request.group_id, joining=not request.member_id).join(
            member, request.protocol_type, context.version, done
        )
    finally:
        if is_new:  # A refused join must not leave an empty group behind.
            shard.forget_if_unused(request.group_id)


def _classic_group(
    broker: Broker, context: RequestContext, group_id: str
) -> ClassicGroup | ClassicMemberAdapter:
    """Return the object that answers the group's requests in the classic protocol."""
    if not group_id:
        raise ApiError(ErrorCode.INVALID_GROUP_ID)
    if group_id not in (shard := group_shard(broker, context, group_id)).entries:
        raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
    return shard.classic_handler(group_id)


@handles(wire.SYNC_GROUP, {ResourceType.GROUP: Operation.READ})
def sync_group(
    broker: Broker, context: RequestContext, request: wire.SyncGroupRequest
) -> Reply[wire.SyncGroupResponse]:
    protocol = request.protocol_type, request.protocol_name
    if context.version >= _NAMES_PROTOCOL_SINCE and None in protocol:
        return wire.SyncGroupResponse(0, ErrorCode.INCONSISTENT_GROUP_PROTOCOL)

    def start(complete: Complete[wire.SyncGroupResponse]) -> None:
        try:
            _classic_group(broker, context, request.group_id).sync(
                *(request.member_id, request.group_instance_id, request.generation_id),
                protocol,
                {each.member_id: each.assignment for each in request.assignments},
                lambda synced: complete(wire.SyncGroupResponse(0, *synced)),
            )
        except ApiError as error:
            # A member would not retry after COORDINATOR_LOAD_IN_PROGRESS, so it is told to rejoin.
            is_loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
            code = ErrorCode.REBALANCE_IN_PROGRESS if is_loading else error.code
            complete(wire.SyncGroupResponse(0, code))

    return DelayedResponse(start)


@handles(wire.HEARTBEAT, {ResourceType.GROUP: Operation.READ})
def heartbeat(
    broker: Broker, context: RequestContext, request: wire.HeartbeatRequest
) -> wire.HeartbeatResponse:
    try:
        group = _classic_group(broker, context, request.group_id)
        must_join = group.must_join(
            request.member_id, request.group_instance_id, request.generation_id
        )
    except ApiError as error:
        # Session timers start only when the loading ends, so the member need do nothing.
        is_loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
        return wire.HeartbeatResponse(0, ErrorCode.NONE if is_loading else error.code)
    code = ErrorCode.REBALANCE_IN_PROGRESS if must_join else ErrorCode.NONE
    return wire.HeartbeatResponse(0, code)


@handles(wire.LEAVE_GROUP, {ResourceType.GROUP: Operation.READ})
def leave_group(
    broker: Broker, context: RequestContext, request: wire.LeaveGroupRequest
) -> wire.LeaveGroupResponse:
    is_batched = context.version >= _BATCHED_LEAVE_SINCE
    only_member = wire.LeaveGroupRequest.MemberIdentity(request.member_id)
    if denial := context.denial(ResourceType.GROUP, request.group_id):
        return wire.LeaveGroupResponse(0, denial.code)
    results = []
    for each in request.members if is_batched else [only_member]:
        results.append(result := Left(each.member_id, each.group_instance_id))
        try:
            group = _classic_group(broker, context, request.group_id)
            group.leave(each.member_id, each.group_instance_id)
        except ApiError as error:
            if error.code not in (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_INSTANCE_ID):
                return wire.LeaveGroupResponse(0, error.code)
            result.error_code = error.code
    return wire.LeaveGroupResponse(0, 0 if is_batched else results[0].error_code, results)
