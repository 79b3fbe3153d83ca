"""Exactly once: each order gets one invoice, for readers that use read_committed.

The invoices and the offsets of their orders are committed in one transaction, so both take
effect or neither does. aiokafka cannot send the group's metadata with the offsets, so only the
transactional id fences an old copy. All copies must share that id, and only the newest can
write. Any error ends the program, for a supervisor to restart.
"""

import asyncio
import os

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition


async def main():
    servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
    # A transactional id implies acks=all and idempotence.
    producer = AIOKafkaProducer(bootstrap_servers=servers, transactional_id="billing")
    consumer = AIOKafkaConsumer(
        "orders",
        bootstrap_servers=servers,
        group_id="billing",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )
    # The producer starts first. That ends the last run's transaction before the offsets are read.
    await producer.start()
    await consumer.start()

    # After a rebalance, aiokafka reads the group's offsets without waiting for a transaction that
    # is about to move them. It may then deliver orders again, and these offsets filter them out.
    next_offsets = {}
    while True:
        batches = await consumer.getmany(timeout_ms=100)
        orders = [
            order
            for partition, batch in batches.items()
            for order in batch
            if order.offset >= next_offsets.get(partition, 0)
        ]
        if not orders:
            continue

        await producer.begin_transaction()
        deliveries = [
            await producer.send("invoices", b"invoice for " + order.value) for order in orders
        ]
        await asyncio.gather(*deliveries)  # This raises if any invoice was not written.
        for order in orders:
            next_offsets[TopicPartition(order.topic, order.partition)] = order.offset + 1
        await producer.send_offsets_to_transaction(next_offsets, "billing")
        await producer.commit_transaction()


asyncio.run(main())
