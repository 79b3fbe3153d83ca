"""The nemesis (Jepsen's term) decides when a random run injects faults, and on which brokers.

Faults at random times rarely hit the moments that matter, so some are triggered by risky events: an
election, a truncation, a restart, or a metadata append on its way to the store.
"""

from floodmark import events
from floodmark.sim.cluster import Cluster
from floodmark.sim.faults import FAULTS, Undo, block, both_ways, others
from floodmark.sim.shape import Shape
from floodmark.sim.workload import Workload
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.scheduler import MS, SECOND

MAX_AMBUSHES = 25  # There is a limit because each such fault can trigger the next.
_DEPOSING = ("crash", "clean stop", "session expiry", "wrong fencing", "isolation")
_DELICATE = (events.BecameLeader, events.TailCut, events.Registered, events.WentOffline)


class Nemesis:
    def __init__(self, cluster: Cluster, shape: Shape, workload: Workload) -> None:
        self._cluster = cluster
        self._chance = cluster.chance
        self._after = cluster.scheduler.after
        self._shape = shape
        self._workload = workload
        self._ambushes = 0
        self._links_left = 0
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
                machine.start()  # The broker may have exited by itself.
            elif chance.random() < 0.1:
                machine.files.write_back()
        if chance.random() < self._shape.chain_odds:
            self._cluster.trace.count("chain of quick elections")
            self._links_left = chance.randint(2, 5)
            self._depose(self._victim())
        else:
            many = chance.random() < 0.25
            count = chance.randint(min(2, len(machines)), len(machines))
            self._attack(chance.sample(machines, count) if many else [self._victim()], 30 * MS)
        self._next_round()

    def _victim(self) -> Machine:
        machines = self._cluster.machines
        _, truth = self._chance.choice(self._cluster.checker.live_partitions())
        if truth.stored.leader in machines and self._chance.random() < 0.5:
            return machines[truth.stored.leader]
        return self._chance.choice(list(machines.values()))

    def _poke(self) -> None:
        if not self._has_stopped:
            self._workload.poke(self._chance.choice(self._cluster.checker.live_partitions())[0])

    def _attack(self, victims: list[Machine], within: int) -> None:
        self._workload.stir()
        self._poke()
        for _ in range(self._chance.choice([1, 1, 2])):
            name = self._chance.choice(self._shape.faults)
            for machine in victims:
                self._after(self._span(4 * MS, within), self._strike, name, machine)

    def _depose(self, leader: Machine) -> None:
        """Let the leader append records that no follower gets, and then force an election."""
        if self._has_stopped:
            return
        routes = both_ways(leader.name, others(self._cluster, leader))
        self._cluster.trace.note(leader.name, "FAULT: cut off from its peers, about to be deposed")
        heal = block(self._cluster, routes)
        for _ in range(self._chance.randint(1, 3)):
            self._after(self._span(20 * MS), self._poke)

        def end() -> None:
            # Reset the connections before healing, or the held records would still arrive.
            self._cluster.wires.reset(routes.__contains__)
            self._strike(self._chance.choice(_DEPOSING), leader)
            if self._chance.random() < 0.5:
                heal()

        self._after(60 * MS, end)
        self._active[heal] = None
        self._after(60 * MS + self._span(2 * SECOND, 10 * SECOND), self._end, heal)

    def _strike(self, name: str, machine: Machine) -> None:
        if self._has_stopped:
            return
        trace = self._cluster.trace
        trace.note(machine.name, f"FAULT: {name}")
        trace.count(name)
        repair = FAULTS[name](self._cluster, machine)

        def undo() -> None:
            trace.note(machine.name, f"end of {name}")
            if repair:
                repair()

        self._active[undo] = None
        self._after(self._span(50 * MS, SECOND, 8 * SECOND, 20 * SECOND), self._end, undo)

    def _end(self, undo: Undo) -> None:
        if undo in self._active:
            del self._active[undo]
            undo()

    def _saw_event(self, machine: Machine, event: events.Event) -> None:
        if isinstance(event, events.BecameLeader) and self._links_left > 0:
            self._links_left -= 1
            self._after(0, self._depose, machine)
        elif isinstance(event, _DELICATE):
            self._ambush(machine)

    def _saw_proposal(self, name: str) -> None:
        for machine in self._cluster.machines.values():
            if machine.name == name:
                self._ambush(machine)

    def _ambush(self, machine: Machine) -> None:
        if self._ambushes < MAX_AMBUSHES and self._chance.random() < self._shape.ambush_odds:
            self._ambushes += 1
            victim = machine if self._chance.random() < 0.7 else self._victim()
            self._after(0, self._attack, [victim], self._chance.choice([MS, 200 * MS]))
