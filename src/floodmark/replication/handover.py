"""The pause in writes that lets a successor catch up, so that a planned move loses nothing."""

from floodmark.host.interface import NEVER

PAUSE_LIMIT_MS = 1000
SETTLE_MS = 200  # How long to let waiting writes commit, so that their clients need not retry.
RETRY_MS = 5000


class Handover:
    def __init__(self) -> None:
        # While the proposal's outcome is unknown it may land at any time, pause or no pause.
        self.in_doubt = False
        self._paused_ms = NEVER

    def try_pause(self, now_ms: int) -> bool:
        """Start a pause, unless the last attempt was so recent that writes would starve."""
        if now_ms - self._paused_ms < PAUSE_LIMIT_MS + RETRY_MS:
            return False
        self._paused_ms = now_ms
        return True

    def is_paused(self, now_ms: int) -> bool:
        return now_ms - self._paused_ms < PAUSE_LIMIT_MS

    def has_settled(self, now_ms: int) -> bool:
        return now_ms - self._paused_ms >= SETTLE_MS
