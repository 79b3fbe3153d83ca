"""A cluster with a topic and a producer for each row of the results."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from confluent_kafka import KafkaError, Message, Producer

from floodmark.admin import topics
from floodmark.admin.client import Admin, Target, parse_servers
from floodmark.admin.describe import PartitionView, describe_topics
from floodmark.admin.librdkafka import new_client
from floodmark.admin.records import read_partitions
from floodmark.errors import FloodmarkError
from floodmark.local.supervisor import Supervisor
from floodmark.protocol.records import Record
from floodmark.tools.profiles import ACKS, PROFILES, Choice
from floodmark.tools.tradeoffs.results import Row

PATIENCE_S = 30


def first_brokers(choice: Choice) -> Iterable[int]:
    return range(1, choice.replication_factor + 1)


class Rig:
    def __init__(self, cluster: Supervisor) -> None:
        self.cluster = cluster
        self.rows = [Row(profile, acks) for profile in PROFILES for acks in ACKS]
        self.target = Target(parse_servers(cluster.plan.bootstrap_servers))

    def create_topics(
        self,
        trial: str,
        *,
        replicas: Callable[[Choice], Iterable[int]] = first_brokers,
        config: dict[str, str] | None = None,
    ) -> dict[str, Row]:
        named = {f"{trial}-{row.profile}-{row.acks}": row for row in self.rows}

        async def create(admin: Admin) -> None:
            for name, row in named.items():
                choice = PROFILES[row.profile]
                settings = choice.topic_settings | (config or {})
                placed = [list(replicas(choice))]
                await topics.create_topic(admin, name, assignments=placed, config=settings)

        self.target.run(create)
        return named

    def delete_topics(self, names: Iterable[str]) -> None:
        for name in names:
            self.target.run(partial(topics.delete_topic, name=name))

    def writers(self, named: dict[str, Row], **settings: object) -> dict[str, "Writer"]:
        return {name: Writer(self.target, name, row, settings) for name, row in named.items()}

    def wait_for(
        self, what: str, names: Iterable[str], holds: Callable[[PartitionView], object]
    ) -> None:
        deadline, wanted = time.monotonic() + PATIENCE_S, list(names)
        while True:
            views = self.target.run(lambda admin: describe_topics(admin, wanted))
            if all(holds(view.partitions[0]) for view in views):
                return
            if time.monotonic() > deadline:
                raise FloodmarkError(f"Waited {PATIENCE_S} s for {what}. Is this machine busy?")
            time.sleep(0.005)

    def await_calm(self, names: Iterable[str]) -> None:
        self.wait_for("the replicas to catch up", names, _is_calm)

    def read(self, name: str) -> list[Record]:
        async def read(admin: Admin) -> list[Record]:
            metadata = await admin.metadata([name])
            return (await read_partitions(admin, metadata, [0], read_committed=False))[0]

        return self.target.run(read)


def _is_calm(view: PartitionView) -> bool:
    ends = {each.end_offset for each in view.replica_states}
    return view.isr == view.replicas and ends == {view.high_watermark}


class Writer:
    def __init__(
        self, target: Target, topic: str, row: Row, settings: Mapping[str, object]
    ) -> None:
        self.topic = topic
        self.row = row
        self.confirmed: list[bytes | None] = []
        own = {"acks": row.acks, "enable.idempotence": row.acks == "all"}
        quick = {"linger.ms": 0, "socket.nagle.disable": True, "message.timeout.ms": 20_000}
        self.producer = new_client(Producer, target, defaults=quick, fixed={**own, **settings})

    def send(self, value: bytes) -> None:
        self.producer.produce(self.topic, value, partition=0, on_delivery=self._answered)

    def _answered(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self.confirmed.append(message.value())

    def write(self, values: Iterable[bytes]) -> None:
        goal = len(self.confirmed)
        for value in values:
            self.send(value)
            goal += 1
        self.producer.flush(PATIENCE_S)
        if len(self.confirmed) < goal:
            raise FloodmarkError(f"A write to {self.topic} failed. Is this machine busy?")
