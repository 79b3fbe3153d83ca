"""Identify: which process answers at this address."""

from floodmark.broker.call import OPEN, Call, handles
from floodmark.protocol.extensions import IDENTIFY, IdentifyRequest, IdentifyResponse


@handles(IDENTIFY, OPEN, before_serving=True)
def identify(call: Call, request: IdentifyRequest) -> IdentifyResponse:
    return IdentifyResponse(call.broker.config.broker_id, call.broker.membership.incarnation)
