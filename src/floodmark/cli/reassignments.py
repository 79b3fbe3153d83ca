"""The options, progress reports and waiting that all commands for reassignments share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click
import msgspec

from floodmark.admin import reassignment
from floodmark.admin.client import Admin
from floodmark.admin.layout import Assignment, Layout, copies_needed
from floodmark.cli.output import note, print_json, print_table, say, warn
from floodmark.errors import FloodmarkError
from floodmark.protocol.extensions import IDENTIFY
from floodmark.protocol.ids import TopicPartition

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


@dataclass(frozen=True)
class MoveOptions:
    wait: bool
    throttle: int | None


class PlannedMove(msgspec.Struct):
    topic: str
    partition: int
    replicas: list[int]
    target: list[int]


def _rate(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([kmg]i?)?b?(?:/s)?", text.strip().lower())
    rate = int(float(match[1]) * _UNITS[match[2] or ""]) if match else 0
    if rate < 1:
        raise click.BadParameter("Give bytes a second, such as 500000, 10MB or 1MiB.")
    return rate


def move_options(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--no-wait", is_flag=True, help="Return once the move has begun.")
    @click.option(
        "--throttle",
        metavar="BYTES",
        callback=_rate,
        help="Copy at most this much a second on each broker, such as 10MB.",
    )
    @wraps(command)
    def run(*arguments: Any, no_wait: bool, throttle: int | None, **rest: Any) -> None:
        command(*arguments, options=MoveOptions(not no_wait, throttle), **rest)

    return run


def show_plan(layout: Layout, targets: Assignment, *, as_json: bool, dry_run: bool = False) -> None:
    planned = [PlannedMove(*key, layout.replicas[key], target) for key, target in targets.items()]
    if as_json:
        print_json(planned)
    elif planned:
        print_table(["TOPIC", "PARTITION", "FROM", "TO"], map(msgspec.structs.astuple, planned))
    if dry_run:
        note(f"This would copy {copies_needed(layout, targets)} replica(s).")


def check_leaders(layout: Layout, targets: Assignment) -> None:
    if offline := [key for key in targets if layout.leaders[key] < 0]:
        raise FloodmarkError(
            f"{offline[0][0]}-{offline[0][1]} has no leader to copy from. Start its brokers, "
            f"{layout.replicas[offline[0]]}; or "
            "`floodmark cluster forget` those that are gone for good."
        )


async def carry_out(
    admin: Admin, layout: Layout, targets: Assignment, options: MoveOptions, topic: str = ""
) -> bool:
    """Start the reassignments and, unless told not to, wait. Return True if all have ended.

    The wait also covers reassignments that were under way, of `topic` or else of every topic.
    """
    if options.throttle and (targets or layout.moving):
        await reassignment.set_throttle(admin, layout, targets, options.throttle)
    if targets:
        await reassignment.reassign(admin, targets)
    earlier = [key for key in layout.moving if key in layout.replicas and topic in ("", key[0])]
    awaited = {key: layout.replicas[key] for key in earlier} | targets
    if awaited and not options.wait:
        if options.throttle and not (await admin.connect()).supports(IDENTIFY):
            warn("Apache Kafka keeps the throttle. Run this again without --no-wait to lift it.")
        return False
    await wait_for(admin, awaited)
    if options.throttle:
        await reassignment.lift_throttle(admin, [topic] if topic else [name for name, _ in awaited])
    return True


async def wait_for(admin: Admin, targets: Assignment) -> None:
    if targets:
        note(f"Moving {len(targets)} partition(s). Ctrl-C stops the waiting, not the move.")
        await reassignment.await_reassignments(admin, targets, _print_progress)


def _print_progress(progress: reassignment.CopyProgress) -> None:
    copied, total = progress.copied_bytes / 1e6, progress.total_bytes / 1e6
    stuck = f"; {progress.stuck}" if progress.stuck else ""
    note(f"{progress.moving} partition(s) left, {copied:.1f} of {total:.1f} MB copied{stuck}")


async def cancel(
    admin: Admin, chosen: Callable[[TopicPartition, reassignment.OngoingReassignment], bool]
) -> None:
    ongoing = [
        key
        for key, move in (await reassignment.list_reassignments(admin)).items()
        if chosen(key, move)
    ]
    if not ongoing:
        say("Nothing is being moved.")
        return
    await reassignment.reassign(admin, dict.fromkeys(ongoing))
    await reassignment.lift_throttle(admin, (topic for topic, _ in ongoing))
    say(f"Cancelled the move of {len(ongoing)} partition(s). Those that had arrived stay.")
