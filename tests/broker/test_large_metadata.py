"""Large Metadata responses are shared, and say the same as small ones."""

from unittest.mock import Mock

from floodmark.admin.topics import create_topic
from floodmark.broker import metadata_cache
from floodmark.broker.api import metadata
from floodmark.protocol import generated as api
from floodmark.protocol.errors import ErrorCode
from tests.support.rights import OPEN_WITHOUT_ACLS, OTHER_HOST, allow
from tests.support.world import simulated

Wanted = api.MetadataRequest.MetadataRequestTopic


def named(*keys, **options):
    topics = [Wanted(name=k) if isinstance(k, str) else Wanted(k, None) for k in keys]
    return api.MetadataRequest(topics, allow_auto_topic_creation=False, **options)


def create(broker, name, partitions):
    with broker.cluster.admin([1]) as admin:
        return broker.cluster.complete(create_topic(admin, name, partitions=partitions)).topic_id


def test_clients_share_one_description_until_the_image_changes(monkeypatch):
    monkeypatch.setattr(metadata, "_partition", described := Mock(wraps=metadata._partition))
    with simulated() as broker:
        broker.start()
        create(broker, "t", 250)
        broker.wait(2)
        described.reset_mock()
        asking = [broker.send(api.METADATA, named("t", "u")) for _ in range(20)]
        broker.wait(1)
        assert [len(each.result().topics[0].partitions) for each in asking] == [250] * 20
        assert described.call_count == 250
        assert asking[0].result().topics[1].error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        create(broker, "u", 2)
        assert len(broker.ask(api.METADATA, named("t", "u")).topics[1].partitions) == 2


def test_shared_and_unshared_responses_are_the_same_in_every_version(monkeypatch):
    with simulated() as broker:
        broker.start()
        id = create(broker, "t", 3)
        broker.wait(2)
        requests = [named("t", "absent", "not legal"), api.MetadataRequest(None)]
        requests.append(named("t", "absent", include_topic_authorized_operations=True))
        cases = [(each, version) for version in range(1, 14) for each in requests]
        cases += [(api.MetadataRequest([]), 0), (named(id, b"x" * 16), 12)]

        def answers():
            ask = broker.cluster.client(10**7).ask
            return [broker.cluster.complete(ask(api.METADATA, r, 1, v)) for r, v in cases]

        unshared = answers()
        monkeypatch.setattr(metadata, "MAX_UNSHARED_COST", 0)
        assert answers() == unshared
        assert answers() == unshared


def test_a_cached_topic_is_shown_only_to_those_who_may_see_it(start_cluster):
    cluster = start_cluster(brokers=1, config=OPEN_WITHOUT_ACLS)
    cluster.target.run(lambda admin: create_topic(admin, "t", partitions=250))
    allow(cluster, [])
    with cluster.wire() as owner, cluster.wire(source=OTHER_HOST) as other:
        (topic,) = owner.ask(api.METADATA, api.MetadataRequest(None)).topics
        assert len(topic.partitions) == 250
        assert other.ask(api.METADATA, api.MetadataRequest(None)).topics == []
        denied = other.ask(api.METADATA, named("t", topic.topic_id, "absent")).topics
    assert [(each.error_code, each.name, each.partitions) for each in denied] == [
        (ErrorCode.TOPIC_AUTHORIZATION_FAILED, name, []) for name in ("t", None, "absent")
    ]


def test_the_cache_is_bounded():
    cache, encoded = metadata_cache.MetadataCache(), bytes(1 << 20)
    keys = [("PLAINTEXT", 12, bytes([number]), 0) for number in range(40)]
    for key in keys:
        cache.put(key, encoded)
        assert cache.get(key)
        assert sum(len(cache.get(k) or b"") for k in keys) <= metadata_cache.MAX_CACHED_BYTES
