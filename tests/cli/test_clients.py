"""`floodmark clients` shows what real clients do, merged over the brokers."""

import confluent_kafka
import pytest

from floodmark.admin.clients import list_clients
from tests.support import clients, group_clients
from tests.support.commands import fail, report, succeed


def users_of(cluster, topic):
    return [each for each in cluster.target.run(list_clients) if topic in each.topics]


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


@pytest.mark.long
def test_apache_kafka_cannot_tell(kafka):
    assert "Apache Kafka has no API" in fail("clients", "-b", kafka.bootstrap_servers)
