"""A scenario's steps share this state: a cluster, a topic with one partition, and the writes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any

from floodmark.admin.client import Admin, RefusedError, error_name
from floodmark.errors import FloodmarkError
from floodmark.metadata.model import NO_LEADER
from floodmark.protocol.batch import read_header
from floodmark.protocol.generated import PRODUCE
from floodmark.protocol.ids import TopicIdPartition
from floodmark.protocol.resources import ACKS_ALL
from floodmark.sim.checks.answers import Floor
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.client import produce_request
from floodmark.sim.cluster import SimCluster
from floodmark.sim.scenario.script import StepError, broker_ids
from floodmark.sim.world.disk import FileSystem
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.store import StoreContents

TOPIC = "t"
WAITING = "waiting"
UNKNOWN = "unknown"
_WRITE_TIMEOUT_MS = 3_600_000


class ScenarioContext:
    def __init__(self, cluster: SimCluster, overrides: dict[str, str]) -> None:
        self.cluster = cluster
        self.overrides = overrides
        self.settings: dict[str, str] = {}
        self.own_settings: dict[int, dict[str, str]] = {}
        self.results: dict[str, str] = {}  # A write's result is kept under its first value.
        self.copied_dirs: dict[int, FileSystem] = {}
        self.copied_store: StoreContents | None = None
        self.backup_file: bytes | None = None
        self.answered_at: dict[str, int] = {}
        self.last = ""  # This is the key of the latest write or command in `results`.
        # A retry is checked against what had been acknowledged before its first try.
        self._floors: dict[tuple[TopicIdPartition, bytes], Floor] = {}

    def machines(self, text: str) -> list[Machine]:
        ids = broker_ids(text)
        if unknown := [id for id in ids if id not in self.cluster.machines]:
            raise StepError(f"broker {unknown[0]} has never been started")
        return [self.cluster.machines[id] for id in ids]

    @property
    def key(self) -> TopicIdPartition:
        topic = self.cluster.checker.image.topics_by_name.get(TOPIC)
        if topic is None:
            raise StepError("there is no topic; `create` one first")
        return topic.id, 0

    @property
    def model(self) -> PartitionModel:
        return self.cluster.checker.partitions[self.key]

    def target_broker(self, via: str | None) -> int:
        """Return the broker that `via` names, or else the leader, or else any running broker."""
        if via:
            return self.machines(via)[0].id
        cluster = self.cluster
        has_topic = TOPIC in cluster.checker.image.topics_by_name
        if has_topic and self.model.stored.leader != NO_LEADER:
            return self.model.stored.leader
        if not cluster.machines:
            raise StepError("no broker has been started")
        running = (id for id, each in cluster.machines.items() if each.run)
        return next(running, min(cluster.machines))

    def command(self, via: str | None, work: Callable[[Admin], Awaitable[Any]]) -> None:
        broker, self.last = self.target_broker(via), ""

        async def run() -> str:
            try:
                with self.cluster.admin([broker]) as admin:
                    await work(admin)
            except RefusedError as error:
                self.cluster.trace.note("operator", str(error))
                return error_name(error.code)
            except FloodmarkError:
                return UNKNOWN
            return "ok"

        self.results[""] = self.cluster.complete(run()) or UNKNOWN

    def write(self, name: str, batch: bytes, acks: int, via: str | None) -> None:
        self.last, self.results[name] = name, WAITING
        writing = self.cluster.spawn(self._write(self.key, self.target_broker(via), batch, acks))

        def answered(task: asyncio.Task[str]) -> None:
            if not task.cancelled() and not task.exception():
                self.results[name] = task.result()
                self.answered_at[name] = self.cluster.scheduler.now
                self.cluster.trace.note("producer", f"{name}: {task.result()}")

        writing.add_done_callback(answered)

    async def _write(self, key: TopicIdPartition, broker: int, batch: bytes, acks: int) -> str:
        answers = self.cluster.answers
        floor = self._floors.setdefault((key, batch), answers.floor(key))
        request = produce_request(key, batch, acks=acks, timeout_ms=_WRITE_TIMEOUT_MS)
        try:
            with closing(self.cluster.client(_WRITE_TIMEOUT_MS)) as client:
                if acks == 0:
                    connection = await client.connect(broker)
                    connection.send_unanswered(PRODUCE, PRODUCE.max_version, request)
                    return UNKNOWN
                reply = await client.ask(PRODUCE, request, broker)
        except OSError:
            return UNKNOWN
        result = reply.responses[0].partition_responses[0]
        if result.error_code:
            return error_name(result.error_code)
        if acks == ACKS_ALL:
            answers.acknowledged(key, read_header(batch), result.base_offset, floor)
        return str(result.base_offset)
