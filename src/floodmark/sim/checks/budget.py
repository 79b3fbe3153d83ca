"""The fault budget of one partition.

Without an unclean election, nothing committed may be lost while fewer than `min.insync.replicas`
replicas lack data that they once confirmed. With `flush.messages=1`, or with all replicas on one
machine, a replica confirms only what it has fsynced, so power loss spends nothing.
"""

from collections.abc import Iterable


class Budget:
    def __init__(self, min_isr: int) -> None:
        self.damaged: dict[int, None] = {}
        self.is_exceeded = False
        self.always_flushed = True
        self._copies = min_isr  # The fewest that any committed record may have.

    def configure(self, *, min_isr: int, flushes: bool) -> None:
        self._copies = min(self._copies, min_isr)
        self.always_flushed &= flushes
        self.is_exceeded |= len(self.damaged) >= self._copies

    def note_unclean_election(self) -> None:
        """From here on only the winner's copy counts."""
        self._copies = 1

    def spend(self, broker: int, *, synced_too: bool) -> None:
        if synced_too or not self.always_flushed:
            self.damaged[broker] = None
            self.is_exceeded |= len(self.damaged) >= self._copies

    def forget(self, dropped: Iterable[int]) -> None:
        for broker in dropped:
            self.damaged.pop(broker, None)

    def restore(self, whole: Iterable[int], *, min_isr: int) -> None:
        """`whole` are running, in sync, and hold every committed record."""
        whole = list(whole)
        for broker in whole:
            self.damaged.pop(broker, None)
        if len(whole) >= min_isr:
            self._copies = min_isr
            self.is_exceeded = len(self.damaged) >= min_isr
