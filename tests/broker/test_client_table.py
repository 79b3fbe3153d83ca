"""A broker's record of its clients stays within its bound, and forgets what is no longer recent."""

import tracemalloc
from types import SimpleNamespace

import pytest

from floodmark.broker.client_table import MAX_BYTES, MAX_UNNAMED_BYTES, Client, ClientTable, Use
from floodmark.protocol.extensions import JOINS_MINUTES, RECENT_MINUTES, UseKind

WEAK = Use(UseKind.WRITE, "orders", acks=1)


@pytest.fixture
def clock():
    clock = SimpleNamespace(now_ms=0, monotonic_ms=lambda: clock.now_ms)
    return clock


def client(id):
    return Client(id, "127.0.0.1", "librdkafka", "2.0")


@pytest.mark.parametrize(
    ("count", "padding"), [(20_000, ""), (1000, "𝄞" * 8000)], ids=["many", "long"]
)
def test_a_flood_of_clients_takes_bounded_memory_and_hides_no_weak_write(clock, count, padding):
    table = ClientTable(clock)
    table.record(client("early"), WEAK)
    assert not table.has_evicted_recent
    tracemalloc.start()
    for number in range(count):
        table.record_join(client(f"c{number}"), f"g{number}{padding}", members=1)
        table.record(client(f"c{number}"), Use(UseKind.READ, f"t{number % 100}"))
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    table.record(client("late"), WEAK)

    assert taken < MAX_BYTES + MAX_UNNAMED_BYTES
    assert table.has_evicted_recent
    assert [who for (who, use), _ in table.recent() if use == WEAK] == [None, client("late")]
    clock.now_ms += RECENT_MINUTES * 60_000
    assert (table.recent(), table.has_evicted_recent) == ([], False)


def test_only_recent_joins_count(clock):
    table = ClientTable(clock)
    table.record_join(client("a"), "g", members=7)
    for _ in range(3 * JOINS_MINUTES):
        clock.now_ms += 60_000
        table.record_join(client("a"), "g", members=2)
    ((_, activity),) = table.recent()
    assert table.joins(activity) == (JOINS_MINUTES, 2)
    assert len(activity.joins) == JOINS_MINUTES
