"""What the commands that move replicas share: their options, their progress and their waiting."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click
import msgspec

from floodmark.admin import moves
from floodmark.admin.client import Admin
from floodmark.admin.layout import Assignment, Layout
from floodmark.cli.output import note, print_json, print_table, say, warn
from floodmark.errors import FloodmarkError
from floodmark.protocol.extensions import IDENTIFY
from floodmark.protocol.ids import TopicPartition

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


@dataclass(frozen=True)
class Pace:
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


def pace_options(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--no-wait", is_flag=True, help="Return once the move has begun.")
    @click.option(
        "--throttle",
        metavar="BYTES",
        callback=_rate,
        help="Copy at most this much a second on each broker, such as 10MB.",
    )
    @wraps(command)
    def run(*arguments: Any, no_wait: bool, throttle: int | None, **rest: Any) -> None:
        command(*arguments, pace=Pace(not no_wait, throttle), **rest)

    return run


def show_plan(layout: Layout, targets: Assignment, *, as_json: bool) -> None:
    planned = [PlannedMove(*key, layout.replicas[key], target) for key, target in targets.items()]
    if as_json:
        print_json(planned)
    elif planned:
        print_table(["TOPIC", "PARTITION", "FROM", "TO"], map(msgspec.structs.astuple, planned))


def check_leaders(layout: Layout, targets: Assignment) -> None:
    if offline := [key for key in targets if layout.leaders[key] < 0]:
        raise FloodmarkError(
            f"{offline[0][0]}-{offline[0][1]} has no leader to copy from. Start its brokers, "
            f"{layout.replicas[offline[0]]}; or "
            "`floodmark cluster forget` those that are gone for good."
        )


async def begin(admin: Admin, layout: Layout, targets: Assignment, pace: Pace) -> None:
    if pace.throttle and (targets or layout.moving):
        await moves.set_throttle(admin, layout, targets, pace.throttle)
    if targets:
        await moves.reassign(admin, targets)


async def see_through(
    admin: Admin, targets: Assignment, pace: Pace, topics: Iterable[str] = ()
) -> bool:
    """False if it is left to go on by itself. `topics` may have a throttle from before."""
    if not pace.wait and targets:
        if pace.throttle and not (await admin.connect()).supports(IDENTIFY):
            warn("Apache Kafka keeps the throttle. Run this again without --no-wait to lift it.")
        return False
    if targets:
        note(f"Moving {len(targets)} partition(s). Ctrl-C stops the waiting, not the move.")
        await moves.await_moves(admin, targets, _tell)
    if pace.throttle:
        await moves.lift_throttle(admin, [*topics, *(topic for topic, _ in targets)])
    return True


def _tell(progress: moves.Progress) -> None:
    copied, total = progress.copied_bytes / 1e6, progress.total_bytes / 1e6
    stuck = f"; {progress.stuck}" if progress.stuck else ""
    note(f"{progress.moving} partition(s) left, {copied:.1f} of {total:.1f} MB copied{stuck}")


async def cancel(admin: Admin, chosen: Callable[[TopicPartition, moves.Ongoing], bool]) -> None:
    ongoing = [key for key, move in (await moves.ongoing_moves(admin)).items() if chosen(key, move)]
    if not ongoing:
        say("Nothing is being moved.")
        return
    await moves.reassign(admin, dict.fromkeys(ongoing))
    await moves.lift_throttle(admin, (topic for topic, _ in ongoing))
    say(f"Cancelled the move of {len(ongoing)} partition(s). Those that had arrived stay.")
