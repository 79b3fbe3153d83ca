"""At least once: no order is lost, but one may be invoiced twice.

The offsets are committed only when every invoice is known to be written. A crash between the
write and the commit makes the next run read those orders again. Any error ends the program, for
a supervisor to restart.
"""

import asyncio
import os

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def main():
    servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
    producer = AIOKafkaProducer(bootstrap_servers=servers, acks="all", enable_idempotence=True)
    consumer = AIOKafkaConsumer(
        "orders",
        bootstrap_servers=servers,
        group_id="billing",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    )
    await producer.start()
    await consumer.start()

    while True:
        batches = await consumer.getmany(timeout_ms=100)
        orders = [order for batch in batches.values() for order in batch]
        if not orders:
            continue

        deliveries = [
            await producer.send("invoices", b"invoice for " + order.value) for order in orders
        ]
        await asyncio.gather(*deliveries)  # This raises if any invoice was not written.
        await consumer.commit()


asyncio.run(main())
