"""DescribeStorage: which machine this broker is on, and whether its disks have room."""

from floodmark.broker.request import OPEN, RequestContext, handles
from floodmark.metadata.machines import are_on_one_machine
from floodmark.protocol.extensions import (
    DESCRIBE_STORAGE,
    DescribeStorageRequest,
    DescribeStorageResponse,
)
from floodmark.storage.disk_monitor import describe_full_disks


@handles(DESCRIBE_STORAGE, OPEN)
def describe_storage(
    call: RequestContext, request: DescribeStorageRequest
) -> DescribeStorageResponse:
    brokers, me = call.broker.image.brokers, call.broker.config.broker_id
    machine = min(id for id in brokers if are_on_one_machine((id, me), brokers))
    return DescribeStorageResponse(machine, describe_full_disks(call.broker.context))
