"""floodmark chaos"""

import asyncio
import shlex
import signal
import sys
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any

import click

from floodmark.admin.json_records import JsonRecord
from floodmark.cli.options import (
    NAME,
    SECONDS,
    json_option,
    override_option,
    topics_option,
    variables_option,
)
from floodmark.cli.output import note, print_json, printable, say
from floodmark.errors import FloodmarkError
from floodmark.tools.chaos.experiment import (
    DEFAULT_SETTLE_S,
    DEFAULT_TIMEOUT_S,
    Experiment,
    read_input,
)
from floodmark.tools.chaos.faults import FAULTS
from floodmark.tools.chaos.reference import ApplicationError
from floodmark.tools.chaos.report import DEFAULT_EXPECTED, VERDICTS, ChaosReport, Verdict
from floodmark.tools.chaos.trials import choose_faults, run_trials

_FAULT_LIST = "\b\nFaults:\n" + "\n".join(f"  {n:<20}{each.title}" for n, each in FAULTS.items())


@click.command(epilog=_FAULT_LIST, context_settings={"allow_interspersed_args": False})
@click.option(
    "--input",
    "inputs",
    multiple=True,
    required=True,
    metavar="TOPIC=FILE",
    help='What the application reads: a value a line, or {"key": ..., "value": ...} a line. '
    "May be repeated.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    type=NAME,
    metavar="TOPIC",
    help="A topic that it writes. May be repeated.",
)
@click.option("--group", required=True, type=NAME, help="Its consumer group.")
@click.option("--result", metavar="CMD", help="A shell command that prints its work, a line each.")
@click.option("--reset", metavar="CMD", help="A shell command to run before each trial.")
@variables_option
@click.option(
    "--expect",
    type=click.Choice(VERDICTS),
    default=DEFAULT_EXPECTED,
    show_default=True,
    help="Exit 1 below this.",
)
@click.option(
    "--compare",
    "compared",
    multiple=True,
    metavar="PART",
    help="Compare only key, value, or a JSON field such as value.id. May be repeated.",
)
@click.option("--fault", "only", multiple=True, metavar="NAME", help="Try only such faults.")
@click.option("--skip", "skipped", multiple=True, metavar="NAME", help="Leave such faults out.")
@click.option("--partitions", type=int, default=1, show_default=True, help="Of each topic.")
@topics_option
@override_option
@click.option(
    "--settle",
    "settle_s",
    type=SECONDS,
    default=DEFAULT_SETTLE_S,
    show_default=True,
    metavar="SECONDS",
    help="After the last commit, wait so long for a missing record.",
)
@click.option(
    "--timeout",
    "timeout_s",
    type=SECONDS,
    default=DEFAULT_TIMEOUT_S,
    show_default=True,
    metavar="SECONDS",
    help="It is stuck after so long without a commit.",
)
@json_option
@click.argument("command", nargs=-1, required=True)
def chaos(
    inputs: tuple[str, ...],
    overrides: dict[str, str],
    only: tuple[str, ...],
    skipped: tuple[str, ...],
    expect: Verdict,
    as_json: bool,
    **given: Any,
) -> None:
    """Tell whether an application loses or doubles records.

    COMMAND runs once for each fault, on a fresh cluster, and its result is compared with that of
    a run without faults.

    \b
      floodmark chaos --input orders=orders.txt --output invoices --group billing -- python app.py
    """
    try:
        faults = choose_faults(only, skipped)
        experiment = Experiment(inputs=_read_inputs(inputs), settings=overrides, **given)
    except FloodmarkError as error:
        raise click.UsageError(printable(str(error))) from None
    words = _without_fault_flags(sys.argv[sys.argv.index("chaos") + 1 :], given["command"])

    def repeat(fault: str) -> str:
        return shlex.join(["floodmark", "chaos", *words, "--fault", fault, "--", *given["command"]])

    try:
        report = asyncio.run(
            _until_signal(run_trials(experiment, faults, repeat=repeat, progress=note))
        )
    except ApplicationError as error:
        for line in ["The application printed:", *error.printed] if error.printed else ():
            note(f"| {line}")
        raise
    except asyncio.CancelledError:
        raise click.Abort from None
    note("")
    if as_json:
        print_json(report)
    else:
        for line in report.lines(expect):
            say(line)
    if not report.meets(expect):
        raise click.exceptions.Exit(1)


async def _until_signal(work: Awaitable[ChaosReport]) -> ChaosReport:
    """A signal cancels the work between two steps, so that it can remove what it has started."""
    task = asyncio.ensure_future(work)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    return await task


def _read_inputs(arguments: Sequence[str]) -> dict[str, list[JsonRecord]]:
    inputs: dict[str, list[JsonRecord]] = {}
    for argument in arguments:
        topic, _, file = argument.partition("=")
        if not (topic and file):
            raise click.UsageError(f"Write --input TOPIC=FILE, not {argument!r}.")
        records, are_described = read_input(Path(file).expanduser())
        form = "as its JSON describes them" if are_described else "each line a value"
        note(f"Topic {topic} gets {len(records)} record(s) from {file}, {form}.")
        inputs.setdefault(topic, []).extend(records)
    return inputs


def _without_fault_flags(arguments: list[str], command: Sequence[str]) -> list[str]:
    words, given = [], iter(arguments[: -len(command)])
    for word in given:
        if word in ("--fault", "--skip"):
            next(given)
        elif word != "--" and not word.startswith(("--fault=", "--skip=")):
            words.append(word)
    return words
