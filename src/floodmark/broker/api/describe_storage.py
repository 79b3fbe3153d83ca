"""DescribeStorage: which machine this broker is on, and whether its disks have room."""

from floodmark.broker.broker import Broker
from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.protocol.extensions import DESCRIBE_STORAGE
from floodmark.protocol.extensions import DescribeStorageRequest as Request
from floodmark.protocol.extensions import DescribeStorageResponse as Response
from floodmark.replication.rules.flush import are_on_one_machine


@handles(DESCRIBE_STORAGE, OPEN)
def describe_storage(broker: Broker, context: RequestContext, request: Request) -> Response:
    brokers, me = broker.image.brokers, broker.config.broker_id
    machine = min(id for id in brokers if are_on_one_machine((id, me), brokers))
    return Response(machine, broker.log_dirs.describe_full())
