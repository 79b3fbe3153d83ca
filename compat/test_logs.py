"""Nine clients read every kind of log to its end, and get each record once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from compat.clients import ALL, client_functions
from tests.support import logs
from tests.support.cluster import Cluster
from tests.support.programs import wait_until

# These logs are written under a leader that is then killed, and are read from its successor.
FAILED_OVER = {
    "after_failover": logs.before_failover,
    "compacted_and_failed_over": logs.compacted_with_idle_producers,
    "aborted_and_failed_over": logs.with_aborted_transactions,
}
KINDS = {kind.__name__: kind for kind in logs.KINDS} | FAILED_OVER


@pytest.fixture(scope="module")
def written():
    settings = logs.PROMPT_CLEANING | {"auto.leader.rebalance.enable": False}
    with Cluster(config=settings) as cluster, ExitStack() as stack:
        by_name = {}
        for name, kind in KINDS.items():
            replicas = [2, 3, 1] if name in FAILED_OVER else [1, 2, 3]
            by_name[name] = stack.enter_context(closing(logs.LogWriter(cluster, name, replicas)))
            kind(by_name[name])
        cluster.kill(2)
        logs.go_on_after_failover(by_name["after_failover"])
        cluster.start(2)
        for log in by_name.values():
            log.wait_until_cleaned()
        yield by_name


def consume(client, log, count):
    return client_functions(client)[1](
        log.cluster.bootstrap_servers, log.name, f"{client}-{log.name}", count
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("client", ALL)
def test_reading_to_the_end(written, client, kind):
    # kafka-go ignores a response's list of aborted transactions, also from Apache Kafka.
    expected = written[kind].values(with_aborted=client == "kafka-go")
    assert consume(client, written[kind], len(expected)) == expected


@pytest.mark.parametrize("client", ALL)
def test_waiting_in_a_gap_at_the_end_of_the_log(start_cluster, client):
    cluster = start_cluster(brokers=1, config=logs.PROMPT_CLEANING)
    with closing(logs.LogWriter(cluster, "t", [1])) as log, ThreadPoolExecutor() as threads:
        kept = log.write(b"a", b"b", b"c")
        log.write(b"k")
        log.write(b"k", deletes=True)
        at_once = {"max.compaction.lag.ms": 1, "delete.retention.ms": 0}
        cluster.alter_topic("t", {"cleanup.policy": "compact", **at_once})
        log.keep_only(kept)
        fetches = cluster.delay_requests("Fetch", 1, times=5, topic="t")
        reading = threads.submit(consume, client, log, len(kept) + 1)
        wait_until(lambda: fetches.hits == 5 or reading.done(), "fetches in the gap", 90)
        log.write(b"next")
        assert reading.result() == log.values()
