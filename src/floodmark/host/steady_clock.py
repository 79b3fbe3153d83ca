"""A broker's wall clock, guarded so that a jump cannot expire anything.

The monotonic clock says where the wall clock should be. When the two disagree, either reading may
be right, so timestamps take the later and expiry takes the earlier. Both choices can only make data
live longer. A jump that lasts for `HOLD_MS` is taken to be a correction.
"""

from floodmark.events import ClockJumped, EventSink
from floodmark.host.interface import Clock

HOLD_MS = 300_000
TOLERANCE_MS = 60_000  # A smaller step is accepted at once.
CHECK_INTERVAL_MS = 1000


class SteadyClock:
    """This `Clock` gives `wall_ms` for timestamps. Code that expires data must use `expiry_ms`."""

    def __init__(self, clock: Clock, emit: EventSink) -> None:
        self.monotonic_ms = clock.monotonic_ms
        self.call_later = clock.call_later
        self.sleep = clock.sleep
        self.timeout = clock.timeout
        self._clock = clock
        self._emit = emit
        # Offsets are wall time less monotonic time, so they change only when the wall clock jumps.
        self._trusted_offset_ms = clock.wall_ms() - clock.monotonic_ms()
        self._jumped_offset_ms: int | None = None
        self._jumped_at_ms = 0

    def resume_from(self, trusted_ms: int) -> None:
        """Call this at start, with the last time that the cluster trusted.

        A starting broker cannot tell a long stop from a wrong clock, so it treats both as a jump.
        """
        self._trusted_offset_ms = trusted_ms - self.monotonic_ms()

    def wall_ms(self) -> int:
        return max(self._readings())

    def expiry_ms(self) -> int:
        return min(self._readings())

    async def watch(self) -> None:
        """Read the clock regularly, or two brief jumps could be mistaken for one lasting jump."""
        while True:
            self._readings()
            await self.sleep(CHECK_INTERVAL_MS)

    def _readings(self) -> tuple[int, int]:
        """Return the machine's time, and what that time would be without an unconfirmed jump."""
        wall_ms, now_ms = self._clock.wall_ms(), self.monotonic_ms()
        offset_ms, jumped_ms = wall_ms - now_ms, self._jumped_offset_ms
        if abs(offset_ms - self._trusted_offset_ms) > TOLERANCE_MS:
            if jumped_ms is None or abs(offset_ms - jumped_ms) > TOLERANCE_MS:
                self._jumped_offset_ms, self._jumped_at_ms = offset_ms, now_ms
                seconds = (offset_ms - self._trusted_offset_ms) // 1000
                self._emit(ClockJumped(seconds, HOLD_MS // 60_000))
            if now_ms - self._jumped_at_ms < HOLD_MS:
                return wall_ms, now_ms + self._trusted_offset_ms
        self._trusted_offset_ms, self._jumped_offset_ms = offset_ms, None
        return wall_ms, wall_ms
