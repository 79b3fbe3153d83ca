"""floodmark verify"""

import signal
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from floodmark.admin.client import Target
from floodmark.cli.options import TEXT, json_option, seconds_option
from floodmark.cli.output import note, print_json, print_table, say, warn
from floodmark.cli.remote import talks_to_cluster

if TYPE_CHECKING:
    from floodmark.tools.verify import VerifyReport
    from floodmark.tools.verify.workload import VerifyWorkload

MAX_RECORDS = 100_000_000  # Each record takes 24 bytes of memory.
_PROGRESS_S = 2
_SHOWN_ANOMALIES = 50


@click.command()
@click.option("--topic", type=TEXT, help="Write to this existing topic.  [default: one of its own]")
@seconds_option("--duration")
@click.option(
    "--rate",
    type=click.IntRange(1, 1_000_000),
    default=1000,
    show_default=True,
    help="Records a second.",
)
@click.option("--consumers", type=click.IntRange(0, 32), default=3, show_default=True)
@seconds_option("--timeout", "How long to wait for the cluster to come back at the end.")
@click.option(
    "--transactions",
    is_flag=True,
    help="Also relay the records to a second topic in transactions, and check for exactly once.",
)
@json_option
@talks_to_cluster(passes_settings_on=True)
def verify(
    target: Target,
    topic: str | None,
    duration: float,
    rate: int,
    consumers: int,
    timeout: float,
    transactions: bool,
    as_json: bool,
) -> None:
    """Write and read while you break a cluster, then check that nothing was lost.

    Works on any Kafka-compatible cluster. Ctrl-C ends the writing early, and still checks.
    """
    from floodmark.tools import verify as checker

    if duration * rate > MAX_RECORDS:
        raise click.UsageError(f"That is over {MAX_RECORDS:,} records. Lower --rate or --duration.")
    if transactions and topic is not None:
        raise click.UsageError("--transactions makes its own topics. Leave out --topic.")
    writing = _WritePhase(duration)
    with ExitStack() as held:
        name = held.enter_context(checker.temporary_topic(target, warn)) if topic is None else topic
        output = held.enter_context(checker.temporary_topic(target, warn)) if transactions else None
        note(f"Writing to {name} for {duration:g} s. Break the cluster now.")
        report = checker.verify(
            target,
            name,
            keep_writing=writing.keep_writing,
            on_read_back=writing.end,
            consumers=consumers,
            rate=rate,
            timeout_s=timeout,
            output=output,
        )
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if report.anomalies or (report.transactions and report.transactions.faults):
        raise click.exceptions.Exit(1)


class _WritePhase:
    def __init__(self, duration_s: float) -> None:
        self._duration_s = duration_s
        self._began: float | None = None
        self._next_note_s = _PROGRESS_S

    def keep_writing(self, workload: "VerifyWorkload") -> bool:
        if self._began is None:
            self._began = time.monotonic()
            _on_signals(self._end_early)
        elapsed_s = time.monotonic() - self._began
        if elapsed_s >= self._next_note_s:
            self._next_note_s += _PROGRESS_S
            acknowledged = sum(history.acknowledged for history in workload.histories.values())
            note(
                f"{elapsed_s:5.0f} s  {acknowledged} acknowledged, {workload.unanswered} waiting, "
                f"longest gap {workload.longest_gap_s:.1f} s"
            )
        return elapsed_s < self._duration_s

    def _end_early(self, *_: object) -> None:
        self._duration_s = 0

    def end(self) -> None:
        _on_signals(signal.default_int_handler)
        note("Reading everything back.")


def _on_signals(handler: "signal._HANDLER") -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _print_report(report: "VerifyReport") -> None:
    from floodmark.tools.verify.history import MEANINGS

    say(
        f"{report.acknowledged} acknowledged: {report.lost} lost, {report.duplicated} duplicated, "
        f"{report.reordered} reordered, {report.divergent} divergent."
    )
    say(f"Longest gap in writes: {report.longest_write_gap_s:.2f} s.")
    if report.unknown:
        say(f"{report.unknown} write(s) had an unknown outcome, which is no fault.")
    if report.expired:
        say(f"{report.expired} record(s) were removed by retention before they could be checked.")
    if found := report.transactions:
        say(
            f"{found.committed} transactions committed, {found.aborted} aborted, {found.unknown} "
            f"unknown: {found.aborted_reads} aborted reads, {found.torn} torn transactions, "
            f"{found.lost_results} lost and {found.doubled_results} doubled results."
        )
    if not report.anomalies:
        say("That is not exactly once." if found and found.faults else "No anomaly.")
        return
    rows = [
        [each.kind, each.partition, f"{each.first_offset}-{each.last_offset}", MEANINGS[each.kind]]
        for each in report.anomalies[:_SHOWN_ANOMALIES]
    ]
    print_table(["ANOMALY", "PARTITION", "OFFSETS", "MEANING"], rows)
    if len(report.anomalies) > _SHOWN_ANOMALIES:
        say(f"There are {len(report.anomalies) - _SHOWN_ANOMALIES} more; --json lists them all.")
