"""DescribeReplicas: where this broker's replicas end, and what keeps others out of sync."""

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import await_new_logs
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.extensions import DESCRIBE_REPLICAS
from floodmark.protocol.extensions import DescribeReplicasRequest as Request
from floodmark.protocol.extensions import DescribeReplicasResponse as Response
from floodmark.replication.partition import Partition
from floodmark.replication.status import why_offline, why_out_of_sync


@handles(DESCRIBE_REPLICAS, {ResourceType.TOPIC: Operation.DESCRIBE})
async def describe_replicas(broker: Broker, context: RequestContext, request: Request) -> Response:
    await broker.metadata.refresh()
    await await_new_logs(broker)
    described: list[Response.Replica] = []
    for name in dict.fromkeys(request.topics):
        await broker.host.pacer.pace(1)
        topic = broker.image.topics_by_name.get(name)
        if topic is None or not context.may(ResourceType.TOPIC, name):
            continue
        held = broker.replicas.by_topic.get(topic.id, {}).values()
        async for replicas in broker.host.pacer.slices(held, cost_each=3):
            still_held = (each for each in replicas if broker.replicas.get(each.key) is each)
            described += (_describe(broker, name, each) for each in still_held)
    return Response(described)


def _describe(broker: Broker, topic: str, replica: Partition) -> Response.Replica:
    image, state, now_ms = broker.image, replica.state, broker.clock.monotonic_ms()
    reasons = [
        Response.OutOfSyncReplica(other, reason)
        for other in state.replicas
        if (reason := why_out_of_sync(state, replica.leader, image.brokers[other], now_ms))
    ]
    held = replica.replica_log
    if held.failure:
        # Only this broker knows the details. The last reason given for a broker is the one shown.
        reasons.append(Response.OutOfSyncReplica(broker.config.broker_id, held.failure.reason))
    return Response.Replica(
        topic,
        replica.key[1],
        end_offset=held.log.end_offset if held.log else -1,
        high_watermark=held.high_watermark,
        why_offline=why_offline(image, state),
        out_of_sync=reasons,
    )
