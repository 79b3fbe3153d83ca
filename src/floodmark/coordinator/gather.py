"""Waiting for several results by callbacks, without a task."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

T = TypeVar("T")
# This starts some work, and is given the function to call once with its result, perhaps at once.
Start = Callable[[Callable[[T], None]], None]


def gather(starts: Sequence[Start[T]], done: Callable[[list[T]], None]) -> None:
    """Start all the work. Once the last result is there, give `done` all of them in order."""
    results: dict[int, T] = {}

    def collect(index: int, result: T) -> None:
        results[index] = result
        if len(results) == len(starts):
            done([results[each] for each in range(len(starts))])

    if not starts:
        done([])
    for index, start in enumerate(starts):
        start(partial(collect, index))
