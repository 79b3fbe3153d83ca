"""LeaveGroup. v3 removes several members, static ones too."""

from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import LEAVE_GROUP, LeaveGroupRequest, LeaveGroupResponse

_BATCHED_SINCE = 3


@handles(LEAVE_GROUP, {Kind.GROUP: Operation.READ})
def leave_group(call: RequestContext, request: LeaveGroupRequest) -> LeaveGroupResponse:
    is_batched = call.version >= _BATCHED_SINCE
    leaving = (
        request.members if is_batched else [LeaveGroupRequest.MemberIdentity(request.member_id)]
    )
    if denial := call.denial(Kind.GROUP, request.group_id):
        return LeaveGroupResponse(0, denial.code)
    results = []
    for each in leaving:
        code = ErrorCode.NONE
        try:
            call.group(request.group_id).leave(each.member_id, each.group_instance_id)
        except ApiError as error:
            if error.code not in (ErrorCode.UNKNOWN_MEMBER_ID, ErrorCode.FENCED_INSTANCE_ID):
                return LeaveGroupResponse(0, error.code)
            code = error.code
        results.append(
            LeaveGroupResponse.MemberResponse(each.member_id, each.group_instance_id, code)
        )
    return LeaveGroupResponse(0, 0 if is_batched else results[0].error_code, results)
