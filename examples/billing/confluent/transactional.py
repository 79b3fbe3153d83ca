"""Exactly once: each order gets one invoice, for readers that use read_committed.

The invoices and the offsets of their orders are committed in one transaction, so both take
effect or neither does. The offsets carry the group's metadata, so a copy that has lost its
partitions cannot commit. Any error ends the program, for a supervisor to restart.
"""

import os

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
# A transactional id implies acks=all and idempotence. It stays the same across restarts, so that
# a new run aborts what the last one left open. Copies that run side by side need one each.
producer = Producer({"bootstrap.servers": servers, "transactional.id": "billing-1"})
producer.init_transactions()
consumer = Consumer(
    {
        "bootstrap.servers": servers,
        "group.id": "billing",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
    }
)
consumer.subscribe(["orders"])

while True:
    orders = consumer.consume(100, timeout=0.1)
    if not orders:
        continue
    for order in orders:
        if order.error():
            raise KafkaException(order.error())

    producer.begin_transaction()
    for order in orders:
        producer.produce("invoices", b"invoice for " + order.value())
    next_offsets = {order.partition(): order.offset() + 1 for order in orders}
    producer.send_offsets_to_transaction(
        [TopicPartition("orders", partition, offset) for partition, offset in next_offsets.items()],
        consumer.consumer_group_metadata(),
    )
    producer.commit_transaction()  # This flushes, and raises if any invoice was not written.
