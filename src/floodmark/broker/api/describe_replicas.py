"""DescribeReplicas: where this broker's replicas end, and what keeps others out of sync."""

from floodmark.broker.request import RequestContext, handles
from floodmark.broker.services import Services
from floodmark.metadata.recovery import why_offline
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.extensions import (
    DESCRIBE_REPLICAS,
    DescribeReplicasRequest,
    DescribeReplicasResponse,
)
from floodmark.replication.partition import Partition
from floodmark.replication.status import why_out_of_sync


@handles(DESCRIBE_REPLICAS, {Kind.TOPIC: Operation.DESCRIBE})
async def describe_replicas(
    call: RequestContext, request: DescribeReplicasRequest
) -> DescribeReplicasResponse:
    broker = call.broker
    await broker.refresh()
    await broker.await_new_logs()
    return DescribeReplicasResponse(
        [
            _describe(broker, name, replica)
            for name in dict.fromkeys(request.topics)
            if call.may(Kind.TOPIC, name) and (topic := broker.image.topics_by_name.get(name))
            for replica in broker.replicas.by_topic.get(topic.id, {}).values()
        ]
    )


def _describe(broker: Services, topic: str, replica: Partition) -> DescribeReplicasResponse.Replica:
    image, state, now_ms = broker.image, replica.state, broker.clock.monotonic_ms()
    reasons = [
        DescribeReplicasResponse.Absence(other, reason)
        for other in state.replicas
        if (reason := why_out_of_sync(state, replica.leader, image.brokers[other], now_ms))
    ]
    if replica.failure:
        # Only this broker knows the details. The last reason given for a broker is the one shown.
        reasons.append(
            DescribeReplicasResponse.Absence(broker.config.broker_id, replica.failure.reason)
        )
    return DescribeReplicasResponse.Replica(
        topic,
        replica.key[1],
        end_offset=replica.log.end_offset if replica.log else -1,
        high_watermark=replica.high_watermark,
        why_offline=why_offline(image, state) if replica.is_offline else "",
        out_of_sync=reasons,
    )
