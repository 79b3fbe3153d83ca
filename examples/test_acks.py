"""acks=1 loses a write that acks=all keeps."""

import pytest
from confluent_kafka import Producer


@pytest.mark.floodmark(config={"replica.lag.time.max.ms": 60_000})
@pytest.mark.parametrize(("acks", "survivors"), [("1", []), ("all", [b"order"])])
def test_a_write_to_a_leader_that_is_about_to_die(floodmark_cluster, acks, survivors):
    cluster = floodmark_cluster
    cluster.create_topic("orders", assignments=[[1, 2, 3]])
    cluster.cut(1, 2)  # From here on, no follower gets what the leader writes.
    cluster.cut(1, 3)

    outcomes = []
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, "acks": acks})
    producer.produce("orders", b"order", on_delivery=lambda error, _: outcomes.append(error))
    producer.flush(30 if acks == "1" else 1)  # With acks=all, no answer can come yet.
    cluster.kill(1)
    cluster.wait_for_leader("orders", other_than=1)
    producer.flush(30)

    assert outcomes == [None]  # Both producers were told that it worked.
    assert [record.value for record in cluster.records("orders")] == survivors
