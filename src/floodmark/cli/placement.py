"""floodmark cluster drain|undrain|rebalance|forget"""

import click

from floodmark.admin.client import Admin, RefusedError, Target
from floodmark.admin.cluster import describe_cluster, drained_brokers, elect_leaders, set_drained
from floodmark.admin.layout import Layout, plan_drain, plan_rebalance
from floodmark.admin.reassignment import list_reassignments, read_layout, reassign, unregister
from floodmark.cli import reassignments
from floodmark.cli.options import INT32_MAX, confirm, json_option, yes_option
from floodmark.cli.output import note, say, warn
from floodmark.cli.reassignments import MoveOptions, check_leaders, move_options, show_plan
from floodmark.cli.remote import talks_to_cluster
from floodmark.errors import FloodmarkError
from floodmark.events import name_brokers
from floodmark.protocol.errors import ErrorCode

_broker_argument = click.argument("broker", type=click.IntRange(0, INT32_MAX))
_dry_run_option = click.option("--dry-run", is_flag=True, help="Only show the moves.")


def _cancel_option(help: str) -> click.Option:
    return click.Option(["--cancel", "cancelling"], is_flag=True, help=help)


async def _layout_with(admin: Admin, *brokers: int) -> Layout:
    layout = await read_layout(admin)
    known = {each.id for each in (await describe_cluster(admin)).brokers}
    known.update(*layout.replicas.values())
    if unknown := [broker for broker in brokers if broker not in known]:
        raise FloodmarkError(f"There is no broker {unknown[0]}. The cluster has {sorted(known)}.")
    return layout


async def _mark_drained(admin: Admin, broker: int) -> bool:
    """Return False if the cluster cannot mark a broker as drained. Replicas can still be moved."""
    try:
        await set_drained(admin, broker, drained=True)
    except RefusedError as error:
        if error.code != ErrorCode.POLICY_VIOLATION:
            raise
        warn(f"Broker {broker} can get new replicas while it runs. {error}")
        return False
    return True


async def _undrain(admin: Admin, broker: int) -> bool:
    """Return False if the broker was not drained."""
    if broker not in await drained_brokers(admin):
        return False
    await set_drained(admin, broker, drained=False)
    say(f"Broker {broker} takes new replicas again. `floodmark cluster rebalance` gives it some.")
    return True


@click.command(params=[_cancel_option("Cancel the moves off this broker, and take it back.")])
@_broker_argument
@_dry_run_option
@move_options
@json_option
@talks_to_cluster()
async def drain(
    admin: Admin, broker: int, dry_run: bool, cancelling: bool, options: MoveOptions, as_json: bool
) -> None:
    """Move every replica off a broker, and keep new ones off it."""
    if cancelling and not dry_run:
        await reassignments.cancel(admin, lambda _, move: broker in move.removing)
        await _undrain(admin, broker)
        return
    layout = await _layout_with(admin, broker)
    targets = plan_drain(layout, broker)
    if dry_run:
        show_plan(layout, targets, as_json=as_json, dry_run=True)
        return
    check_leaders(layout, targets)  # A drain that cannot begin must change nothing.
    is_marked = await _mark_drained(admin, broker)
    # A topic may have been placed on the broker just before the mark took effect.
    layout = await read_layout(admin)
    targets = plan_drain(layout, broker)
    show_plan(layout, targets, as_json=as_json)
    check_leaders(layout, targets)
    is_done = await reassignments.carry_out(admin, layout, targets, options)
    (note if as_json else say)(f"Broker {broker} is {'' if is_done else 'being '}drained.")
    if is_marked:
        note(f"It gets no new replicas until `floodmark cluster undrain {broker}`.")


@click.command()
@_broker_argument
@talks_to_cluster()
async def undrain(admin: Admin, broker: int) -> None:
    """Let a drained broker take new replicas again. Moves that are under way go on."""
    await _layout_with(admin, broker)
    if not await _undrain(admin, broker):
        say(f"Broker {broker} is not drained.")


@click.command(params=[_cancel_option("Cancel every move that is under way.")])
@_dry_run_option
@move_options
@json_option
@talks_to_cluster()
async def rebalance(
    admin: Admin, dry_run: bool, cancelling: bool, options: MoveOptions, as_json: bool
) -> None:
    """Spread replicas over racks, and replicas and leaders evenly over the running brokers."""
    if cancelling and not dry_run:
        await reassignments.cancel(admin, lambda *_: True)
        return
    layout = await read_layout(admin)
    targets, tell = plan_rebalance(layout), note if as_json else say
    show_plan(layout, targets, as_json=as_json, dry_run=dry_run)
    if dry_run:
        return
    check_leaders(layout, targets)
    if not await reassignments.carry_out(admin, layout, targets, options):
        tell("The cluster is being rebalanced.")
        return
    for each in await elect_leaders(admin, topic=None, partition=None, unclean=False):
        if each.error:
            warn(f"{each.topic}-{each.partition}: {each.error}")
    tell("The cluster is balanced.")
    if layout.drained:
        note(f"Left out, until `floodmark cluster undrain`: {name_brokers(layout.drained)}.")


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
    ongoing = target.run(list_reassignments)
    leaving = {k: each.target for k, each in ongoing.items() if set(each.replicas) & set(brokers)}
    awaited = leaving | targets
    offline = [key for key in awaited if layout.leaders[key] < 0]
    for key in offline:
        replicas = ongoing[key].replicas if key in ongoing else layout.replicas[key]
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

    async def work(admin: Admin) -> None:
        if targets:
            await reassign(admin, targets)
        for topic, partition in offline:
            for each in await elect_leaders(admin, topic=topic, partition=partition, unclean=True):
                if each.error:
                    raise FloodmarkError(f"{topic}-{partition}: {each.error}")
        await reassignments.wait_for(admin, awaited)
        for broker in brokers:
            await unregister(admin, broker)

    target.run(work)
    say(f"Forgot {name_brokers(brokers)}.")
