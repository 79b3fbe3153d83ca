"""Each real client reads `count` records of a one-partition topic in a group, and commits them.

All clients read with `read_committed`, which is librdkafka's default.
"""

import asyncio
import subprocess

import aiokafka
import confluent_kafka
import kafka

from tests.support import apache_kafka
from tests.support.programs import require_program


def with_confluent_kafka(servers, topic, group, count):
    settings = {"group.id": group, "auto.offset.reset": "earliest", "log_level": 0}
    consumer = confluent_kafka.Consumer({"bootstrap.servers": servers, **settings})
    consumer.subscribe([topic])
    read = [message.value() for message in consumer.consume(count, 60)]
    consumer.close()
    return read


def with_kafka_python(servers, topic, group, count):
    consumer = kafka.KafkaConsumer(
        topic,
        bootstrap_servers=servers.split(","),
        group_id=group,
        auto_offset_reset="earliest",
        consumer_timeout_ms=60_000,
        max_poll_records=1,
        isolation_level="read_committed",
    )
    read = [next(consumer).value for _ in range(count)]
    consumer.commit()
    consumer.close()
    return read


def with_aiokafka(servers, topic, group, count):
    async def consume():
        async with aiokafka.AIOKafkaConsumer(
            topic,
            bootstrap_servers=servers,
            group_id=group,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
        ) as consumer:
            read = [(await consumer.getone()).value for _ in range(count)]
            await consumer.commit()
            return read

    return asyncio.run(asyncio.wait_for(consume(), 60))


def with_kcat(servers, topic, group, count):
    command = [require_program("kcat"), "-b", servers, "-X", "auto.offset.reset=earliest"]
    return subprocess.check_output(
        [*command, "-c", str(count), "-G", group, topic], timeout=60
    ).splitlines()


def with_java(servers, topic, group, count):
    where = ["--bootstrap-server", servers, "--topic", topic, "--group", group]
    where += ["--isolation-level", "read_committed"]
    printed = apache_kafka.tool(
        "consumer.ConsoleConsumer", *where, "--from-beginning", "--max-messages", count
    )
    return printed.encode().splitlines()


GROUP_CLIENTS = {
    "confluent-kafka": with_confluent_kafka,
    "kafka-python": with_kafka_python,
    "aiokafka": with_aiokafka,
    "kcat": with_kcat,
    "java": with_java,
}


def check_resuming(cluster, produce, consume):
    """Check that a second member resumes from the first's commit after a coordinator is killed."""
    values = [b"value %d" % number for number in range(40)]
    cluster.create_topic("t")
    produce(cluster.bootstrap_servers, "t", values)
    assert consume(cluster.bootstrap_servers, "t", "g", 25) == values[:25]
    described = cluster.group("g")
    assert [each.committed for each in described.offsets] == [25]
    cluster.kill(killed := described.coordinator)
    # A new kafka-python consumer gives up if its first Metadata still lists the killed broker.
    cluster.wait_until(
        "every other broker to know of the kill",
        lambda: [
            cluster.listed("t", via=id)[0].isr_nodes for id in cluster.brokers if id != killed
        ],
        lambda isrs: all(isr and killed not in isr for isr in isrs),
    )
    assert consume(cluster.bootstrap_servers, "t", "g", 15) == values[25:]
    assert cluster.group("g").lag == 0
