"""This application LOSES orders, because it commits before it writes.

The commit tells Kafka that the orders are done. After a crash or a failed write, the next run
starts behind them, and they never get an invoice. The cure is to commit last. Any error ends
the program, for a supervisor to restart.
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

        await consumer.commit()  # This is the mistake: nothing is written yet.
        deliveries = [
            await producer.send("invoices", b"invoice for " + order.value) for order in orders
        ]
        await asyncio.gather(*deliveries)  # This raises if any invoice was not written.


asyncio.run(main())
