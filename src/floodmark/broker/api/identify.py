"""Identify: which process answers at this address."""

from floodmark.broker.call import Call, handles
from floodmark.protocol.extensions import IDENTIFY, IdentifyRequest, IdentifyResponse


@handles(IDENTIFY, before_serving=True)
def identify(call: Call, request: IdentifyRequest) -> IdentifyResponse:
    return IdentifyResponse(call.broker.config.broker_id, call.broker.membership.incarnation)
