"""This application LOSES orders, because it ignores delivery errors.

It commits last, so a crash loses nothing. But a flush only waits until each write has succeeded
or failed. If the broker refuses an invoice, its order is committed all the same. The cure is to
check every delivery result before the commit.
"""

import os

from confluent_kafka import Consumer, KafkaException, Producer

servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
producer = Producer({"bootstrap.servers": servers, "acks": "all", "enable.idempotence": True})
consumer = Consumer(
    {
        "bootstrap.servers": servers,
        "group.id": "billing",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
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

    for order in orders:
        producer.produce("invoices", b"invoice for " + order.value())
    producer.flush()  # This is the mistake: without on_delivery, a failed write goes unnoticed.
    consumer.commit(asynchronous=False)
