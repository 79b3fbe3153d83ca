"""Plays a story's steps on the simulator, and keeps a picture of every change."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct, structs

from floodmark.admin.losses import view_of
from floodmark.broker.partition_status import sketch
from floodmark.protocol.extensions import PartitionStatus
from floodmark.protocol.records import read_records, split_batches
from floodmark.sim.cluster import Cluster
from floodmark.sim.scenario.facts import FACTS
from floodmark.sim.scenario.script import parse_line
from floodmark.sim.scenario.stage import TOPIC, WAITING, Stage
from floodmark.sim.scenario.steps import STEPS
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.scheduler import MS, SECOND
from floodmark.sim.world.store import STORE
from floodmark.web.frames import Frame, Heard, compose

GLANCE = 2 * MS
IDLE_GLANCE = 20 * MS  # Once nothing has changed for a while.
TICK_MS = 400  # The timers alone make a new picture this often.
PATIENCE = 60 * SECOND
LABELLED_RECORDS = 12
CONSUMER_PAUSE_MS = 150


class Producer(Struct):
    value: str
    acks: str
    result: str  # An offset, an error's name, "waiting" or "unknown".
    took_ms: int | None = None


class Consumer(Struct):
    name: str
    position: int = 0
    offset: int = -1  # The one that it watches, or else its newest...
    value: str = ""  # ...and what it read there.


class Shot(Struct):
    frame: Frame
    producer: Producer | None
    consumers: list[Consumer]


class StoryError(Exception):
    """The broker did not do what the story says that it does."""


class Film:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.shots: list[Shot] = []
        self.producer: Producer | None = None
        self.consumers: list[Consumer] = []
        self._stage = Stage(cluster, {"auto.leader.rebalance.enable": "false"})
        self._last_heard: dict[int, tuple[PartitionStatus, int]] = {}
        self._write = ""
        self._sent_ms = 0
        self._changed_ms = 0

    @property
    def now_ms(self) -> int:
        return self.cluster.scheduler.now // MS

    @property
    def frame(self) -> Frame:
        return self.shots[-1].frame

    def do(self, script: str) -> None:
        for line in filter(None, (parse_line(0, text) for text in script.split(";"))):
            if line.verb == "consume":
                self.consumers.append(consumer := Consumer(line.words[0]))
                self.cluster.spawn(self._consume(consumer, int(line.options.get("watch", -1))))
                continue
            STEPS[line.verb](self._stage, *line.words, **line.options)
            if line.verb == "produce":
                first, *rest = line.words[0].split(",")
                value = f"{first} … {rest[-1]}" if rest else first
                self.producer = Producer(value, line.options.get("acks", "all"), WAITING)
                self._write, self._sent_ms = self._stage.last, self.now_ms

    def roll(self, until: Callable[["Film"], object]) -> None:
        scheduler = self.cluster.scheduler
        deadline, self._changed_ms = scheduler.now + PATIENCE, self.now_ms
        self._look()
        while not until(self):
            if violation := self.cluster.violation:
                raise StoryError(f"{violation.guarantee}: {violation.detail}")
            if scheduler.now > deadline:
                raise StoryError(f"it never got further than {self.shots[-1]}")
            scheduler.run_for(GLANCE if self.now_ms - self._changed_ms < 100 else IDLE_GLANCE)
            self._look()

    def _look(self) -> None:
        producer = self.producer
        if producer and producer.result != (result := self._stage.results[self._write]):
            took_ms = self._stage.answered_at[self._write] // MS - self._sent_ms
            self.producer = structs.replace(producer, result=result, took_ms=took_ms)
        shot = Shot(self._frame(), self.producer, [structs.replace(c) for c in self.consumers])
        if not self.shots or _without_timers(shot) != _without_timers(self.shots[-1]):
            self._changed_ms = self.now_ms
        elif self.now_ms - self.frame.time_ms < TICK_MS:
            return
        self.shots.append(shot)

    def _frame(self) -> Frame:
        machines, now_ms = self.cluster.machines, self.now_ms
        for id, machine in machines.items():
            if (run := machine.run) and run.broker.services.serving.is_set():
                found = sketch(run.broker.services, TOPIC, 0)
                # While a log is being cut it cannot be looked at.
                if found.log and not run.process.loop.paused:
                    self._last_heard[id] = found, now_ms
        heard = {
            id: Heard(found, now_ms - at_ms, at_ms == now_ms or not self._is_silent(machines[id]))
            for id, (found, at_ms) in self._last_heard.items()
        }
        frame = compose(heard, {id: self._condition(each) for id, each in machines.items()})
        frame.time_ms = now_ms
        if frame.leader is None:  # Restarted replicas know less than was committed.
            frame.high_watermark = self.frame.high_watermark
        losses = self.cluster.checker.image.ledger.losses.values()
        cuts = {piece.broker: piece.span[1:] for loss in losses for piece in loss.pieces}
        for column in frame.columns:
            column.cut = cuts.get(column.broker)
            if 0 < (column.end or 0) <= LABELLED_RECORDS:
                column.values = FACTS["log"](self._stage, str(column.broker)).split(",")
        return frame

    def _is_silent(self, machine: Machine) -> bool:
        return machine.run is None or machine.run.process.loop.paused

    def _condition(self, machine: Machine) -> str:
        wires = self.cluster.wires
        peers = [each.name for each in self.cluster.machines.values() if each is not machine]
        if self._is_silent(machine):
            return "paused" if machine.run else "down"
        if all((machine.name, peer) in wires.cuts for peer in peers):
            return "isolated" if (machine.name, STORE) in wires.cuts else "cut off"
        is_slow = all(wires.delays.get((machine.name, peer), 0) > 200 * MS for peer in peers)
        return "slow" if is_slow else ""

    async def _consume(self, consumer: Consumer, watched: int) -> None:
        client, key = self.cluster.client(1000), self._stage.key
        while True:
            await self.cluster.clients.clock.sleep(CONSUMER_PAUSE_MS)
            if (leader := self._stage.truth.stored.leader) < 0:
                continue
            with suppress(OSError):
                records = bytes((await client.fetch(leader, key, consumer.position)).records or b"")
                self.cluster.answers.fetched(key, leader, -1, consumer.position, records)
                for record in (
                    r for _, batch in split_batches(records) for r in read_records(batch)
                ):
                    consumer.position = record.offset + 1
                    if watched in (-1, record.offset):
                        consumer.offset = record.offset
                        consumer.value = (record.value or b"").decode()

    def facts(self) -> dict[str, object]:
        """All that a caption may mention."""
        frame, producer = self.frame, self.producer or Producer("", "", "")
        ledger = self.cluster.checker.image.ledger.losses.values()
        config = next(m.run for m in self.cluster.machines.values() if m.run).broker.services.config
        found: dict[str, object] = {
            "leader": frame.leader,
            "epoch": frame.epoch,
            "min_isr": frame.min_isr,
            "replicas": len(frame.columns),
            "in_sync": sum(each.in_sync for each in frame.columns),
            "hw": frame.high_watermark,
            "last_committed": (frame.high_watermark or 0) - 1,
            "value": producer.value,
            "result": producer.result,
            "write_ms": producer.took_ms,
            "session_s": config.session_timeout_ms // 1000,
            "lag_s": config.replica_lag_time_max_ms // 1000,
        }
        found |= {f"last_{each.broker}": (each.end or 0) - 1 for each in frame.columns}
        found |= {f"read_{each.name}": each.value for each in self.consumers}
        found["watched"] = self.consumers[-1].offset if self.consumers else None
        found |= {f"last_read_{each.name}": each.position - 1 for each in self.consumers}
        for loss in (view_of(each, {}) for each in ledger if each.pieces):
            found |= {
                "lost": loss.records,
                "lost_from": loss.first_offset,
                "lost_to": loss.last_offset,
            }
        return found


def _without_timers(shot: Shot) -> object:
    columns = [structs.replace(each, session=None, lag=None) for each in shot.frame.columns]
    return structs.replace(shot.frame, columns=columns, time_ms=0), shot.producer, shot.consumers
