"""A producer that gets no reply sends again. Only an idempotent one avoids the duplicate."""

import pytest
from confluent_kafka import Producer


@pytest.mark.parametrize(("idempotent", "copies"), [(False, 2), (True, 1)])
def test_a_lost_reply(floodmark_cluster, idempotent, copies):
    cluster = floodmark_cluster
    cluster.create_topic("payments")
    dropped = cluster.drop_replies("Produce", topic="payments")

    producer = Producer(
        {"bootstrap.servers": cluster.bootstrap_servers, "enable.idempotence": idempotent}
    )
    producer.produce("payments", b"pay 100")
    assert producer.flush(30) == 0

    assert dropped.hits == 1
    assert [record.value for record in cluster.records("payments")] == [b"pay 100"] * copies
