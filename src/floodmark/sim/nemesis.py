"""Decides when a random run's faults strike, and whom.

Faults at random times rarely meet the moments that matter, so it also lies in wait for them: a new
leader, a cut, a restart, a proposal on its way.
"""

from floodmark import events
from floodmark.sim.cluster import Cluster
from floodmark.sim.faults import FAULTS, Undo
from floodmark.sim.shape import Shape
from floodmark.sim.workload import Workload
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.scheduler import MS, SECOND

MAX_AMBUSHES = 25  # Each can cause the next.
_DELICATE = (events.BecameLeader, events.TailCut, events.Registered, events.WentOffline)


class Nemesis:
    def __init__(self, cluster: Cluster, shape: Shape, workload: Workload) -> None:
        self._cluster = cluster
        self._chance = cluster.chance
        self._after = cluster.scheduler.after
        self._shape = shape
        self._workload = workload
        self._ambushes = 0
        self._active: dict[Undo, None] = {}
        self._has_stopped = False
        cluster.on_event = self._saw_event
        cluster.store.on_send = self._saw_proposal
        self._next_round()

    def stop(self) -> None:
        self._has_stopped = True
        for undo in list(self._active):
            self._end(undo)

    def _span(self, *limits: int) -> int:
        return self._chance.randint(1, self._chance.choice(limits))

    def _next_round(self) -> None:
        self._after(self._span(300 * MS, 3 * SECOND, 12 * SECOND, 25 * SECOND), self._round)

    def _round(self) -> None:
        if self._has_stopped:
            return
        machines, chance = list(self._cluster.machines.values()), self._chance
        for machine in machines:
            if machine.run is None and chance.random() < 0.4:
                machine.start()  # It may have stopped by itself.
            elif chance.random() < 0.1:
                machine.files.write_back()
        many = chance.random() < 0.2
        victims = (
            chance.sample(machines, chance.randint(1, len(machines))) if many else [self._victim()]
        )
        name = chance.choice(self._shape.faults)
        self._workload.stir()
        for machine in victims:
            self._after(self._span(4 * MS, 30 * MS), self._strike, name, machine)
        self._next_round()

    def _victim(self) -> Machine:
        machines = self._cluster.machines
        _, truth = self._chance.choice(self._cluster.checker.live_partitions())
        if truth.stored.leader in machines and self._chance.random() < 0.4:
            return machines[truth.stored.leader]
        return self._chance.choice(list(machines.values()))

    def _strike(self, name: str, machine: Machine) -> None:
        if self._has_stopped:
            return
        trace = self._cluster.trace
        trace.note(machine.name, f"FAULT: {name}")
        trace.count(name)
        repair = FAULTS[name](self._cluster, machine)

        def undo() -> None:
            trace.note(machine.name, f"end of {name}")
            repair()

        self._active[undo] = None
        self._after(self._span(50 * MS, SECOND, 8 * SECOND, 20 * SECOND), self._end, undo)

    def _end(self, undo: Undo) -> None:
        if undo in self._active:
            del self._active[undo]
            undo()

    def _saw_event(self, machine: Machine, event: events.Event) -> None:
        if isinstance(event, _DELICATE):
            self._ambush(machine)

    def _saw_proposal(self, name: str, entry: bytes) -> None:
        self._ambush(next(each for each in self._cluster.machines.values() if each.name == name))

    def _ambush(self, machine: Machine) -> None:
        if self._ambushes < MAX_AMBUSHES and self._chance.random() < self._shape.ambush_odds:
            self._ambushes += 1
            self._workload.stir()
            victim = machine if self._chance.random() < 0.7 else self._victim()
            name = self._chance.choice(self._shape.faults)
            self._after(self._span(MS, 10 * MS, 200 * MS), self._strike, name, victim)
