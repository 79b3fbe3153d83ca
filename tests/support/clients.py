"""Each real client writes some values to partition 0, and reads that partition from its start."""

import asyncio
import subprocess

import aiokafka
import confluent_kafka
import kafka

from tests.support import apache_kafka
from tests.support.programs import require_program


def with_confluent_kafka(servers, topic, values, codec="none", acks="all"):
    failures = []
    producer = confluent_kafka.Producer(
        {
            "bootstrap.servers": servers,
            "compression.type": codec,
            "acks": acks,
            "enable.idempotence": acks == "all",
            "linger.ms": 100,
        }
    )
    for value in values:
        producer.produce(topic, value, partition=0, on_delivery=lambda e, _: failures.append(e))
    assert producer.flush(60) == 0
    assert not any(failures)
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": servers, "group.id": "unused", "enable.auto.commit": False}
    )
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)])
    read = [message.value() for message in consumer.consume(len(values), 60)]
    consumer.close()
    return read


def with_kafka_python(servers, topic, values, codec=None):
    producer = kafka.KafkaProducer(bootstrap_servers=servers.split(","), compression_type=codec)
    for sent in [producer.send(topic, value, partition=0) for value in values]:
        sent.get(60)
    producer.close()
    consumer = kafka.KafkaConsumer(
        bootstrap_servers=servers.split(","),
        auto_offset_reset="earliest",
        consumer_timeout_ms=60_000,
    )
    consumer.assign([kafka.TopicPartition(topic, 0)])
    read = [next(consumer).value for _ in values]
    consumer.close()
    return read


def with_aiokafka(servers, topic, values, codec=None):
    async def round_trip():
        async with aiokafka.AIOKafkaProducer(
            bootstrap_servers=servers, enable_idempotence=True, compression_type=codec
        ) as producer:
            await asyncio.gather(*[await producer.send(topic, v, partition=0) for v in values])
        async with aiokafka.AIOKafkaConsumer(
            bootstrap_servers=servers, auto_offset_reset="earliest"
        ) as consumer:
            consumer.assign([aiokafka.TopicPartition(topic, 0)])
            return [(await consumer.getone()).value for _ in values]

    return asyncio.run(asyncio.wait_for(round_trip(), 60))


def with_kcat(servers, topic, values, codec="none"):
    kcat = [require_program("kcat"), "-b", servers, "-t", topic, "-p", "0"]
    subprocess.run([*kcat, "-P", "-z", codec], input=b"\n".join(values), check=True, timeout=60)
    reading = [*kcat, "-C", "-o", "beginning", "-c", str(len(values))]
    return subprocess.check_output(reading, timeout=60).splitlines()


def with_java(servers, topic, values, codec="none"):
    where = ["--bootstrap-server", servers, "--topic", topic]
    lines = b"\n".join(values).decode()
    apache_kafka.tool("ConsoleProducer", *where, "--compression-codec", codec, stdin=lines)
    what = ["--partition", 0, "--offset", "earliest", "--max-messages", len(values)]
    return apache_kafka.tool("consumer.ConsoleConsumer", *where, *what).encode().splitlines()


CLIENTS = {
    "confluent-kafka": with_confluent_kafka,
    "kafka-python": with_kafka_python,
    "aiokafka": with_aiokafka,
    "kcat": with_kcat,
    "java": with_java,
}
