"""Counters of what a broker does, in plain numbers that cost the hot path little."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Container

from floodmark.events import UNCLEAN_ELECTION, Event, EventSink, IsrChanged, LossPossible
from floodmark.protocol.batch import BatchHeader

LATENCY_BOUNDS_MS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000)
TURN_WINDOWS_MS = {"5s": 5000, "5m": 300_000}


class LongestTurns:
    """The longest turn of the event loop in any recent stretch of time."""

    def __init__(self) -> None:
        # Each is (when it ended, its length), and is longer than all that follow it. The lengths
        # add up to little more than the widest window, so there are fewer than 1,000.
        self._turns: deque[tuple[int, int]] = deque()

    def add(self, now_ms: int, length_ms: int) -> None:
        turns, oldest_ms = self._turns, now_ms - max(TURN_WINDOWS_MS.values())
        while turns and turns[-1][1] <= length_ms:
            turns.pop()
        turns.append((now_ms, length_ms))
        while turns[0][0] < oldest_ms:
            turns.popleft()

    def longest_ms(self, since_ms: int) -> int:
        return next((length for ended_ms, length in self._turns if ended_ms >= since_ms), 0)


class BrokerStats:
    def __init__(self) -> None:
        # These three are counted by topic id.
        self.bytes_in: Counter[bytes] = Counter()
        self.records_in: Counter[bytes] = Counter()
        self.bytes_out: Counter[bytes] = Counter()
        # These two are counted by the name of the API.
        self.latencies: dict[str, list[int]] = defaultdict(
            lambda: [0] * (len(LATENCY_BOUNDS_MS) + 1)
        )
        self.total_ms: Counter[str] = Counter()
        self.events: Counter[type] = Counter()
        self.isr_shrinks = self.isr_expansions = self.unclean_elections = self.long_turns = 0
        self.turns = LongestTurns()

    def produced(self, topic: bytes, header: BatchHeader) -> None:
        self.bytes_in[topic] += header.size
        self.records_in[topic] += header.record_count

    def fetched(self, topic: bytes, size: int) -> None:
        self.bytes_out[topic] += size

    def keep_only(self, topics: Container[bytes]) -> None:
        for counts in (self.bytes_in, self.records_in, self.bytes_out):
            for gone in [id for id in counts if id not in topics]:
                del counts[gone]

    def served(self, api: str, elapsed_ms: int) -> None:
        self.latencies[api][bisect_left(LATENCY_BOUNDS_MS, elapsed_ms)] += 1
        self.total_ms[api] += elapsed_ms

    def counting(self, emit: EventSink) -> EventSink:
        def count_and_emit(event: Event) -> None:
            self._count(event)
            emit(event)

        return count_and_emit

    def _count(self, event: Event) -> None:
        self.events[type(event)] += 1
        self.unclean_elections += (
            isinstance(event, LossPossible) and event.cause == UNCLEAN_ELECTION
        )
        if isinstance(event, IsrChanged):
            self.isr_shrinks += bool(set(event.old) - set(event.new))
            self.isr_expansions += bool(set(event.new) - set(event.old))
