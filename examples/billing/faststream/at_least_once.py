"""At least once: no order is lost, but one may be invoiced twice.

With NACK_ON_ERROR, FastStream commits an order only when its invoice is written, and reads the
order again if that fails. The default policy, ACK_FIRST, commits regardless and can lose orders.
"""

import asyncio
import os

from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker

servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"].split(",")
# The producer is not idempotent, because aiokafka's idempotent one never recovers from a refused
# write, and FastStream would retry on it for ever.
broker = KafkaBroker(servers, acks="all")
app = FastStream(broker)


@broker.subscriber(
    "orders", group_id="billing", auto_offset_reset="earliest", ack_policy=AckPolicy.NACK_ON_ERROR
)
@broker.publisher("invoices")
async def invoice(order: str) -> str:
    return f"invoice for {order}"


if __name__ == "__main__":
    asyncio.run(app.run())
