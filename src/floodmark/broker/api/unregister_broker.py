"""UnregisterBroker, for a broker that is down and holds no replica."""

from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles
from floodmark.metadata.reassignments import forget_broker
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError
from floodmark.protocol.generated import UNREGISTER_BROKER
from floodmark.protocol.generated import UnregisterBrokerRequest as Request
from floodmark.protocol.generated import UnregisterBrokerResponse as Response


@handles(UNREGISTER_BROKER, {ResourceType.CLUSTER: Operation.ALTER})
async def unregister_broker(broker: Broker, context: RequestContext, request: Request) -> Response:
    decide = partial(forget_broker, broker=request.broker_id)
    try:
        await broker.metadata.change_one(decide, broker.metadata.deadline())
    except ApiError as error:
        return Response(0, error.code, error.message)
    return Response(error_message=None)
