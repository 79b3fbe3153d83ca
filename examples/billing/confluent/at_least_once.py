"""At least once: no order is lost, but one may be invoiced twice.

The offsets are committed only when every invoice is known to be written. A crash between the
write and the commit makes the next run read those orders again. Any error ends the program, for
a supervisor to restart.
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

    for order in orders:
        producer.produce("invoices", b"invoice for " + order.value(), on_delivery=check_delivery)
    producer.flush()  # This raises whatever check_delivery raises.
    consumer.commit(asynchronous=False)
