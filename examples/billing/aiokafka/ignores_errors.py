"""This application LOSES orders, because it ignores delivery errors.

It commits last, so a crash loses nothing. But a flush only waits until each write has succeeded
or failed. If the broker refuses an invoice, its order is committed all the same. The cure is to
check every delivery result before the commit.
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

        for order in orders:
            # This is the mistake: send() returns a future of the result, and nothing awaits it.
            await producer.send("invoices", b"invoice for " + order.value)
        await producer.flush()
        await consumer.commit()


asyncio.run(main())
