"""Assembles and compiles one Python function. Its text comes from layouts, never from a peer."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any


class FunctionSource:
    def __init__(self, parameters: str, **scope: object) -> None:
        self._lines = [f"def function({parameters}):"]
        self._scope = scope
        self._depth = 1
        self._serial = count()

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(opening)
        self._depth += 1
        length = len(self._lines)
        yield
        if len(self._lines) == length:
            self.add("pass")
        self._depth -= 1

    def variable(self, stem: str) -> str:
        return f"{stem}_{next(self._serial)}"

    def constant(self, stem: str, value: object) -> str:
        name = self.variable(stem)
        self._scope[name] = value
        return name

    def compile(self, title: str) -> Any:
        exec(compile("\n".join(self._lines), f"<{title}>", "exec"), self._scope)
        return self._scope["function"]
