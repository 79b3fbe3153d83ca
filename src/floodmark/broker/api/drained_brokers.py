"""SetDrained and ListDrained: which brokers get no new replicas."""

from functools import partial

from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.metadata import reassignments
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError
from floodmark.protocol.extensions import (
    LIST_DRAINED,
    SET_DRAINED,
    ListDrainedRequest,
    ListDrainedResponse,
    SetDrainedRequest,
    SetDrainedResponse,
)


@handles(SET_DRAINED, {Kind.CLUSTER: Operation.ALTER})
async def set_drained(call: RequestContext, request: SetDrainedRequest) -> SetDrainedResponse:
    decide = partial(reassignments.set_drained, broker=request.broker_id, drained=request.drained)
    try:
        await call.broker.change(decide, call.broker.deadline())
    except ApiError as error:
        return SetDrainedResponse(error.code, error.message)
    return SetDrainedResponse()


@handles(LIST_DRAINED, OPEN)  # It belongs with DescribeCluster, which is open too.
async def list_drained(call: RequestContext, request: ListDrainedRequest) -> ListDrainedResponse:
    await call.broker.refresh()
    return ListDrainedResponse(sorted(call.broker.image.drained))
