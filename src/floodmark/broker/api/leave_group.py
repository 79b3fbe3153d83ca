"""LeaveGroup. v3 removes several members, static ones too."""

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import classic_group
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import LEAVE_GROUP
from floodmark.protocol.generated import LeaveGroupRequest as Request
from floodmark.protocol.generated import LeaveGroupResponse as Response

_BATCHED_SINCE = 3


@handles(LEAVE_GROUP, {ResourceType.GROUP: Operation.READ})
def leave_group(broker: Broker, context: RequestContext, request: Request) -> Response:
    is_batched = context.version >= _BATCHED_SINCE
    leaving = request.members if is_batched else [Request.MemberIdentity(request.member_id)]
    if denial := context.denial(ResourceType.GROUP, request.group_id):
        return Response(0, denial.code)
    results = []
    for each in leaving:
        code = ErrorCode.NONE
        try:
            classic_group(broker, context, request.group_id).leave(
                each.member_id, each.group_instance_id
            )
        except ApiError as error:
            if error.code not in (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_INSTANCE_ID):
                return Response(0, error.code)
            code = error.code
        results.append(Response.MemberResponse(each.member_id, each.group_instance_id, code))
    return Response(0, 0 if is_batched else results[0].error_code, results)
