"""Running the user's `--reset` and `--result`, each a shell command or a Python function."""

import asyncio
import tempfile
from collections.abc import Mapping

from floodmark.errors import FloodmarkError
from floodmark.tools.chaos.experiment import Experiment
from floodmark.tools.chaos.process import Process


async def reset(experiment: Experiment, variables: Mapping[str, str]) -> None:
    if isinstance(experiment.reset, str):
        await _run("--reset", experiment.reset, variables, experiment.timeout_s)
    elif experiment.reset:
        await asyncio.to_thread(experiment.reset)


async def result_lines(experiment: Experiment, variables: Mapping[str, str]) -> list[bytes]:
    result = experiment.result
    if isinstance(result, str):
        printed = await _run("--result", result, variables, experiment.timeout_s)
        return [line for line in printed.splitlines() if line.strip()]
    if result is None:
        return []
    items = await asyncio.to_thread(lambda: list(result()))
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
            said = " ".join(process.last_lines[-2:])
            raise FloodmarkError(f"{flag} exited with status {status}. Correct it. {said}".strip())
        printed.seek(0)
        return printed.read()
