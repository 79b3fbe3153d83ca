"""Records that were acknowledged are still there after the leader is cut off."""

from confluent_kafka import Producer


def test_orders_survive_failover(floodmark_cluster):
    cluster = floodmark_cluster
    cluster.create_topic("orders")
    producer = Producer(
        {
            "bootstrap.servers": cluster.bootstrap_servers,
            "enable.idempotence": True,
            "request.timeout.ms": 1000,
        }
    )
    producer.produce("orders", b"before")
    assert producer.flush(30) == 0

    old = cluster.partition("orders", 0).leader
    cluster.isolate(old)
    cluster.wait_for_leader("orders", 0, other_than=old)
    producer.produce("orders", b"after")
    cluster.heal()
    cluster.wait_for_isr("orders", 0, size=3)

    assert producer.flush(30) == 0
    assert [record.value for record in cluster.records("orders")] == [b"before", b"after"]
