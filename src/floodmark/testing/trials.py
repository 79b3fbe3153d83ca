"""`floodmark chaos` as a function, for a test."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from floodmark.admin.json_records import JsonRecord, to_json
from floodmark.errors import FloodmarkError
from floodmark.testing.values import Data, as_record, as_settings
from floodmark.tools.chaos.experiment import (
    DEFAULT_SETTLE_S,
    DEFAULT_TIMEOUT_S,
    Experiment,
    read_input,
)
from floodmark.tools.chaos.report import ChaosReport

Input = str | os.PathLike[str] | Iterable[Data | tuple[Data, Data]]


def chaos(
    command: Sequence[str | os.PathLike[str]],
    *,
    input: Mapping[str, Input],
    group: str,
    output: str | Sequence[str] = (),
    result: str | Callable[[], Iterable[object]] | None = None,
    reset: str | Callable[[], object] | None = None,
    env: str | Sequence[str] = "KAFKA_BOOTSTRAP_SERVERS",
    compare: str | Sequence[str] = (),
    faults: str | Sequence[str] = (),
    skip: str | Sequence[str] = (),
    partitions: int = 1,
    topics: Mapping[str, int | None] | None = None,
    config: Mapping[str, object] | None = None,
    settle: float = DEFAULT_SETTLE_S,
    timeout: float = DEFAULT_TIMEOUT_S,
) -> ChaosReport:
    """Run the command once for each fault, and report what each lost or doubled.

    An input is a file, or the records themselves: values, or pairs of a key and a value.
    """
    from floodmark.tools.chaos.trials import choose_faults, run_trials

    if isinstance(command, str):
        raise FloodmarkError('Give the command as a list, such as ["python", "app.py"].')
    chosen = choose_faults(_as_list(faults), _as_list(skip))
    experiment = Experiment(
        command=[os.fspath(word) for word in command],
        group=group,
        inputs={topic: _records(each) for topic, each in input.items()},
        outputs=_as_list(output),
        result=result,
        reset=reset,
        variables=_as_list(env),
        partitions=partitions,
        topics=topics or {},
        settings=as_settings(config),
        compared=_as_list(compare),
        settle_s=settle,
        timeout_s=timeout,
    )
    repeat = 'chaos(..., faults="{}")'.format
    return asyncio.run(run_trials(experiment, chosen, repeat=repeat, progress=print))


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _records(given: Input) -> list[JsonRecord]:
    if isinstance(given, str | os.PathLike):
        return read_input(Path(given))[0]
    records = []
    for each in given:
        key, value = each if isinstance(each, tuple) else (None, each)
        record = as_record(value, key, None, None)
        records.append(JsonRecord(key=to_json(record.key), value=to_json(record.value)))
    return records
