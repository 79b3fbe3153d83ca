"""DescribeCluster. v2 can include fenced brokers."""

from floodmark.broker.api.metadata import cluster_operations
from floodmark.broker.broker import Broker
from floodmark.broker.nodes import nodes_on
from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import DESCRIBE_CLUSTER
from floodmark.protocol.generated import DescribeClusterRequest as Request
from floodmark.protocol.generated import DescribeClusterResponse as Response

_BROKERS = 1
_CONTROLLERS = 2


@handles(DESCRIBE_CLUSTER, OPEN)
async def describe_cluster(broker: Broker, context: RequestContext, request: Request) -> Response:
    if request.endpoint_type != _BROKERS:
        return Response(
            error_code=ErrorCode.MISMATCHED_ENDPOINT_TYPE
            if request.endpoint_type == _CONTROLLERS
            else ErrorCode.UNSUPPORTED_ENDPOINT_TYPE,
            error_message="Floodmark has only brokers. Connect with a bootstrap server.",
        )
    await broker.metadata.refresh()
    image = broker.image
    nodes = nodes_on(image, context.listener, include_fenced=request.include_fenced_brokers)
    response = Response(
        cluster_id=image.cluster_id,
        controller_id=image.controller,
        brokers=[
            Response.DescribeClusterBroker(*node, not image.is_running(node.id))
            for node in nodes.values()
        ],
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = cluster_operations(context)
    return response
