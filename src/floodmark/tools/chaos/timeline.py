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
        self._has_ended = False

    def restart_clock(self) -> None:
        self._began = time.monotonic()

    def end(self) -> None:
        self._has_ended = True

    def add(self, text: str, *, kind: str = "") -> None:
        """Of successive lines of one `kind`, such as many writes, only the first is kept."""
        if self._has_ended or self._room_after == 0:
            return
        lines = self._after or self._before
        if kind and kind == self._latest_kind:
            at, first = lines[-1]
            lines[-1] = at, f"{first.removesuffix(', and more')}, and more"
        else:
            lines.append((time.monotonic() - self._began, text))
            self._room_after -= bool(self._after)
        self._latest_kind = kind

    def add_fault(self, text: str) -> None:
        self._latest_kind, self._room_after = "", LINES_AFTER
        self._after.append((time.monotonic() - self._began, f"FAULT: {text}"))

    def lines(self) -> list[str]:
        return [f"{at:5.2f} s  {text}" for at, text in (*self._before, *self._after)]
