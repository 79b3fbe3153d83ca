"""Identify: which process answers at this address."""

from floodmark.broker.broker import Broker
from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.protocol.extensions import IDENTIFY, IdentifyRequest, IdentifyResponse


@handles(IDENTIFY, OPEN, before_serving=True)
def identify(broker: Broker, context: RequestContext, request: IdentifyRequest) -> IdentifyResponse:
    return IdentifyResponse(broker.config.broker_id, broker.lifecycle.incarnation)
