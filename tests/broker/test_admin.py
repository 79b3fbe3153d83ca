"""The admin APIs, through librdkafka's admin client."""

import pytest
from confluent_kafka import ElectionType, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)

from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import METADATA, MetadataRequest
from tests.support.programs import wait_until
from tests.support.wire import batch_of


@pytest.fixture
def admin(shared):
    return AdminClient({"bootstrap.servers": shared.bootstrap_servers})


def result(futures):
    (future,) = futures.values()
    return future.result()


def refusal(futures):
    with pytest.raises(KafkaException) as caught:
        result(futures)
    return caught.value.args[0]


def settings(admin, kind, name):
    found = result(admin.describe_configs([ConfigResource(kind, name)]))
    return {key: (entry.value, entry.source) for key, entry in found.items()}


def edit(admin, kind, name, key, value, operation="SET"):
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType[operation])
    return admin.incremental_alter_configs(
        [ConfigResource(kind, name, incremental_configs=[entry])]
    )


def test_a_topic_is_created_grown_and_deleted(admin, shared, name):
    result(admin.create_topics([NewTopic(name, 2)], validate_only=True))
    assert shared.listed(name) == []
    result(admin.create_topics([NewTopic(name, 2)]))
    assert refusal(admin.create_topics([NewTopic(name)])).code() == ErrorCode.TOPIC_ALREADY_EXISTS
    result(admin.create_partitions([NewPartitions(name, 5)]))
    assert [len(shared.listed(name, via=id)) for id in shared.brokers] == [5, 5, 5]
    shrink = admin.create_partitions([NewPartitions(name, 4)])
    assert refusal(shrink).code() == ErrorCode.INVALID_PARTITIONS
    result(admin.delete_topics([name]))
    assert refusal(admin.delete_topics([name])).code() == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    wait_until(lambda: not any(shared.data_directory(2).glob(f"{name}-*")), "its folders to go")


@pytest.mark.parametrize(
    ("wanted", "code", "words"),
    [
        (NewTopic("a", 1, 4), ErrorCode.INVALID_REPLICATION_FACTOR, "the cluster has 3"),
        (NewTopic("../a"), ErrorCode.INVALID_TOPIC_EXCEPTION, "not a legal topic name"),
        (NewTopic("a", 50_000), ErrorCode.POLICY_VIOLATION, "Ask for fewer"),
        (
            NewTopic("a", 1, replica_assignment=[[1, 1]]),
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            "different",
        ),
        (
            NewTopic("a", 1, replica_assignment=[[9]]),
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            "broker 9",
        ),
        (NewTopic("a", config={"segment.byte": "1"}), ErrorCode.INVALID_CONFIG, "segment.bytes?"),
        (NewTopic("a", config={"flush.ms": "soon"}), ErrorCode.INVALID_CONFIG, "whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_topic_is_refused_with_the_reason(admin, shared, wanted, code, words):
    error = refusal(admin.create_topics([wanted]))
    assert (error.code(), words in error.str()) == (code, True), error
    assert shared.listed("a") == []


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_topic_settings(admin, topic):
    assert settings(admin, "topic", topic)["min.insync.replicas"] == ("2", 5)
    result(edit(admin, "topic", topic, "min.insync.replicas", "3"))
    result(edit(admin, "topic", topic, "cleanup.policy", "compact", "APPEND"))
    found = settings(admin, "topic", topic)
    assert (found["min.insync.replicas"], found["cleanup.policy"]) == (
        ("3", 1),
        ("delete,compact", 1),
    )
    result(admin.alter_configs([ConfigResource("topic", topic, set_config={"flush.ms": "5"})]))
    own = {key for key, (_, source) in settings(admin, "topic", topic).items() if source == 1}
    assert own == {"flush.ms"}


def test_defaults_change_at_run_time_and_outlast_a_restart(start_cluster):
    cluster = start_cluster(config={"min.insync.replicas": 1})
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap_servers, "log_level": 0})
    cluster.create_topic("t")
    assert settings(admin, "topic", "t")["min.insync.replicas"] == ("1", 4)
    result(edit(admin, "broker", "2", "min.insync.replicas", "3"))
    assert "run time" in refusal(edit(admin, "broker", "2", "log.dirs", "x")).str()
    cluster.stop(3)
    with cluster.wire(1) as wire:
        assert wire.produce("t", batch_of(b"x")).error_code == ErrorCode.NOT_ENOUGH_REPLICAS
    cluster.start(3)
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap_servers})
    assert settings(admin, "broker", "3")["min.insync.replicas"] == ("3", 3)


def test_cluster_and_elections(admin, topic):
    described = admin.describe_cluster().result()
    assert ([node.id for node in described.nodes], described.controller.id) == ([1, 2, 3], 1)
    (error,) = (
        admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(topic, 0)]).result().values()
    )
    assert error.code() == ErrorCode.ELECTION_NOT_NEEDED


def test_metadata_lists(wire, topic, name):
    def listed(version, *names, **options):
        topics = [MetadataRequest.MetadataRequestTopic(name=each) for each in names]
        reply = wire.ask(METADATA, MetadataRequest(topics, **options), version)
        return {each.name: each.error_code for each in reply.topics}

    assert topic in listed(0)
    assert listed(1) == {}
    new = f"{name}-new"
    assert listed(4, new, allow_auto_topic_creation=False) == {
        new: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    }
    assert listed(4, new, "a b") == {new: 0, "a b": ErrorCode.INVALID_TOPIC_EXCEPTION}
