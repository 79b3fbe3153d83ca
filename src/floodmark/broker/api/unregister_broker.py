"""UnregisterBroker, for a broker that is down and holds no replica."""

from functools import partial

from floodmark.broker.request import RequestContext, handles
from floodmark.metadata.reassignments import forget_broker
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError
from floodmark.protocol.generated import (
    UNREGISTER_BROKER,
    UnregisterBrokerRequest,
    UnregisterBrokerResponse,
)


@handles(UNREGISTER_BROKER, {Kind.CLUSTER: Operation.ALTER})
async def unregister_broker(
    call: RequestContext, request: UnregisterBrokerRequest
) -> UnregisterBrokerResponse:
    decide = partial(forget_broker, broker=request.broker_id)
    try:
        await call.broker.change_one(decide, call.broker.deadline())
    except ApiError as error:
        return UnregisterBrokerResponse(0, error.code, error.message)
    return UnregisterBrokerResponse(error_message=None)
