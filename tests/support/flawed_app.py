"""An application for `chaos`. Each argument names a habit, good or bad, that it then has."""

import fcntl
import itertools
import json
import os
import sys
import time

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

habits = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
counter = itertools.count()
servers = os.environ[habits.get("variable", "KAFKA_BOOTSTRAP_SERVERS")]
if "own-group" in habits:
    os.setpgrp()  # A wrapper such as `timeout` does this.
if "pid-file" in habits:
    with open(habits["pid-file"], "a") as pids:
        print(os.getpid(), file=pids)
if "lock" in habits:
    fcntl.flock(os.open(habits["lock"], os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)

is_transactional = "transactions" in habits
producer = Producer(
    {"bootstrap.servers": servers, "acks": habits.get("acks", "all")}
    # A new id for each run leaves the last run's transaction open until its timeout.
    | ({"transactional.id": f"app-{os.getpid()}"} if is_transactional else {})
)
if is_transactional:
    producer.list_topics()  # Without a connection, the next call first sleeps.
    producer.init_transactions()
consumer = Consumer(
    {
        "bootstrap.servers": servers,
        "group.id": "billing",
        "group.protocol": habits.get("protocol", "classic"),
        "enable.auto.commit": "auto-commit" in habits,
        "auto.commit.interval.ms": habits.get("auto-commit") or 300,
    }
    | ({"group.instance.id": f"host-{os.getpid()}"} if "static" in habits else {})
)
if "assigns" in habits:
    consumer.assign([TopicPartition("orders", 0)])
else:
    consumer.subscribe(["orders"])


def check(error, _):
    if error:
        raise KafkaException(error)


def process(orders):
    time.sleep(float(habits.get("takes", 0)))
    if "ledger" in habits:
        with open(habits["ledger"], "ab") as ledger:
            ledger.write(b"".join(order.value() + b"\n" for order in orders))
        return
    for order in orders:
        value = str(next(counter)) if "counts" in habits else order.value()
        if "stamps" in habits:
            value = json.dumps({"order": value.decode(), "at": time.time()})
        producer.produce("invoices", value, order.key(), on_delivery=check)
    if "auto-commit" not in habits:
        producer.flush()


def process_in_transaction(orders):
    producer.begin_transaction()
    try:
        process(orders)
        ends = {each.partition(): each.offset() + 1 for each in orders}
        offsets = [TopicPartition("orders", *each) for each in ends.items()]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()
    except KafkaException:
        if "never-rewinds" not in habits:
            raise
        producer.abort_transaction()


while True:
    orders = [each for each in consumer.consume(100, timeout=0.05) if not each.error()]
    if not orders:
        continue
    if is_transactional:
        process_in_transaction(orders)
        continue
    try:
        process(orders)
    except KafkaException:
        if "hangs" not in habits:
            raise
        print("giving up", flush=True)
        time.sleep(600)
    if not {"auto-commit", "never-commits"} & habits.keys():
        consumer.commit(asynchronous=False)
