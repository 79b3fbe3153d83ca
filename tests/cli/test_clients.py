"""`floodmark clients` shows what real clients do, merged over the brokers."""

import confluent_kafka
import pytest

from floodmark.broker.client_table import MAX_BYTES
from floodmark.protocol import generated as api
from tests.support import clients, group_clients
from tests.support import requests as make
from tests.support.commands import fail, report, run, succeed
from tests.support.wire import batch_of


def users_of(cluster, topic):
    return [each for each in cluster.clients() if topic in each.topics]


def test_one_row_holds_what_a_client_did_on_every_broker(shared, name):
    shared.create_topic(name, assignments=[[1, 2, 3], [2, 3, 1]])
    where = {"bootstrap.servers": shared.bootstrap_servers, "client.id": f"{name}\x1b[0m"}
    for partition, acks in enumerate(("all", "1")):
        producer = confluent_kafka.Producer(where | {"acks": acks})
        producer.produce(name, b"x", partition=partition)
        assert producer.flush(60) == 0
    consumer = confluent_kafka.Consumer(
        where | {"group.id": name, "group.protocol": "consumer", "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([name])
    assert len(consumer.consume(2, 60)) == 2
    consumer.close()
    shared.records(name)  # Neither the harness nor the followers are listed.

    (row,) = [each for each in report("clients", "-b", shared.address(3)) if name in each["topics"]]
    assert row["version"].startswith(confluent_kafka.__version__)
    assert (
        row.items()
        >= {
            "client_id": where["client.id"],
            "library": "confluent-kafka-python",
            "acks": "1",
            "idempotent": False,
            "transactions": False,
            "isolation": "read_committed",
            "topics": [name],
            "group": name,
        }.items()
    )
    assert [each["acks"] for each in row["writes"]] == ["1", "all"]
    table = succeed("clients", "-b", shared.address(1))
    assert f"{name}\\x1b[0m" in table.decode()


@pytest.mark.parametrize("library", ["kafka-python", "aiokafka"])
def test_python_libraries_are_recognised(shared, topic, library):
    clients.CLIENTS[library](shared.bootstrap_servers, topic, [b"x"])
    read = getattr(group_clients, f"with_{library.replace('-', '_')}")
    read(shared.bootstrap_servers, topic, topic, 1)
    found = users_of(shared, topic)
    assert {each.library for each in found} == {library}
    assert {(each.acks, each.idempotent, each.isolation, each.group) for each in found} == {
        ("all", True, None, None),
        (None, None, "read_uncommitted", topic),
    }


def test_a_topic_that_is_created_again_has_no_clients(shared, topic, wire):
    wire.produce(topic, batch_of(b"x"), acks=1)
    assert len(users_of(shared, topic)) == 1
    shared.delete_topic(topic)
    shared.create_topic(topic)
    shared.wait_until("no clients", lambda: users_of(shared, topic), lambda found: not found)


def test_a_broker_that_runs_out_of_room_says_so_and_keeps_the_finding(start_cluster):
    cluster = start_cluster(brokers=1)
    topic = cluster.create_topic("t"), bytes(16)
    with cluster.wire() as wire:
        wire.produce("t", batch_of(b"x"))
        for number in range(MAX_BYTES // 30_000):
            wire.ask(api.OFFSET_COMMIT, make.commit(f"{number:30000}", topic, 0), 9)
    done = run("audit", "-b", cluster.bootstrap_servers)
    assert b"more clients than it keeps" in done.stderr
    assert b"had no room for wrote without idempotence" in done.stdout
    assert (cluster.clients()[-1].client_id, cluster.clients()[-1].acks) == (None, "all")


@pytest.mark.long
def test_apache_kafka_cannot_tell(kafka):
    assert "Apache Kafka has no API" in fail("clients", "-b", kafka.bootstrap_servers)
