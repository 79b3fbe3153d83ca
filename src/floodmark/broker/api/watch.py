"""SketchPartition and ListChanges, for the dashboard. Neither waits for the metadata store."""

from floodmark.broker.partition_status import sketch
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol import extensions as own
from floodmark.protocol.acls import Kind, Operation


@handles(own.SKETCH_PARTITION, {Kind.TOPIC: Operation.DESCRIBE})
def sketch_partition(
    call: RequestContext, request: own.PartitionStatusRequest
) -> own.PartitionStatus:
    return sketch(
        call.broker, request.topic if call.may(Kind.TOPIC, request.topic) else "", request.partition
    )


@handles(own.LIST_CHANGES, {Kind.TOPIC: Operation.DESCRIBE})
def list_changes(call: RequestContext, request: own.ListChangesRequest) -> own.ListChangesResponse:
    changes = [
        own.ListChangesResponse.Change(
            *(each.time_ms, each.topic, each.partition, each.new.leader_epoch),
            *(each.old.leader, each.new.leader, list(each.old.isr), list(each.new.isr)),
            each.new.cause,
        )
        for each in reversed(call.broker.image.recent_changes)
        if request.topic in (None, each.topic)
        and request.partition in (-1, each.partition)
        and call.may(Kind.TOPIC, each.topic)
    ]
    return own.ListChangesResponse(changes[: max(request.limit, 0)])
