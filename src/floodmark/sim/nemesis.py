"""The nemesis (Jepsen's term) decides when a random run injects faults, and on which brokers.

Faults at random times rarely hit the moments that matter, so some are triggered by risky events: an
election, a truncation, a restart, or a metadata append on its way to the store.
"""

from floodmark import events
from floodmark.sim.cluster import SimCluster
from floodmark.sim.faults import FAULTS, Undo, block, both_ways, others
from floodmark.sim.run_config import RunConfig
from floodmark.sim.workload import SimWorkload
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.scheduler import MS, SECOND

MAX_TRIGGERED_FAULTS = 25  # There is a limit because each such fault can trigger the next.
_DEPOSING = ("crash", "clean stop", "session expiry", "wrong fencing", "isolation")
_RISKY_EVENTS = (events.BecameLeader, events.TailCut, events.Registered, events.WentOffline)


class Nemesis:
    def __init__(self, cluster: SimCluster, config: RunConfig, workload: SimWorkload) -> None:
        self._cluster = cluster
        self._rng = cluster.rng
        self._after = cluster.scheduler.after
        self._config = config
        self._workload = workload
        self._triggered = 0
        self._elections_left = 0
        self._active: dict[Undo, None] = {}
        self._has_stopped = False
        cluster.on_event = self._saw_event
        cluster.store.on_send = self._saw_proposal
        self._next_round()

    def stop(self) -> None:
        self._has_stopped = True
        for undo in list(self._active):
            self._end(undo)

    def _random_delay(self, *limits: int) -> int:
        return self._rng.randint(1, self._rng.choice(limits))

    def _next_round(self) -> None:
        self._after(self._random_delay(300 * MS, 3 * SECOND, 12 * SECOND, 25 * SECOND), self._round)

    def _round(self) -> None:
        if self._has_stopped:
            return
        machines, rng = list(self._cluster.machines.values()), self._rng
        for machine in machines:
            if machine.run is None and rng.random() < 0.4:
                machine.start()  # The broker may have exited by itself.
            elif rng.random() < 0.1:
                machine.files.write_back()
        if rng.random() < self._config.chain_odds:
            self._cluster.trace.count("chain of quick elections")
            self._elections_left = rng.randint(2, 5)
            self._depose(self._pick_target())
        else:
            many = rng.random() < 0.25
            count = rng.randint(min(2, len(machines)), len(machines))
            targets = rng.sample(machines, count) if many else [self._pick_target()]
            self._schedule_faults(targets, 30 * MS)
        self._next_round()

    def _pick_target(self) -> Machine:
        machines = self._cluster.machines
        _, model = self._rng.choice(self._cluster.checker.live_partitions())
        if model.stored.leader in machines and self._rng.random() < 0.5:
            return machines[model.stored.leader]
        return self._rng.choice(list(machines.values()))

    def _write_to_a_leader(self) -> None:
        if not self._has_stopped:
            key, _ = self._rng.choice(self._cluster.checker.live_partitions())
            self._workload.write_to_leader(key)

    def _schedule_faults(self, targets: list[Machine], within: int) -> None:
        self._workload.wake_clients()
        self._write_to_a_leader()
        for _ in range(self._rng.choice([1, 1, 2])):
            name = self._rng.choice(self._config.faults)
            for machine in targets:
                self._after(self._random_delay(4 * MS, within), self._inject, name, machine)

    def _depose(self, leader: Machine) -> None:
        """Let the leader append records that no follower gets, and then force an election."""
        if self._has_stopped:
            return
        routes = both_ways(leader.name, others(self._cluster, leader))
        self._cluster.trace.note(leader.name, "FAULT: cut off from its peers, about to be deposed")
        heal = block(self._cluster, routes)
        for _ in range(self._rng.randint(1, 3)):
            self._after(self._random_delay(20 * MS), self._write_to_a_leader)

        def end() -> None:
            # Reset the connections before healing, or the held records would still arrive.
            self._cluster.network.reset(routes.__contains__)
            self._inject(self._rng.choice(_DEPOSING), leader)
            if self._rng.random() < 0.5:
                heal()

        self._after(60 * MS, end)
        self._active[heal] = None
        self._after(60 * MS + self._random_delay(2 * SECOND, 10 * SECOND), self._end, heal)

    def _inject(self, name: str, machine: Machine) -> None:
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
        self._after(self._random_delay(50 * MS, SECOND, 8 * SECOND, 20 * SECOND), self._end, undo)

    def _end(self, undo: Undo) -> None:
        if undo in self._active:
            del self._active[undo]
            undo()

    def _saw_event(self, machine: Machine, event: events.Event) -> None:
        if isinstance(event, events.BecameLeader) and self._elections_left > 0:
            self._elections_left -= 1
            self._after(0, self._depose, machine)
        elif isinstance(event, _RISKY_EVENTS):
            self._maybe_trigger(machine)

    def _saw_proposal(self, name: str) -> None:
        for machine in self._cluster.machines.values():
            if machine.name == name:
                self._maybe_trigger(machine)

    def _maybe_trigger(self, machine: Machine) -> None:
        if (
            self._triggered < MAX_TRIGGERED_FAULTS
            and self._rng.random() < self._config.triggered_fault_odds
        ):
            self._triggered += 1
            target = machine if self._rng.random() < 0.7 else self._pick_target()
            self._after(0, self._schedule_faults, [target], self._rng.choice([MS, 200 * MS]))
