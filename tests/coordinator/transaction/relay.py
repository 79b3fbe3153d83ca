"""`tests.support.exactly_once` runs this confluent-kafka application. Any error ends it."""

import sys
import time

from confluent_kafka import Consumer, Producer

from floodmark.admin.librdkafka import TRANSACTIONAL_DEFAULTS

servers, protocol = sys.argv[1:]
shared = {"bootstrap.servers": servers, "log_level": 0, "reconnect.backoff.max.ms": 300}
timers = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300} if protocol == "classic" else {}
producer = Producer(shared | TRANSACTIONAL_DEFAULTS | {"transactional.id": "relay"})
producer.init_transactions()
consumer = Consumer(
    shared
    | timers
    | {"group.id": "relay", "group.protocol": protocol}
    | {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
)
consumer.subscribe(["in"])
while True:
    if messages := [each for each in consumer.consume(20, 0.1) if not each.error()]:
        producer.begin_transaction()
        for each in messages:
            producer.produce("out", each.value(), each.key())
        producer.flush()
        time.sleep(0.05)  # This stands for the application's work.
        positions = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()
