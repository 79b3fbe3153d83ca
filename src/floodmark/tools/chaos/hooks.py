"""Running the user's `--reset` and `--result`, each a shell command or a Python function."""

import asyncio
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress

from floodmark.errors import FloodmarkError
from floodmark.tools.chaos.comparison import Output
from floodmark.tools.chaos.experiment import Experiment
from floodmark.tools.chaos.process import Process

_RETRY_S = 0.05


class HookError(FloodmarkError):
    """The command has failed."""


async def reset(experiment: Experiment, variables: Mapping[str, str]) -> None:
    if isinstance(experiment.reset, str):
        await _run("--reset", experiment.reset, variables, experiment.timeout_s)
    elif experiment.reset:
        await asyncio.to_thread(experiment.reset)


async def result_before(experiment: Experiment, variables: Mapping[str, str]) -> list[Output]:
    """A query may fail before the application has made its table, and then there is no result."""
    with suppress(HookError):
        return [Output(None, None, line) for line in await _lines(experiment, variables)]
    return []


async def result(experiment: Experiment, variables: Mapping[str, str]) -> list[Output]:
    """A failure is retried for a while, since the application may hold a lock."""
    deadline = time.monotonic() + 2 * experiment.settle_s
    while True:
        try:
            return [Output(None, None, line) for line in await _lines(experiment, variables)]
        except HookError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_S)


async def _lines(experiment: Experiment, variables: Mapping[str, str]) -> list[bytes]:
    result = experiment.result
    if isinstance(result, str):
        printed = await _run("--result", result, variables, experiment.timeout_s)
        return [line for line in printed.splitlines() if line.strip()]
    if result is None:
        return []
    try:
        items = await asyncio.to_thread(lambda: list(result()))
    except Exception as error:
        raise HookError(f"The result function raised {error!r}. Correct it.") from error
    return [each if isinstance(each, bytes) else str(each).encode() for each in items]


async def _run(flag: str, command: str, variables: Mapping[str, str], limit_s: float) -> bytes:
    with tempfile.TemporaryFile() as printed:
        process = Process(["/bin/sh", "-c", command], variables, stdout=printed.fileno())
        try:
            status = await process.wait(limit_s)
        finally:
            process.kill()
        if status is None:
            raise FloodmarkError(f"{flag} took over {limit_s:g} s. Raise --timeout.")
        if status:
            said = " ".join(map(str.strip, process.last_lines))
            raise HookError(f"{flag} exited with status {status}. Correct it. {said}".strip())
        printed.seek(0)
        return printed.read()
