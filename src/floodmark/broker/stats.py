"""Counters of what a broker does, in plain numbers that cost the hot path little."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container

from floodmark.events import UNCLEAN_ELECTION, Event, EventSink, IsrChanged, LossPossible
from floodmark.protocol.batch import BatchHeader

LATENCY_BOUNDS_MS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000)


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
        self.isr_shrinks = self.isr_expansions = self.unclean_elections = 0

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
