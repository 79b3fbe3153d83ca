"""A limit on how fast replicas are copied, so that a reassignment leaves room for clients (KIP-73).

A replica in the ISR is never throttled, because that would slow every commit.
"""

from floodmark.host.interface import Clock
from floodmark.metadata.metadata_log import MetadataLog

BURST_MS = 1000


class Throttle:
    """A broker has one for all that it sends, and one for all that it receives."""

    def __init__(self, clock: Clock, metadata_log: MetadataLog, broker: int, setting: str) -> None:
        self._clock = clock
        self._metadata_log = metadata_log
        self._broker = broker
        self._setting = setting
        self._credit = 0.0  # A batch is never split, so these bytes can go negative.
        self._updated_ms = clock.monotonic_ms()

    def applies(
        self, listed: frozenset[str], partition: int, follower: int, isr: tuple[int, ...]
    ) -> bool:
        """`listed` is the topic's setting that names the throttled replicas."""
        if not listed or follower in isr:
            return False
        is_listed = "*" in listed or f"{partition}:{self._broker}" in listed
        return is_listed and self._rate is not None

    @property
    def _rate(self) -> int | None:
        return self._metadata_log.image.throttle_rate(self._broker, self._setting)

    def allowance(self) -> int:
        """Return the bytes that may be copied now. With none, not even one batch may be."""
        now_ms, rate = self._clock.monotonic_ms(), self._rate or 0
        earned = rate * (now_ms - self._updated_ms) / 1000
        self._credit = min(self._credit + earned, rate * BURST_MS / 1000)
        self._updated_ms = now_ms
        return max(int(self._credit), 0)

    def spend(self, size: int) -> None:
        self._credit -= size
