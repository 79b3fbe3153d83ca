"""Exponential back-off between the retries of an operation that keeps failing."""


class Backoff:
    """Delays that start at `first_ms` and double up to `max_ms`. The caller does the waiting."""

    def __init__(self, first_ms: int, max_ms: int) -> None:
        self._first_ms = first_ms
        self._max_ms = max_ms
        self.delay_ms = 0
        """The last delay that `next_ms` returned, or 0 if it returned none since the last reset."""

    def next_ms(self) -> int:
        """Return how long to wait after one more failure."""
        self.delay_ms = min(2 * self.delay_ms or self._first_ms, self._max_ms)
        return self.delay_ms

    def reset(self) -> None:
        self.delay_ms = 0
