"""FindCoordinator. There are no coordinators yet, but clients ask even for assigned partitions."""

from floodmark.broker.call import Call, handles
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import (
    FIND_COORDINATOR,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)

_GROUP = 0
_TRANSACTION = 1


@handles(FIND_COORDINATOR)
def find_coordinator(call: Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse:
    if request.key_type == _GROUP:
        error = ErrorCode.COORDINATOR_NOT_AVAILABLE
        message = "Floodmark has no consumer groups yet. Assign partitions instead."
    elif request.key_type == _TRANSACTION:
        # The one code on which every client gives up instead of asking for ever.
        error = ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        message = "Floodmark has no transactions yet. Leave transactional.id unset."
    else:
        error = ErrorCode.INVALID_REQUEST
        message = f"Floodmark has no coordinators of type {request.key_type}."
    return FindCoordinatorResponse(
        error_code=error,
        error_message=message,
        node_id=-1,
        port=-1,
        coordinators=[
            FindCoordinatorResponse.Coordinator(key, -1, "", -1, error, message)
            for key in request.coordinator_keys
        ],
    )
