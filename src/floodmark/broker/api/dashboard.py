"""PartitionStatus and ListChanges, for the dashboard. Neither waits for the metadata store."""

from floodmark.broker.broker import Broker
from floodmark.broker.partition_status import partition_status
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol import extensions as own
from floodmark.protocol.acls import Operation, ResourceType


@handles(own.PARTITION_STATUS, {ResourceType.TOPIC: Operation.DESCRIBE})
def describe_partition_status(
    broker: Broker, context: RequestContext, request: own.PartitionStatusRequest
) -> own.PartitionStatus:
    topic = request.topic if context.may(ResourceType.TOPIC, request.topic) else ""
    return partition_status(broker, topic, request.partition)


@handles(own.LIST_CHANGES, {ResourceType.TOPIC: Operation.DESCRIBE})
def list_changes(
    broker: Broker, context: RequestContext, request: own.ListChangesRequest
) -> own.ListChangesResponse:
    changes = [
        own.ListChangesResponse.Change(
            *(each.time_ms, each.topic, each.partition, each.new.leader_epoch),
            *(each.old.leader, each.new.leader, list(each.old.isr), list(each.new.isr)),
            each.new.cause,
        )
        for each in reversed(broker.image.recent_changes)
        if request.topic in (None, each.topic)
        and request.partition in (-1, each.partition)
        and context.may(ResourceType.TOPIC, each.topic)
    ]
    return own.ListChangesResponse(changes[: max(request.limit, 0)])
