"""The two runs without faults, which say what the right result is."""

import shlex
from collections import Counter

from floodmark.config.setting import quoted
from floodmark.errors import FloodmarkError
from floodmark.tools.chaos.cluster import ClusterFactory
from floodmark.tools.chaos.comparison import compare, has_part, steady_parts, tally
from floodmark.tools.chaos.experiment import Experiment
from floodmark.tools.chaos.faults import no_fault
from floodmark.tools.chaos.run import LeftoverError, Outcome, Reference, run_once


class ApplicationError(FloodmarkError):
    """The application does not work even without faults. `printed` has its last lines."""

    def __init__(self, message: str, printed: list[str]) -> None:
        super().__init__(message)
        self.printed = printed
        for line in printed:
            self.add_note(line)


async def first_run(clusters: ClusterFactory) -> tuple[Reference, Outcome]:
    experiment, outcome = clusters.experiment, await run_once(clusters, no_fault, None)
    _check_finished(experiment, outcome)
    if not outcome.outputs:
        written = ", ".join(outcome.habits.written_topics) or "no topic"
        raise ApplicationError(
            f"Without faults the result is empty, so nothing can be lost. The application wrote to "
            f"{written}. Correct --output or --result. If it is slow after its last commit, raise "
            "--settle.",
            outcome.last_lines,
        )
    for part in experiment.compared:
        if not any(has_part(each, part) for each in outcome.outputs):
            example = next(iter(tally(outcome.outputs[:1], ())))
            raise FloodmarkError(
                f"The result has no `{part}`. Correct --compare. It begins: {example}"
            )
    result = tally(outcome.outputs, experiment.compared)
    lines = Counter({each: count for each, count in result.items() if each.topic is None})
    if lines and not lines - outcome.before:
        raise LeftoverError(lines)
    return Reference(result, outcome.habits, outcome.before, outcome.needed_whole_input), outcome


async def check_repeatable(clusters: ClusterFactory, reference: Reference, first: Outcome) -> None:
    experiment, second = clusters.experiment, await run_once(clusters, no_fault, reference)
    _check_finished(experiment, second)
    difference = compare(reference.result, tally(second.outputs, experiment.compared))
    if not any(difference):
        return
    only_first, only_second = difference.lost, difference.doubled + difference.unexpected
    examples = " ".join(
        f"Only the {name} has `{next(iter(only))}`."
        for name, only in (("first", only_first), ("second", only_second))
        if only
    )
    if steady := steady_parts(first.outputs, second.outputs):
        flags = shlex.join(word for part in steady for word in ("--compare", part))
        cure = f"Compare only what stays the same and tells records apart, from: {flags}"
    else:
        cure = (
            "Compare only keys with --compare key, or fields of a JSON value with --compare "
            "value.FIELD. If it keeps state between runs, give a --reset that removes it."
        )
    raise FloodmarkError(
        f"The output is not repeatable: two runs without faults differ. {examples} {cure}"
    )


def _check_finished(experiment: Experiment, outcome: Outcome) -> None:
    habits, group = outcome.habits, experiment.group
    if not (outcome.obstacle or outcome.unfinished):
        return
    problem = outcome.obstacle or f"it made no progress for {experiment.timeout_s:g} s"
    inputs = ", ".join(experiment.inputs)
    if not habits.has_connected and outcome.obstacle:
        cure = f"Correct that first. Its brokers are in {' and '.join(experiment.variables)}."
    elif not habits.has_connected:
        cure = (
            f"It never fetched or joined a group. Check that it reads {inputs}, and that it takes "
            f"its brokers from {' or '.join(experiment.variables)}. --env names another variable."
        )
    elif group not in habits.groups and habits.groups:
        others = ", ".join(map(quoted, habits.groups))
        cure = f"It uses the group {others}, not {quoted(group)}. Correct --group."
    elif outcome.obstacle:
        cure = "Correct that first."
    elif habits.first_fetched_at is None:
        cure = f"It read nothing from {inputs}. Correct --input, or raise --timeout."
    else:
        cure = (
            f"The wait was for {outcome.unfinished}. It must commit its offsets to Kafka while it "
            "runs, and then fall silent. If it is only slow, raise --timeout."
        )
    raise ApplicationError(
        f"The application does not work even without faults: {problem}. {cure}", outcome.last_lines
    )
