"""The fault budget says how many replicas of a partition may lose data before a record is lost.

Without an unclean election, nothing committed may be lost while fewer than `min.insync.replicas`
replicas lack data that they once confirmed. With `flush.messages=1`, or with all replicas on one
machine, a replica confirms only what it has fsynced, so power loss spends none of the budget.
"""

from collections.abc import Iterable


class FaultBudget:
    def __init__(self, min_isr: int) -> None:
        self.damaged: dict[int, None] = {}
        self.is_exceeded = False
        self.always_flushed = True
        self._copies = min_isr  # Every committed record had at least so many copies.

    def configure(self, *, min_isr: int, flushes: bool) -> None:
        self._copies = min(self._copies, min_isr)
        self.always_flushed &= flushes
        self.is_exceeded |= len(self.damaged) >= self._copies

    def note_unclean_election(self) -> None:
        """After an unclean election, only the winner's log is known to hold the records."""
        self._copies = 1

    def spend(self, broker: int, *, synced_too: bool) -> None:
        if synced_too or not self.always_flushed:
            self.damaged[broker] = None
            self.is_exceeded |= len(self.damaged) >= self._copies

    def forget(self, brokers: Iterable[int]) -> None:
        for broker in brokers:
            self.damaged.pop(broker, None)

    def restore(self, complete: list[int], *, min_isr: int) -> None:
        """The `complete` replicas are running, are in the ISR, and hold every committed record."""
        self.forget(complete)
        if len(complete) >= min_isr:
            self._copies = min_isr
            self.is_exceeded = len(self.damaged) >= min_isr
