"""The few lines that tell what happened around a fault."""

import time
from collections import deque

LINES_BEFORE = 4
LINES_AFTER = 6


class Timeline:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._before: deque[tuple[float, str]] = deque(maxlen=LINES_BEFORE)
        self._after: list[tuple[float, str]] = []
        self._room_after = LINES_AFTER
        self._latest_kind = ""
        self._repeats = 0
        self._has_ended = False

    def restart_clock(self) -> None:
        self._began = time.monotonic()

    def end(self) -> None:
        self._has_ended = True

    def add(self, text: str, *, kind: str = "") -> None:
        """Of successive lines of one `kind`, such as many writes, the first and last are kept."""
        if self._has_ended:
            return
        self._repeats = self._repeats + 1 if kind and kind == self._latest_kind else 0
        self._latest_kind, lines = kind, self._after or self._before
        if self._repeats > 1 and self._room_after >= 0:
            lines.pop()
            text += f", after {self._repeats - 1} more"
        elif self._after:
            self._room_after -= 1
        if self._room_after >= 0:
            lines.append((time.monotonic() - self._began, text))

    def add_fault(self, text: str) -> None:
        self._latest_kind, self._room_after = "", LINES_AFTER
        self._after.append((time.monotonic() - self._began, f"FAULT: {text}"))

    def lines(self) -> list[str]:
        return [f"{at:5.2f} s  {text}" for at, text in (*self._before, *self._after)]
