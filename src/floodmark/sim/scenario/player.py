"""The player runs a scenario, checks every guarantee throughout, and heals all at the end."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

from floodmark.config.setting import SettingError, closest, quoted
from floodmark.errors import FloodmarkError
from floodmark.sim.checks.verdicts import Guarantee
from floodmark.sim.cluster import SimCluster
from floodmark.sim.runs import RunResult, result_of
from floodmark.sim.scenario.context import ScenarioContext
from floodmark.sim.scenario.facts import FACTS
from floodmark.sim.scenario.script import ScenarioStep, StepError, parse_line
from floodmark.sim.scenario.steps import STEPS
from floodmark.sim.world.scheduler import MS, SECOND

STEP_TIME = 100 * MS  # So much time passes after every step.
EXPECTATION_TIMEOUT = 2 * SECOND  # A step's expectations must come true within this time.


def play(
    name: str,
    text: str,
    *,
    seed: int = 0,
    overrides: dict[str, str] | None = None,
    whole_timeline: bool = False,
) -> RunResult:
    steps = _parse(name, text)
    cluster = SimCluster(seed)
    ctx = ScenarioContext(cluster, overrides or {})
    with cluster.running():
        for step in steps:
            if cluster.violation is None:
                with _at(name, step.line):
                    _perform(ctx, step)
        cluster.check_recovery()
    return result_of(cluster, seed, name, whole_timeline=whole_timeline)


@contextmanager
def _at(name: str, line: int) -> Iterator[None]:
    try:
        yield
    except (StepError, SettingError) as error:
        raise FloodmarkError(f"Line {line} of {name}: {str(error).rstrip('.')}.") from None


def _parse(name: str, text: str) -> list[ScenarioStep]:
    steps = []
    for number, line in enumerate(text.splitlines(), start=1):
        with _at(name, number):
            if step := parse_line(number, line):
                _check(step)
                steps.append(step)
    if not steps:
        raise FloodmarkError(f"{name} has no steps. Begin with one such as: start 1,2,3")
    return steps


def _check(step: ScenarioStep) -> None:
    _check_known("step", step.verb, list(STEPS))
    for fact in step.expected:
        _check_known("fact", fact.partition(".")[0], list(FACTS))
    signature = inspect.signature(STEPS[step.verb])
    try:
        signature.bind(None, *step.words, **step.options)
    except TypeError:
        _, *parameters = signature.parameters.values()
        raise StepError(f"write {' '.join([step.verb, *map(_usage, parameters)])}") from None


def _check_known(kind: str, name: str, known: list[str]) -> None:
    if name not in known:
        guess = closest(name, known, similarity=0.6)
        cure = f"did you mean {guess}" if guess else f"use one of {', '.join(sorted(known))}"
        raise StepError(f"there is no {kind} {quoted(name)}; {cure}")


def _usage(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_KEYWORD:
        return "[KEY=VALUE]..."
    if parameter.kind is parameter.KEYWORD_ONLY:
        return f"[{parameter.name}=...]"
    name = parameter.name.upper()
    return name if parameter.default is parameter.empty else f"[{name}]"


def _perform(ctx: ScenarioContext, step: ScenarioStep) -> None:
    cluster = ctx.cluster
    cluster.trace.note("STEP", step.text)
    STEPS[step.verb](ctx, *step.words, **step.options)
    cluster.scheduler.run_for(STEP_TIME)
    unmet: list[str] = []

    def are_met() -> bool:
        unmet[:] = filter(None, (_unmet(ctx, *each) for each in step.expected.items()))
        return not unmet

    if step.expected:
        cluster.verdicts.checking(Guarantee.EXPECTATION)
    if not cluster.scheduler.run_until(are_met, limit=EXPECTATION_TIMEOUT, step=STEP_TIME):
        cluster.report(Guarantee.EXPECTATION, f"line {step.line}: {'; '.join(unmet)}")


def _unmet(ctx: ScenarioContext, name: str, expected: str) -> str:
    fact, _, subject = name.partition(".")
    found = FACTS[fact](ctx, subject)
    if fact == "said":
        return "" if expected in found else f"{name} never has {quoted(expected)}"
    return "" if found.lower() == expected.lower() else f"{name} is {found}, not {expected}"
