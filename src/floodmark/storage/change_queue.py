"""Collecting what has changed during one turn of the event loop, to act on it once."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class ChangeQueue(Generic[T]):
    """`process` is never called from `add`, so whoever adds an item cannot be re-entered."""

    def __init__(self, process: Callable[[dict[T, None]], None]) -> None:
        self._process = process
        self._items: dict[T, None] = {}

    def add(self, item: T) -> None:
        if not self._items:
            asyncio.get_running_loop().call_soon(self._end_turn)
        self._items[item] = None

    def _end_turn(self) -> None:
        items, self._items = self._items, {}
        self._process(items)
