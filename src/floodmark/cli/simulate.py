"""floodmark simulate"""

import hashlib
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from floodmark.cli.options import json_option, override_option
from floodmark.cli.output import note, print_json, print_table, say, warn
from floodmark.config.broker import BrokerConfig
from floodmark.config.setting import SettingError
from floodmark.config.sources import layer
from floodmark.local.plan import MANAGED

if TYPE_CHECKING:
    from floodmark.sim.runs import RunResult

MAX_VIOLATIONS = 100
MAX_FACTOR = 9
_MAX_TIMELINES_SHOWN = 3
_PROGRESS_S = 10


@click.command()
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The first seed."
)
@click.option(
    "--runs",
    type=click.IntRange(1, 10**9),
    metavar="K",
    help="How many consecutive seeds.  [default: 1 with --seed or --scenario, else 20]",
)
@override_option
@click.option("--scenario", metavar="NAME|FILE", help="Play this story instead of random faults.")
@click.option("--list", "list_only", is_flag=True, help="List the built-in scenarios.")
@click.option("--timeline", is_flag=True, help="Show all that happened, in a single run.")
@json_option
@click.pass_context
def simulate(
    ctx: click.Context,
    seed: int,
    runs: int | None,
    overrides: dict[str, str],
    scenario: str | None,
    list_only: bool,
    timeline: bool,
    as_json: bool,
) -> None:
    """Run the real broker under simulated faults, and check every guarantee.

    A seed always gives the same run. Exits 1 if a guarantee is broken.
    """
    from floodmark.sim.runs import run_seed, run_seeds
    from floodmark.sim.scenario import player, script

    if list_only:
        titles = {
            name: script.load(name).partition("\n")[0][2:] for name in script.built_in_names()
        }
        print_json(titles) if as_json else print_table(["SCENARIO", "SHOWS"], titles.items())
        return
    has_seed = ctx.get_parameter_source("seed") != click.core.ParameterSource.DEFAULT
    seeds = range(seed, seed + (runs or (1 if has_seed or scenario or timeline else 20)))
    if timeline and len(seeds) > 1:
        raise click.UsageError("--timeline shows one run. Leave --runs out.")
    settings = _checked(overrides)
    replay = ["floodmark", "simulate", *(f"--override={k}={v}" for k, v in overrides.items())]
    outcomes: Iterable[RunResult]
    if scenario is not None:
        text, replay = script.load(scenario), [*replay, "--scenario", scenario]
        outcomes = (
            player.play(scenario, text, seed=each, overrides=settings, whole_timeline=timeline)
            for each in seeds
        )
    elif len(seeds) == 1:
        outcomes = [run_seed(seed, settings, whole_timeline=timeline)]
    else:
        outcomes = run_seeds(seeds, settings)
    summary = _RunSummary(shlex.join(replay), show=not as_json)
    summary.add_all(outcomes, len(seeds))
    print_json(summary.as_json()) if as_json else summary.print_summary()
    if summary.violations:
        raise click.exceptions.Exit(1)


def _checked(overrides: dict[str, str]) -> dict[str, str]:
    settings = layer("--override", overrides)
    if taken := next((key for key in settings if key in MANAGED), None):
        raise SettingError(f"The simulator sets {taken} itself. Leave it out.")
    config = BrokerConfig.parse(settings)
    if config.default_replication_factor > MAX_FACTOR:
        raise SettingError(f"The simulator runs factors up to {MAX_FACTOR}. Use a lower one.")
    for warning in config.warnings:
        warn(warning)
    return settings


class _RunSummary:
    def __init__(self, replay: str, *, show: bool) -> None:
        self.violations: list[dict[str, object]] = []
        self._replay = replay
        self._show = show
        self._runs = 0
        self._cluster_time_s = 0.0
        self._counts: Counter[str] = Counter()
        self._applied: Counter[str] = Counter()
        self._excused: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._digest = hashlib.sha256()
        self._timeline: list[str] = []

    def add_all(self, outcomes: Iterable["RunResult"], total: int) -> None:
        reported_at = time.monotonic()
        for outcome in outcomes:
            self._add(outcome)
            if len(self.violations) == MAX_VIOLATIONS:
                note(f"Stopping at {MAX_VIOLATIONS} violations.")
                return
            if time.monotonic() - reported_at > _PROGRESS_S:
                reported_at = time.monotonic()
                note(f"{self._runs} of {total} runs, {len(self.violations)} violation(s)")

    def _add(self, outcome: "RunResult") -> None:
        self._runs += 1
        self._cluster_time_s += outcome.cluster_time_s
        self._counts.update(outcome.counts)
        self._applied.update(outcome.applied)
        for (guarantee, excuse), times in outcome.excused.items():
            self._excused[guarantee][excuse] += times
        self._digest.update(outcome.digest.encode())
        if self._show and outcome.timeline and len(self.violations) < _MAX_TIMELINES_SHOWN:
            say(f"Seed {outcome.seed}: {outcome.setup}")
            for line in outcome.timeline:
                say(line)
        if (failure := outcome.failure) is None:
            self._timeline = outcome.timeline
            return
        replay = f"{self._replay} --seed {outcome.seed}"
        self.violations.append(
            {
                "seed": outcome.seed,
                "guarantee": failure.guarantee,
                "detail": failure.detail,
                "time_s": failure.time_s,
                "replay": replay,
                "timeline": outcome.timeline,
            }
        )
        if self._show:
            say(f"BROKEN at {failure.time_s:.3f} s: {failure.guarantee}")
            for line in failure.detail.splitlines():
                say(f"  {line}")
            say(f"Replay it with: {replay} --timeline")
            say()

    def as_json(self) -> dict[str, object]:
        from floodmark.sim.runs import FAULT_COUNTS, RARE_STATES

        return {
            "runs": self._runs,
            "violations": self.violations,
            "digest": self._digest.hexdigest(),
            "cluster_time_s": round(self._cluster_time_s, 3),
            "faults": {name: self._counts[name] for name in FAULT_COUNTS},
            "rare_states": {name: self._counts[name] for name in RARE_STATES},
            "checks": {
                name: {"applied": times, "excused": dict(self._excused[name].most_common())}
                for name, times in sorted(self._applied.items())
            },
        } | ({"timeline": self._timeline} if self._timeline else {})

    def _print_checks(self) -> None:
        names = sorted(self._applied)
        totals = [[name, self._applied[name], self._excused[name].total()] for name in names]
        print_table(["CHECK", "APPLIED", "EXCUSED"], totals)
        say()
        if excuses := [
            [name, *each] for name in names for each in self._excused[name].most_common()
        ]:
            print_table(["CHECK", "EXCUSED BECAUSE", "TIMES"], excuses)
            say()

    def print_summary(self) -> None:
        from floodmark.sim.runs import FAULT_COUNTS, RARE_STATES

        if self._runs > 1:
            for title, names in (("FAULT", FAULT_COUNTS), ("STATE REACHED", RARE_STATES)):
                print_table([title, "TIMES"], [[name, self._counts[name]] for name in names])
                say()
            self._print_checks()
        excused = sum(excuses.total() for excuses in self._excused.values())
        say(f"{self._applied.total()} check(s) applied, {excused} excused.")
        say(
            f"{self._runs} run(s), {self._cluster_time_s / 60:.1f} min of cluster time, "
            f"{len(self.violations)} violation(s). Digest {self._digest.hexdigest()[:16]}."
        )
