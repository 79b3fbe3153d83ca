"""SetDrained and ListDrained: which brokers get no new replicas."""

from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.metadata import reassignments
from floodmark.protocol import extensions as own
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError


@handles(own.SET_DRAINED, {ResourceType.CLUSTER: Operation.ALTER})
async def set_drained(
    broker: Broker, context: RequestContext, request: own.SetDrainedRequest
) -> own.SetDrainedResponse:
    decide = partial(reassignments.set_drained, broker=request.broker_id, drained=request.drained)
    try:
        await broker.metadata.change(decide, broker.metadata.deadline())
    except ApiError as error:
        return own.SetDrainedResponse(error.code, error.message)
    return own.SetDrainedResponse()


@handles(own.LIST_DRAINED, OPEN)  # This API adds to DescribeCluster, which needs no right either.
async def list_drained(
    broker: Broker, context: RequestContext, request: own.ListDrainedRequest
) -> own.ListDrainedResponse:
    await broker.metadata.refresh()
    return own.ListDrainedResponse(sorted(broker.image.drained))
