"""Each function is a step of a scenario, and its parameters are the step's words and options."""

import errno
from collections.abc import Callable
from copy import deepcopy
from functools import partial

from floodmark.admin import offsets, reassignment, topics
from floodmark.admin.client import Admin
from floodmark.admin.cluster import elect_leaders
from floodmark.config.broker import BrokerConfig
from floodmark.config.broker_settings import normalise
from floodmark.protocol.records import BatchRecord, build_batch
from floodmark.protocol.resources import ACKS_ALL
from floodmark.sim.faults import both_ways
from floodmark.sim.scenario.context import TOPIC, ScenarioContext
from floodmark.sim.scenario.mistake_steps import MISTAKE_STEPS
from floodmark.sim.scenario.script import StepError, broker_ids, duration, integer, one_of
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.network import Route
from floodmark.sim.world.scheduler import MS
from floodmark.sim.world.store import STORE

STEPS: dict[str, Callable[..., None]] = {}


def _step(act: Callable[..., None]) -> Callable[..., None]:
    STEPS[act.__name__.strip("_").replace("_", "-")] = act
    return act


for _act in MISTAKE_STEPS:
    _step(_act)


def _for_each(name: str, act: Callable[[Machine], object]) -> None:
    def step(ctx: ScenarioContext, brokers: str, /) -> None:
        for machine in ctx.machines(brokers):
            act(machine)

    STEPS[name] = step


_for_each("stop", Machine.stop)
_for_each("wipe", Machine.wipe)
_for_each("pause", Machine.pause)
_for_each("resume", Machine.resume)
_for_each("expire", Machine.expire_session)
_for_each("write-back", lambda machine: machine.files.write_back())
_for_each("fill-disk", lambda machine: setattr(machine, "disk_errno", errno.ENOSPC))


def _after_changes(machine: Machine, after: str | None, act: Callable[[], object]) -> None:
    if after is None:
        act()
    else:
        machine.fail_after_writes(integer(after), act)


@_step
def crash(ctx: ScenarioContext, brokers: str, /, *, after: str | None = None) -> None:
    for machine in ctx.machines(brokers):
        _after_changes(machine, after, machine.crash)


@_step
def power_cut(ctx: ScenarioContext, brokers: str, /, *, after: str | None = None) -> None:
    for machine in ctx.machines(brokers):
        _after_changes(machine, after, partial(machine.lose_power, None))


@_step
def fail_disk(ctx: ScenarioContext, brokers: str, /, *, after: str = "0") -> None:
    for machine in ctx.machines(brokers):
        machine.fail_disk_once(integer(after))


@_step
def slow_disk(ctx: ScenarioContext, brokers: str, time: str, /) -> None:
    for machine in ctx.machines(brokers):
        machine.disk_latency = duration(time)


@_step
def jump_clock(ctx: ScenarioContext, brokers: str, time: str, /) -> None:
    for machine in ctx.machines(brokers):
        if machine.run:
            machine.run.process.clock.monotonic_shift_ms += duration(time) // MS


@_step
def set_(ctx: ScenarioContext, brokers: str = "", /, **settings: str) -> None:
    BrokerConfig.parse(settings)
    for id in broker_ids(brokers) if brokers else [None]:
        table = ctx.settings if id is None else ctx.own_settings.setdefault(id, {})
        table |= normalise(settings)


@_step
def start(ctx: ScenarioContext, brokers: str, /) -> None:
    for id in broker_ids(brokers):
        machine = ctx.cluster.machine(id)
        machine.settings = ctx.settings | ctx.own_settings.get(id, {}) | ctx.overrides
        machine.start()


@_step
def share_machine(ctx: ScenarioContext, brokers: str, /) -> None:
    """Put the brokers on one machine, from their next start on."""
    for id in broker_ids(brokers):
        ctx.cluster.machine(id).power_supply = brokers


@_step
def clone(ctx: ScenarioContext, broker: str, /) -> None:
    """Start a second machine from a copy of a broker's disk. The id then refers to the copy."""
    cluster, (original, *_) = ctx.cluster, ctx.machines(broker)
    copy = Machine(cluster.store, cluster, original.id, f"copy-{len(cluster.replaced) + 1}")
    copy.files, copy.settings = deepcopy(original.files), original.settings
    copy.log_dirs = original.log_dirs
    cluster.replaced.append(original)
    cluster.machines[copy.id] = copy
    copy.start()


@_step
def create(
    ctx: ScenarioContext, replicas: str, /, *, via: str | None = None, **config: str
) -> None:
    placed = [broker_ids(replicas)]
    ctx.command(via, lambda a: topics.create_topic(a, TOPIC, assignments=placed, config=config))


@_step
def alter(ctx: ScenarioContext, /, *, via: str | None = None, **config: str) -> None:
    ctx.command(via, lambda admin: topics.alter_topic(admin, TOPIC, config))


@_step
def delete(ctx: ScenarioContext, /, *, via: str | None = None) -> None:
    ctx.command(via, lambda admin: topics.delete_topic(admin, TOPIC))


@_step
def move(
    ctx: ScenarioContext, replicas: str, /, *, via: str | None = None, throttle: str | None = None
) -> None:
    targets = {(TOPIC, 0): broker_ids(replicas)} if replicas.lower() != "back" else {}
    rate = None if throttle is None else integer(throttle, 1)

    async def reassign(admin: Admin) -> None:
        if rate and targets:
            layout = await reassignment.read_layout(admin)
            await reassignment.set_throttle(admin, layout, targets, rate)
        await reassignment.reassign(admin, targets or {(TOPIC, 0): None})

    ctx.command(via, reassign)


@_step
def elect(ctx: ScenarioContext, kind: str, /, *, via: str | None = None) -> None:
    unclean = one_of(kind, "preferred", "unclean") == "unclean"
    ctx.command(via, lambda a: elect_leaders(a, topic=TOPIC, partition=0, unclean=unclean))


@_step
def produce(
    ctx: ScenarioContext,
    values: str,
    /,
    *,
    acks: str = "all",
    via: str | None = None,
    sequence: str | None = None,
    epoch: str = "0",
) -> None:
    """Send one batch. With a sequence, its producer is idempotent, and a retry is identical."""
    names = values.split(",")
    if sequence is None:
        batch = build_batch([_record(name, ctx.cluster.clients.clock.wall_ms()) for name in names])
    else:
        batch = build_batch(
            [_record(name, -1) for name in names],
            producer_id=0,
            producer_epoch=integer(epoch, high=2**15 - 1),
            base_sequence=integer(sequence),
        )
    level = ACKS_ALL if one_of(acks, "all", "1", "0") == "all" else int(acks)
    ctx.write(names[0].lower(), bytes(batch), level, via)


def _record(text: str, timestamp: int) -> BatchRecord:
    key, has_key, value = text.partition(":")
    if not has_key:
        return BatchRecord(timestamp=timestamp, value=text.encode())
    return BatchRecord(timestamp=timestamp, key=key.encode(), value=value.encode() or None)


@_step
def delete_records(ctx: ScenarioContext, below: str, /, *, via: str | None = None) -> None:
    offset = integer(below)
    ctx.command(via, lambda admin: offsets.delete_records(admin, TOPIC, 0, offset=offset))


def _places(ctx: ScenarioContext, text: str) -> list[str]:
    parts = text.lower().split(",")
    return [part if part in (STORE, "client") else ctx.machines(part)[0].name for part in parts]


def _routes(ctx: ScenarioContext, these: str, those: str, way: str = "both") -> list[Route]:
    routes = [r for one in _places(ctx, these) for r in both_ways(one, _places(ctx, those))]
    return routes if one_of(way, "both", "one") == "both" else routes[::2]


@_step
def cut(ctx: ScenarioContext, these: str, those: str, /, *, way: str = "both") -> None:
    ctx.cluster.network.blocked |= dict.fromkeys(_routes(ctx, these, those, way))


@_step
def isolate(ctx: ScenarioContext, brokers: str, /) -> None:
    """Block the routes to the other brokers and the store, but not to clients or each other."""
    inside = ctx.machines(brokers)
    outside = [str(id) for id, each in ctx.cluster.machines.items() if each not in inside]
    cut(ctx, brokers, ",".join([*outside, STORE]))


@_step
def delay(ctx: ScenarioContext, these: str, those: str, time: str, /) -> None:
    ctx.cluster.network.delays |= dict.fromkeys(_routes(ctx, these, those), duration(time))


@_step
def firewall(ctx: ScenarioContext, these: str, those: str, /) -> None:
    routes = dict.fromkeys(_routes(ctx, these, those, "one"))
    ctx.cluster.network.firewalls |= routes
    ctx.cluster.network.reset(routes.__contains__)


@_step
def heal(ctx: ScenarioContext, these: str = "", those: str = "", /, *, way: str = "both") -> None:
    if not these:
        ctx.cluster.heal()
    elif not those:
        raise StepError("name both ends, or none to heal everything")
    else:
        ctx.cluster.network.heal(_routes(ctx, these, those, way))


@_step
def store(ctx: ScenarioContext, state: str, /) -> None:
    state = one_of(state, "up", "down", "loses-replies")
    ctx.cluster.store.is_down = state == "down"
    ctx.cluster.store.lost_reply_odds = state == "loses-replies"


@_step
def hold_appends(ctx: ScenarioContext, brokers: str, /) -> None:
    for machine in ctx.machines(brokers):
        ctx.cluster.store.held_appends.setdefault(machine.name, [])


@_step
def release_appends(ctx: ScenarioContext, brokers: str, /) -> None:
    for machine in ctx.machines(brokers):
        ctx.cluster.store.release(machine.name)


@_step
def advance(ctx: ScenarioContext, time: str, /) -> None:
    ctx.cluster.scheduler.run_for(duration(time))


@_step
def expect(ctx: ScenarioContext, /) -> None:
    pass
