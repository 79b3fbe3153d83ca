"""A consumer that commits before it processes loses the work that a crash interrupts."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer


def work(servers, done, *, commit_first, crash_at=None):
    settings = {"group.id": "workers", "auto.offset.reset": "earliest", "enable.auto.commit": False}
    with closing(Consumer({"bootstrap.servers": servers, **settings})) as consumer:
        consumer.subscribe(["jobs"])
        while b"c" not in done:
            message = consumer.poll(30)
            if commit_first:
                consumer.commit(message, asynchronous=False)
            if message.value() == crash_at:
                raise RuntimeError("the worker crashed")
            done.append(message.value())
            consumer.commit(message, asynchronous=False)


@pytest.mark.floodmark(brokers=1)
@pytest.mark.parametrize(
    ("commit_first", "expected"), [(True, [b"a", b"c"]), (False, [b"a", b"b", b"c"])]
)
def test_a_crash_in_the_middle_of_a_job(floodmark_cluster, commit_first, expected):
    servers, done = floodmark_cluster.bootstrap_servers, []
    for job in "abc":
        floodmark_cluster.produce("jobs", job)

    with pytest.raises(RuntimeError):
        work(servers, done, commit_first=commit_first, crash_at=b"b")
    work(servers, done, commit_first=commit_first)

    assert done == expected
    assert floodmark_cluster.group("workers").lag == 0
