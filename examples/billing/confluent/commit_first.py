"""This application LOSES orders, because it commits before it writes.

The commit tells Kafka that the orders are done. After a crash or a failed write, the next run
starts behind them, and they never get an invoice. The cure is to commit last. Any error ends
the program, for a supervisor to restart.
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


def check_delivery(error, _invoice):
    if error:
        raise KafkaException(error)


while True:
    orders = consumer.consume(100, timeout=0.1)
    if not orders:
        continue
    for order in orders:
        if order.error():
            raise KafkaException(order.error())

    consumer.commit(asynchronous=False)  # This is the mistake: nothing is written yet.
    for order in orders:
        producer.produce("invoices", b"invoice for " + order.value(), on_delivery=check_delivery)
    producer.flush()  # This raises whatever check_delivery raises.
