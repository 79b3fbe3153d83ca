"""A limit on how fast replicas outside the ISR are copied, so that a move leaves room for clients.

Replicas in the ISR are never held back: that would slow every commit.
"""

from floodmark.host.interface import Clock
from floodmark.metadata.metadata_log import MetadataLog

BURST_MS = 1000


class Throttle:
    """One for all that a broker sends, and one for all that it receives."""

    def __init__(self, clock: Clock, metadata_log: MetadataLog, broker: int, setting: str) -> None:
        self._clock = clock
        self._metadata_log = metadata_log
        self._broker = broker
        self._setting = setting
        self._credit = 0.0  # Bytes. A batch is never split, so it can run into debt.
        self._updated_ms = clock.monotonic_ms()

    def covers(self, listed: frozenset[str], partition: int) -> bool:
        is_listed = "*" in listed or f"{partition}:{self._broker}" in listed
        return is_listed and self._rate is not None

    @property
    def _rate(self) -> int | None:
        return self._metadata_log.image.throttle_rate(self._broker, self._setting)

    def allowance(self) -> int:
        """The bytes that may be copied now. With none, not even one batch may."""
        now_ms, rate = self._clock.monotonic_ms(), self._rate or 0
        earned = rate * (now_ms - self._updated_ms) / 1000
        self._credit = min(self._credit + earned, rate * BURST_MS / 1000)
        self._updated_ms = now_ms
        return max(int(self._credit), 0)

    def spend(self, size: int) -> None:
        self._credit -= size
