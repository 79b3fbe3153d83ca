"""The dashboard runs this producer and this consumer so that it has something to show."""

import threading
import time
from contextlib import closing

from msgspec import Struct

from floodmark.admin.client import Target
from floodmark.admin.librdkafka import CONSUMER_DEFAULTS, new_client
from floodmark.tools.profiles import Acks

GROUP = "floodmark-dashboard"
RECORDS_PER_S = 4
LONGEST_S = 3600
_SHORT_TIMEOUTS: dict[str, object] = {
    "socket.timeout.ms": 3000,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 900_000,
}
# Without retries, each refusal and each unknown outcome shows as it happens.
_NO_RETRIES = {"retries": 0, "request.timeout.ms": 15_000, "message.timeout.ms": 15_000}
_IN_GROUP = {"group.id": GROUP, "auto.commit.interval.ms": 1000, "fetch.wait.max.ms": 200}


class TrafficStatus(Struct):
    topic: str
    partition: int
    acks: Acks
    acknowledged: int = 0
    failed: int = 0
    waiting: int = 0
    last_error: str = ""
    read_to: int | None = None


class Traffic:
    def __init__(self, target: Target, topic: str, partition: int, acks: Acks) -> None:
        self._status = TrafficStatus(topic, partition, acks)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[target], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def status(self) -> TrafficStatus | None:
        return self._status if self._thread.is_alive() and not self._stopped.is_set() else None

    def _run(self, target: Target) -> None:
        import confluent_kafka as kafka

        def answered(error: kafka.KafkaError | None, _: object) -> None:
            status.acknowledged += error is None
            status.failed += error is not None
            status.last_error = error.name() if error else ""

        status, topic, partition = self._status, self._status.topic, self._status.partition
        defaults = _SHORT_TIMEOUTS | {"socket.timeout.ms": 16_000}
        fixed = {"acks": status.acks, **_NO_RETRIES}
        producer = new_client(kafka.Producer, target, defaults=defaults, fixed=fixed)
        defaults = CONSUMER_DEFAULTS | _SHORT_TIMEOUTS
        consumer = new_client(kafka.Consumer, target, defaults=defaults, fixed=_IN_GROUP)
        with closing(consumer):
            consumer.assign([kafka.TopicPartition(topic, partition, kafka.OFFSET_END)])
            for number in range(LONGEST_S * RECORDS_PER_S):
                text = f"record {number}, sent at {time.strftime('%H:%M:%S')}"
                try:
                    producer.produce(topic, text, str(number), partition, on_delivery=answered)
                except kafka.KafkaException as error:
                    answered(error.args[0], None)
                if self._stopped.wait(1 / RECORDS_PER_S):
                    break
                producer.poll(0)
                status.waiting = len(producer)
                for message in consumer.consume(1000, 0):
                    status.read_to = status.read_to if message.error() else message.offset()
            producer.purge()
