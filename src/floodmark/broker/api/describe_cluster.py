"""DescribeCluster. v2 can include fenced brokers."""

from floodmark.broker.api.metadata import cluster_operations
from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import (
    DESCRIBE_CLUSTER,
    DescribeClusterRequest,
    DescribeClusterResponse,
)

_BROKERS = 1
_CONTROLLERS = 2


@handles(DESCRIBE_CLUSTER, OPEN)
async def describe_cluster(
    call: RequestContext, request: DescribeClusterRequest
) -> DescribeClusterResponse:
    if request.endpoint_type != _BROKERS:
        return DescribeClusterResponse(
            error_code=ErrorCode.MISMATCHED_ENDPOINT_TYPE
            if request.endpoint_type == _CONTROLLERS
            else ErrorCode.UNSUPPORTED_ENDPOINT_TYPE,
            error_message="Floodmark has only brokers. Connect with a bootstrap server.",
        )
    await call.broker.refresh()
    image = call.broker.image
    response = DescribeClusterResponse(
        cluster_id=image.cluster_id,
        controller_id=image.controller,
        brokers=[
            DescribeClusterResponse.DescribeClusterBroker(*node, not image.is_running(node.id))
            for node in call.nodes(fenced_too=request.include_fenced_brokers).values()
        ],
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = cluster_operations(call)
    return response
