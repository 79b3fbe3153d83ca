"""Produce. `ProduceWork` validates and appends the batches, and `DelayedProduce` responds.

v7 allows zstd, v10 names the new leader, v12 adds the partition to the transaction (KIP-890), and
v13 has topic ids. Versions below 3 are refused, but advertised as Kafka advertises them: older
librdkafka would otherwise send every batch uncompressed.
"""

from collections.abc import Awaitable

from floodmark.broker.broker import Broker
from floodmark.broker.produce_work import ProduceWork
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Reply
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.generated import PRODUCE, ProduceRequest, ProduceResponse


@handles(
    PRODUCE, {ResourceType.TOPIC: Operation.WRITE, ResourceType.TRANSACTIONAL_ID: Operation.WRITE}
)
def produce(
    broker: Broker, context: RequestContext, request: ProduceRequest
) -> Reply[ProduceResponse] | Awaitable[Reply[ProduceResponse]]:
    work = ProduceWork(broker, context, request)
    # The connection keeps the request's bytes valid while `finish` runs.
    return work.delayed.reply() if work.try_at_once() else work.finish()
