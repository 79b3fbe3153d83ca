"""A real member of a consumer group, which polls in a thread and commits what it reads."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

from confluent_kafka import Consumer

_QUICK = {
    "classic": {"heartbeat.interval.ms": 100, "session.timeout.ms": 120_000},
    "consumer": {},
}


@contextmanager
def member(servers, group, topic, protocol="classic", **settings):
    """Yield an object with the `values` read, and counts of `assignments` and `revocations`."""
    seen, is_over = SimpleNamespace(values=[], assignments=0, revocations=0), threading.Event()
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": group,
            "group.protocol": protocol,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 50,
            "fetch.wait.max.ms": 50,
            "log_level": 0,
            **_QUICK[protocol],
            **{key.replace("_", "."): value for key, value in settings.items()},
        }
    )

    def count_assignment(*_):
        seen.assignments += 1

    def count_revocation(*_):
        seen.revocations += 1

    def poll():
        while not is_over.is_set():
            if (message := consumer.poll(0.05)) is not None and not message.error():
                seen.values.append(message.value())
        consumer.close()

    consumer.subscribe([topic], on_assign=count_assignment, on_revoke=count_revocation)
    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield seen
    finally:
        is_over.set()
        thread.join()
