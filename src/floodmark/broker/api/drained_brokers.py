"""Retiring a broker: SetDrained, ListDrained and UnregisterBroker.

A drained broker gets no new replicas. One that is down and holds none can be unregistered.
"""

from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.metadata import reassignments
from floodmark.protocol import extensions as own
from floodmark.protocol import generated as wire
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


@handles(wire.UNREGISTER_BROKER, {ResourceType.CLUSTER: Operation.ALTER})
async def unregister_broker(
    broker: Broker, context: RequestContext, request: wire.UnregisterBrokerRequest
) -> wire.UnregisterBrokerResponse:
    decide = partial(reassignments.forget_broker, broker=request.broker_id)
    try:
        await broker.metadata.change_one(decide, broker.metadata.deadline())
    except ApiError as error:
        return wire.UnregisterBrokerResponse(0, error.code, error.message)
    return wire.UnregisterBrokerResponse(error_message=None)
