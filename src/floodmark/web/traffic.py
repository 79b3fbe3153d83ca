"""A producer and a consumer that give the dashboard something to show."""

import threading
import time
from contextlib import closing

from floodmark.admin.client import Target
from floodmark.admin.librdkafka import CONSUMER_DEFAULTS, new_client
from floodmark.tools.profiles import Acks

GROUP = "floodmark-dashboard"
RECORDS_PER_S = 4
LONGEST_S = 3600
_IMPATIENT = {
    "socket.timeout.ms": 3000,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 900_000,
}


class Traffic:
    def __init__(self, target: Target, topic: str, partition: int, acks: Acks) -> None:
        self._target = target
        self._asked = {"topic": topic, "partition": partition, "acks": acks}
        self._acknowledged = self._failed = self._waiting = 0
        self._last_error = ""
        self._read_to: int | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=self._run, args=(topic, partition, acks), daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def status(self) -> dict[str, object] | None:
        if self._stopped.is_set() or not self._thread.is_alive():
            return None
        return self._asked | {
            "acknowledged": self._acknowledged,
            "failed": self._failed,
            "waiting": self._waiting,
            "last_error": self._last_error,
            "read_to": self._read_to,
        }

    def _run(self, topic: str, partition: int, acks: Acks) -> None:
        from confluent_kafka import (
            OFFSET_END,
            Consumer,
            KafkaError,
            KafkaException,
            Producer,
            TopicPartition,
        )

        def answered(error: KafkaError | None, _: object) -> None:
            self._acknowledged += error is None
            self._failed += error is not None
            self._last_error = error.name() if error else ""

        # Without retries, each refusal and each unknown outcome shows as it happens.
        own = {
            "acks": acks,
            "retries": 0,
            "request.timeout.ms": 15_000,
            "message.timeout.ms": 15_000,
        }
        producer = new_client(
            Producer, self._target, defaults=_IMPATIENT | {"socket.timeout.ms": 16_000}, fixed=own
        )
        reading = {"group.id": GROUP, "auto.commit.interval.ms": 1000, "fetch.wait.max.ms": 200}
        defaults = CONSUMER_DEFAULTS | _IMPATIENT
        with closing(
            new_client(Consumer, self._target, defaults=defaults, fixed=reading)
        ) as consumer:
            consumer.assign([TopicPartition(topic, partition, OFFSET_END)])
            for number in range(LONGEST_S * RECORDS_PER_S):
                text = f"record {number}, sent at {time.strftime('%H:%M:%S')}"
                try:
                    producer.produce(topic, text, str(number), partition, on_delivery=answered)
                except KafkaException as error:
                    answered(error.args[0], None)
                if self._stopped.wait(1 / RECORDS_PER_S):
                    break
                producer.poll(0)
                self._waiting = len(producer)
                for message in consumer.consume(1000, 0):
                    self._read_to = self._read_to if message.error() else message.offset()
            producer.purge()
