"""How far pipelined `acks=all` writes may run ahead of the followers.

Kafka serves one request of a connection at a time, so a producer cannot outrun replication. We
append a connection's next request while its last one waits, which is faster. Without a bound, one
producer could then append more than healthy followers copy in `replica.lag.time.max.ms`.
"""

# Writes may be this many full fetches ahead. That keeps a follower busy, and its lag small.
FETCHES_AHEAD = 4


class CommitWindow:
    """Tells in constant time and memory whether a partition has too much that is uncommitted."""

    __slots__ = ("_fetch_ends", "_pending_bytes")

    def __init__(self) -> None:
        # Each of the latest runs of batches that fill one follower fetch ends at such an offset.
        self._fetch_ends = (0,) * FETCHES_AHEAD
        self._pending_bytes = 0

    def note_append(self, size: int, end_offset: int, *, fetch_bytes: int) -> None:
        self._pending_bytes += size
        if self._pending_bytes >= fetch_bytes:
            self._fetch_ends = (*self._fetch_ends[1:], end_offset)
            self._pending_bytes = 0

    def is_full(self, high_watermark: int) -> bool:
        return high_watermark < self._fetch_ends[0]
