"""floodmark cluster drain|undrain|rebalance|forget"""

import click

from floodmark.admin import moves
from floodmark.admin.client import Admin, RefusedError, Target
from floodmark.admin.cluster import describe_cluster, drained_brokers, elect_leaders, set_drained
from floodmark.admin.layout import Assignment, Layout, copies_needed, plan_drain, plan_rebalance
from floodmark.cli.moves import (
    Pace,
    begin,
    cancel,
    check_leaders,
    pace_options,
    see_through,
    show_plan,
)
from floodmark.cli.options import INT32_MAX, confirm, json_option, yes_option
from floodmark.cli.output import note, say, warn
from floodmark.cli.remote import talks_to_cluster
from floodmark.errors import FloodmarkError
from floodmark.events import name_brokers
from floodmark.protocol.errors import ErrorCode

_broker_argument = click.argument("broker", type=click.IntRange(0, INT32_MAX))
_dry_run_option = click.option("--dry-run", is_flag=True, help="Only show the moves.")


def _cancel_option(help: str) -> click.Option:
    return click.Option(["--cancel", "cancelling"], is_flag=True, help=help)


async def _layout_with(admin: Admin, *brokers: int) -> Layout:
    layout = await moves.read_layout(admin)
    known = {each.id for each in (await describe_cluster(admin)).brokers}
    known.update(*layout.replicas.values())
    if unknown := [broker for broker in brokers if broker not in known]:
        raise FloodmarkError(f"There is no broker {unknown[0]}. The cluster has {sorted(known)}.")
    return layout


def _tell_cost(layout: Layout, targets: Assignment) -> None:
    note(f"This would copy {copies_needed(layout, targets)} replica(s).")


async def _carry_out(admin: Admin, layout: Layout, targets: Assignment, pace: Pace) -> bool:
    """Also waits for the moves that were under way. False if they are left to go on."""
    check_leaders(layout, targets)
    await begin(admin, layout, targets, pace)
    ongoing = {key: layout.replicas[key] for key in layout.moving if key in layout.replicas}
    return await see_through(admin, ongoing | targets, pace)


async def _keep_replicas_off(admin: Admin, broker: int) -> bool:
    """False if the cluster cannot do that. Its replicas can be moved all the same."""
    try:
        await set_drained(admin, broker, drained=True)
    except RefusedError as error:
        if error.code != ErrorCode.POLICY_VIOLATION:
            raise
        warn(f"Broker {broker} can get new replicas while it runs. {error}")
        return False
    return True


async def _take_back(admin: Admin, broker: int) -> bool:
    """False if it was not drained."""
    if broker not in await drained_brokers(admin):
        return False
    await set_drained(admin, broker, drained=False)
    say(f"Broker {broker} takes new replicas again. `floodmark cluster rebalance` gives it some.")
    return True


@click.command(params=[_cancel_option("Cancel the moves off this broker, and take it back.")])
@_broker_argument
@_dry_run_option
@pace_options
@json_option
@talks_to_cluster()
def drain(
    target: Target, broker: int, dry_run: bool, cancelling: bool, pace: Pace, as_json: bool
) -> None:
    """Move every replica off a broker, and keep new ones off it."""

    async def work(admin: Admin) -> None:
        layout = await _layout_with(admin, broker)
        targets = plan_drain(layout, broker)
        is_kept_free = False
        if not dry_run:
            check_leaders(layout, targets)  # A drain that cannot begin must change nothing.
            is_kept_free = await _keep_replicas_off(admin, broker)
            # A topic may have been placed on the broker just before that took effect.
            layout = await moves.read_layout(admin)
            targets = plan_drain(layout, broker)
        show_plan(layout, targets, as_json=as_json)
        if dry_run:
            _tell_cost(layout, targets)
            return
        is_done = await _carry_out(admin, layout, targets, pace)
        (note if as_json else say)(f"Broker {broker} is {'' if is_done else 'being '}drained.")
        if is_kept_free:
            note(f"It gets no new replicas until `floodmark cluster undrain {broker}`.")

    async def call_off(admin: Admin) -> None:
        await cancel(admin, lambda _, move: broker in move.removing)
        await _take_back(admin, broker)

    target.run(call_off if cancelling and not dry_run else work)


@click.command()
@_broker_argument
@talks_to_cluster()
def undrain(target: Target, broker: int) -> None:
    """Let a drained broker take new replicas again. Moves that are under way go on."""

    async def work(admin: Admin) -> None:
        await _layout_with(admin, broker)
        if not await _take_back(admin, broker):
            say(f"Broker {broker} is not drained.")

    target.run(work)


@click.command(params=[_cancel_option("Cancel every move that is under way.")])
@_dry_run_option
@pace_options
@json_option
@talks_to_cluster()
def rebalance(target: Target, dry_run: bool, cancelling: bool, pace: Pace, as_json: bool) -> None:
    """Spread replicas over racks, and replicas and leaders evenly over the running brokers."""
    tell = note if as_json else say

    async def work(admin: Admin) -> None:
        layout = await moves.read_layout(admin)
        targets = plan_rebalance(layout)
        show_plan(layout, targets, as_json=as_json)
        if dry_run:
            _tell_cost(layout, targets)
            return
        if not await _carry_out(admin, layout, targets, pace):
            tell("The cluster is being rebalanced.")
            return
        for each in await elect_leaders(admin, topic=None, partition=None, unclean=False):
            if each.error:
                warn(f"{each.topic}-{each.partition}: {each.error}")
        tell("The cluster is balanced.")
        if layout.drained:
            note(f"Left out, until `floodmark cluster undrain`: {name_brokers(layout.drained)}.")

    if cancelling and not dry_run:
        target.run(lambda admin: cancel(admin, lambda *_: True))
    else:
        target.run(work)


@click.command()
@click.argument("brokers", type=click.IntRange(0, INT32_MAX), nargs=-1, required=True)
@yes_option
@talks_to_cluster()
def forget(target: Target, brokers: tuple[int, ...], yes: bool) -> None:
    """Give up on brokers that will never return: replace their replicas, and remove their ids."""
    brokers = tuple(dict.fromkeys(brokers))
    layout = target.run(lambda admin: _layout_with(admin, *brokers))
    for broker in filter(layout.racks.__contains__, brokers):
        raise FloodmarkError(
            f"Broker {broker} is running. Use `floodmark cluster drain {broker}`, stop it, and "
            "then forget it."
        )
    targets = plan_drain(layout, *brokers, may_shrink=True)
    held = target.run(moves.ongoing_moves)
    leaving = {key: move.target for key, move in held.items() if set(move.replicas) & set(brokers)}
    awaited = leaving | targets
    offline = [key for key in awaited if layout.leaders[key] < 0]
    for key in offline:
        replicas = held[key].replicas if key in held else layout.replicas[key]
        if others := [b for b in replicas if b not in layout.racks and b not in brokers]:
            raise FloodmarkError(
                f"{key[0]}-{key[1]} is offline, and {name_brokers(others)} may have its records. "
                "Start those first, or name them too if they are gone as well."
            )
    fewer = [key for key, replicas in targets.items() if len(replicas) < len(layout.replicas[key])]
    harms = [
        f"{len(keys)} partition(s), such as {keys[0][0]}-{keys[0][1]}, {harm}."
        for keys, harm in (
            (offline, "are offline and get an unclean election, which can lose committed records"),
            (fewer, "keep one replica fewer, since no other broker can take it"),
        )
        if keys
    ]
    if harms:
        confirm(f"{' '.join(harms)} Go on?", yes=yes)
    pace = Pace(wait=True, throttle=None)

    async def work(admin: Admin) -> None:
        await begin(admin, layout, targets, pace)
        for topic, partition in offline:
            for each in await elect_leaders(admin, topic=topic, partition=partition, unclean=True):
                if each.error:
                    raise FloodmarkError(f"{topic}-{partition}: {each.error}")
        await see_through(admin, awaited, pace)
        for broker in brokers:
            await moves.unregister(admin, broker)

    target.run(work)
    say(f"Forgot {name_brokers(brokers)}.")
