"""These are the faults of random runs. A fault that lasts returns the function that ends it."""

import errno
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.sim import mistakes, restores
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.cluster import SimCluster
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.network import Route
from floodmark.sim.world.scheduler import MS, SECOND
from floodmark.sim.world.store import STORE, StoreContents

Undo = Callable[[], object]
Fault = Callable[[SimCluster, Machine], Undo | None]

FAULTS: dict[str, Fault] = {}

T = TypeVar("T")
F = TypeVar("F", bound=Fault)


def _fault(inject: F) -> F:
    FAULTS[inject.__name__.replace("_", " ")] = inject
    return inject


def others(cluster: SimCluster, machine: Machine, *extra: str) -> list[str]:
    return [*(other.name for other in cluster.machines.values() if other is not machine), *extra]


def _some_others(cluster: SimCluster, machine: Machine, *extra: str) -> list[str]:
    names = others(cluster, machine, *extra)
    chosen = cluster.rng.sample(names, cluster.rng.randint(1, len(names))) if names else []
    cluster.trace.note("", f"  towards {', '.join(chosen)}")
    return chosen


def both_ways(name: str, peers: list[str]) -> list[Route]:
    return [route for peer in peers for route in ((name, peer), (peer, name))]


def _set_routes(cluster: SimCluster, table: dict[Route, T], routes: list[Route], value: T) -> Undo:
    table |= dict.fromkeys(routes, value)

    def undo() -> None:
        for route in routes:
            table.pop(route, None)
        cluster.network.retransmit()

    return undo


def block(cluster: SimCluster, routes: list[Route]) -> Undo:
    return _set_routes(cluster, cluster.network.blocked, routes, None)


def _set(target: object, name: str, value: object, normal: object) -> Undo:
    setattr(target, name, value)
    return lambda: setattr(target, name, normal)


def _restart(cluster: SimCluster, machine: Machine) -> Undo:
    """Return a function that restarts the broker, sometimes before it can reach its peers."""

    def start() -> None:
        if machine.run is None and cluster.rng.random() < 0.3:
            cluster.trace.note(machine.name, "FAULT: starts cut off from its peers")
            heal = loss_of_peers(cluster, machine)
            cluster.scheduler.after(cluster.rng.randint(1, 10 * SECOND), heal)
        machine.start()

    return start


# Processes and machines


@_fault
def crash(cluster: SimCluster, machine: Machine) -> Undo:
    machine.crash()
    return _restart(cluster, machine)


@_fault
def clean_stop(cluster: SimCluster, machine: Machine) -> Undo:
    machine.stop()
    return _restart(cluster, machine)


@_fault
def power_loss(cluster: SimCluster, machine: Machine) -> Undo:
    """Every broker that shares the machine loses power."""
    sharing = [m for m in cluster.machines.values() if m.power_supply == machine.power_supply]
    for each in sharing:
        each.lose_power(cluster.rng.choice([None, cluster.rng]))
    restarts = [_restart(cluster, each) for each in sharing]
    return lambda: [restart() for restart in restarts]


@_fault
def crash_during_disk_work(cluster: SimCluster, machine: Machine) -> None:
    def interrupt() -> None:
        name = cluster.rng.choice(["crash", "power loss"])
        cluster.trace.note(machine.name, f"FAULT: {name} in the middle of disk work")
        cluster.trace.count("crash between two disk changes")
        inject = crash if name == "crash" else power_loss
        cluster.scheduler.after(cluster.rng.randint(1, 3 * SECOND), inject(cluster, machine))

    machine.fail_after_writes(cluster.rng.randrange(12), interrupt)


@_fault
def pause(cluster: SimCluster, machine: Machine) -> Undo:
    machine.pause()
    return machine.resume


@_fault
def suspend(cluster: SimCluster, machine: Machine) -> Undo | None:
    """Pause the broker and its monotonic clock too, as closing a laptop does."""
    run, began = machine.run, cluster.scheduler.now
    if run is None or run.process.loop.paused:
        return None
    machine.pause()

    def wake() -> None:
        if run.process.loop.paused:
            run.process.clock.monotonic_shift_ms -= (cluster.scheduler.now - began) // MS
        machine.resume()

    return wake


@_fault
def clock_jump(cluster: SimCluster, machine: Machine) -> None:
    if machine.run:
        machine.run.process.clock.wall_shift_ms += cluster.rng.randint(-(10**9), 10**9)
        machine.run.process.clock.monotonic_shift_ms += cluster.rng.randint(0, 20_000)


@_fault
def clock_drift(cluster: SimCluster, machine: Machine) -> Undo | None:
    run = machine.run
    if run is None:
        return None
    run.process.clock.set_rate(cluster.rng.choice([0.3, 0.9, 1.1, 3]))
    return lambda: run.process.clock.set_rate(1)


# Disks


@_fault
def wiped_disk(cluster: SimCluster, machine: Machine) -> Undo:
    machine.wipe()
    return _restart(cluster, machine)


@_fault
def slow_disk(cluster: SimCluster, machine: Machine) -> Undo:
    latency = cluster.rng.choice([50 * MS, 3 * SECOND])
    return _set(machine, "disk_latency", latency, machine.disk_latency)


@_fault
def full_disk(cluster: SimCluster, machine: Machine) -> Undo:
    return _set(machine, "disk_errno", errno.ENOSPC, 0)


@_fault
def failing_disk(cluster: SimCluster, machine: Machine) -> None:
    machine.fail_disk_once(cluster.rng.randrange(8))


@_fault
def failing_directory(cluster: SimCluster, machine: Machine) -> Undo:
    machine.fail_directory(cluster.rng.choice(machine.log_dirs))

    def repair() -> None:
        machine.fail_directory(None)
        mistakes.while_stopped(cluster, [machine], lambda: None)

    return repair


@_fault
def replaced_directory(cluster: SimCluster, machine: Machine) -> None:
    remove = partial(mistakes.remove, cluster, machine, cluster.rng.choice(machine.log_dirs))
    mistakes.while_stopped(cluster, [machine], remove)


@_fault
def bit_rot(cluster: SimCluster, machine: Machine) -> None:
    model = _held_partition(cluster, machine)
    if model and (offsets := mistakes.corruptible_offsets(machine, model)):
        mistakes.corrupt_batch(cluster, machine, model, cluster.rng.choice(offsets))


# Operators' mistakes


def _held_partition(cluster: SimCluster, machine: Machine) -> PartitionModel | None:
    held = [model for _, model in cluster.checker.live_partitions() if machine.id in model.copies]
    return cluster.rng.choice(held) if held else None


@_fault
def removed_folder(cluster: SimCluster, machine: Machine) -> Undo:
    machine.crash()
    if model := _held_partition(cluster, machine):
        cluster.trace.note(machine.name, f"  of {model.name}")
        mistakes.remove(cluster, machine, model.copies[machine.id].folder)
    return _restart(cluster, machine)


@_fault
def removed_oldest_segment(cluster: SimCluster, machine: Machine) -> None:
    """Remove the segment on one broker or on all, as people do when the disks are full."""
    model = _held_partition(cluster, machine)
    if model is None or model.name.startswith(tuple(INTERNAL_TOPICS)):
        return
    machines = cluster.rng.choice([[machine], list(cluster.machines.values())])

    def act() -> None:
        for each in machines:
            if path := mistakes.remove_oldest_segment(each, model):
                cluster.trace.note(each.name, f"  {path} is removed")

    if mistakes.removable_segment(machine, model):
        mistakes.while_stopped(cluster, machines, act)


@_fault
def spoiled_side_files(cluster: SimCluster, machine: Machine) -> None:
    def act() -> None:
        rng, model = cluster.rng, _held_partition(cluster, machine)
        paths = mistakes.side_files(machine, model.copies[machine.id].folder) if model else []
        if rng.random() < 0.3:
            paths += mistakes.directory_files(machine, rng.choice(machine.log_dirs))
        for path in rng.sample(paths, min(rng.choice([1, 2, 99]), len(paths))):
            how = rng.choice(mistakes.SPOILINGS)
            cluster.trace.note(machine.name, f"  {path} is {how}")
            mistakes.spoil(cluster, machine, path, how)

    mistakes.while_stopped(cluster, [machine], act)


@_fault
def foreign_file(cluster: SimCluster, machine: Machine) -> None:
    directory = cluster.rng.choice(machine.log_dirs)
    # A broker rightly refuses a directory that holds files before any broker has claimed it.
    if machine.run and machine.run.replicas and not machine.run.had_disk_error:
        mistakes.add_foreign_file(machine, directory, cluster.rng.choice(mistakes.FOREIGN_NAMES))


@_fault
def older_log_dirs(cluster: SimCluster, machine: Machine) -> Undo:
    """Copy the log directories now, and put the copy back when the fault ends."""
    copy = mistakes.copy_log_dirs(machine)
    put_back = partial(mistakes.put_back_log_dirs, cluster, machine, copy)

    def end() -> None:
        if cluster.rng.random() < 0.5:
            machine.crash()
        mistakes.while_stopped(cluster, [machine], put_back)

    return end


# The network


@_fault
def isolation(cluster: SimCluster, machine: Machine) -> Undo:
    return block(cluster, both_ways(machine.name, others(cluster, machine, STORE)))


@_fault
def partition(cluster: SimCluster, machine: Machine) -> Undo:
    return block(cluster, both_ways(machine.name, _some_others(cluster, machine, STORE, "client")))


@_fault
def loss_of_peers(cluster: SimCluster, machine: Machine) -> Undo:
    return block(cluster, both_ways(machine.name, others(cluster, machine)))


@_fault
def one_way_partition(cluster: SimCluster, machine: Machine) -> Undo:
    routes = both_ways(machine.name, _some_others(cluster, machine, STORE, "client"))
    return block(cluster, routes[cluster.rng.randrange(2) :: 2])


@_fault
def delay(cluster: SimCluster, machine: Machine) -> Undo:
    routes = both_ways(machine.name, _some_others(cluster, machine, "client"))
    length = cluster.rng.choice([30 * MS, 400 * MS, 2 * SECOND])
    return _set_routes(cluster, cluster.network.delays, routes, length)


@_fault
def reset(cluster: SimCluster, machine: Machine) -> None:
    cluster.network.reset(lambda route: route[0] == machine.name)


@_fault
def wrong_fencing(cluster: SimCluster, machine: Machine) -> Undo:
    """A firewall makes a live broker look crashed."""
    routes = [(other, machine.name) for other in _some_others(cluster, machine)]
    cluster.network.reset(routes.__contains__)
    return _set_routes(cluster, cluster.network.firewalls, routes, None)


# The metadata store


@_fault
def session_expiry(cluster: SimCluster, machine: Machine) -> None:
    machine.expire_session()


@_fault
def store_down(cluster: SimCluster, machine: Machine) -> Undo:
    return _set(cluster.store, "is_down", True, False)


@_fault
def store_lag(cluster: SimCluster, machine: Machine) -> Undo:
    length = cluster.rng.choice([200 * MS, 1500 * MS, 5 * SECOND])
    return _set_routes(cluster, cluster.network.delays, both_ways(machine.name, [STORE]), length)


@_fault
def store_loses_replies(cluster: SimCluster, machine: Machine) -> Undo:
    return _set(cluster.store, "lost_reply_odds", 0.7, 0)


@_fault
def lost_store(cluster: SimCluster, machine: Machine) -> Undo:
    """A backup may be taken now. When the fault ends, the store is lost and restored."""
    backup_file = cluster.rng.choice([None, cluster.checker.image.to_snapshot()])
    return partial(restores.replace_and_restore, cluster, StoreContents(), backup_file)


@_fault
def older_store(cluster: SimCluster, machine: Machine) -> Undo | None:
    """Copy the metadata store now, and put the copy back when the fault ends."""
    if cluster.checker.awaits_restore:
        return None
    return partial(restores.replace_and_restore, cluster, cluster.store.contents(), None)


@_fault
def stuck_appends(cluster: SimCluster, machine: Machine) -> Undo:
    cluster.store.held_appends.setdefault(machine.name, [])
    return lambda: cluster.store.release(machine.name)
