"""Identify: which process answers at this address."""

from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.protocol.extensions import IDENTIFY, IdentifyRequest, IdentifyResponse


@handles(IDENTIFY, OPEN, before_serving=True)
def identify(call: RequestContext, request: IdentifyRequest) -> IdentifyResponse:
    return IdentifyResponse(call.broker.config.broker_id, call.broker.lifecycle.incarnation)
