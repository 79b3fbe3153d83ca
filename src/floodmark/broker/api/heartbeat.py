"""Heartbeat. v3 adds static members."""

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import classic_group
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import HEARTBEAT, HeartbeatRequest, HeartbeatResponse


@handles(HEARTBEAT, {ResourceType.GROUP: Operation.READ})
def heartbeat(
    broker: Broker, context: RequestContext, request: HeartbeatRequest
) -> HeartbeatResponse:
    try:
        group = classic_group(broker, context, request.group_id)
        must_join = group.must_join(
            request.member_id, request.group_instance_id, request.generation_id
        )
    except ApiError as error:
        # Session timers start only when the loading ends, so the member need do nothing.
        is_loading = error.code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
        return HeartbeatResponse(0, ErrorCode.NONE if is_loading else error.code)
    if context.channel.recorder.member_of != request.group_id:
        context.channel.recorder.record_member(context.client_id, request.group_id)
    return HeartbeatResponse(0, ErrorCode.REBALANCE_IN_PROGRESS if must_join else ErrorCode.NONE)
