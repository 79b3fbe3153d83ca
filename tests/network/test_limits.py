"""One client, or one misconfigured broker, must not harm the rest."""

import asyncio
from contextlib import ExitStack

import psutil
import pytest
from msgspec.structs import replace

from floodmark.config.broker import BrokerConfig
from floodmark.config.setting import SettingError
from floodmark.host.system import SystemNetwork
from floodmark.metadata.image import Image
from floodmark.metadata.model import BrokerInfo, Topic
from floodmark.metadata.topics import create_topic
from floodmark.protocol import generated as api
from floodmark.protocol.compression import MAX_DECOMPRESSED_BYTES, Compression
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.resources import ConfigOperation, ConfigResourceType
from tests.support import requests as make
from tests.support.programs import wait_until
from tests.support.wire import BY_NAME, batch_of, produce_request


def test_creating_a_large_topic_does_not_starve_replication(start_cluster):
    cluster = start_cluster(config={"replica.lag.time.max.ms": 4000})
    cluster.create_topic("old", assignments=[[1, 2, 3]])
    cluster.create_topic("large", partitions=900)
    with cluster.wire(1) as wire:

        def write_and_look():
            assert wire.produce("old", batch_of(b"x")).error_code == 0
            return all(
                (cluster.data_directory(id) / "large-899").exists() for id in cluster.brokers
            )

        wait_until(write_and_look, "the last partition", 200)
    assert "old-0: ISR went" not in cluster.logs(1)


def test_the_batches_of_a_request_share_one_limit_on_decompression(wire, topic):
    batch = batch_of(bytes(MAX_DECOMPRESSED_BYTES * 2 // 3), compression=Compression.ZSTD)
    request = produce_request(topic, batch)
    request.topic_data *= 3
    errors = [
        t.partition_responses[0].error_code
        for t in wire.ask(api.PRODUCE, request, BY_NAME).responses
    ]
    assert errors == [0, ErrorCode.MESSAGE_TOO_LARGE, ErrorCode.MESSAGE_TOO_LARGE]


def test_connections_beyond_the_limit_are_closed(start_cluster):
    cluster = start_cluster(brokers=1, config={"max.connections": 5})
    with ExitStack() as held:
        *allowed, extra = (held.enter_context(cluster.wire()) for _ in range(6))
        with pytest.raises(ConnectionResetError):
            extra.read_frame()
        assert all(each.ask(api.METADATA, api.MetadataRequest([])).brokers for each in allowed)


def test_a_setting_cannot_grow_beyond_what_can_be_described(wire, topic):
    shapes, errors = api.IncrementalAlterConfigsRequest, []
    for broker in (1, 2):
        value = ",".join(f"{partition}:{broker}" for partition in range(3000))
        edit = shapes.AlterableConfig(
            "leader.replication.throttled.replicas", ConfigOperation.APPEND, value
        )
        request = shapes([shapes.AlterConfigsResource(ConfigResourceType.TOPIC, topic, [edit])])
        errors.append(wire.ask(api.INCREMENTAL_ALTER_CONFIGS, request).responses[0].error_code)
    assert errors == [0, ErrorCode.INVALID_CONFIG]


def test_an_impossible_host_name_is_refused_and_is_only_a_network_error():
    with pytest.raises(SettingError, match="cannot be"):
        BrokerConfig.parse({"advertised.listeners": "PLAINTEXT://.svc:9092"})
    with pytest.raises(OSError, match="not a host name"):
        asyncio.run(SystemNetwork().connect(".svc", 9092, asyncio.BufferedProtocol()))


def test_names_that_differ_in_case_collide_only_where_a_disk_ignores_it():
    def create(ignores_case):
        image = Image()
        image.brokers[1] = BrokerInfo(1, 1, "", "", {}, "", None, ignores_case)
        image.topics_by_name["orders"] = Topic(b"id", "orders", {}, [])
        return create_topic(image, b"new", "Orders", partitions=1, factor=1, config={})

    assert create(False).name == "Orders"
    with pytest.raises(ApiError, match="ignores letter case"):
        create(True)


def test_a_commit_that_would_be_huge_is_refused_before_it_is_built(start_cluster):
    cluster, group = start_cluster(brokers=1), "g" * 30_000
    request = make.commit(group, (cluster.create_topic("t", 50), b""), 1)
    (one,) = request.topics[0].partitions
    request.topics[0].partitions = [replace(one, partition_index=n % 50) for n in range(20_000)]
    with cluster.wire() as wire:
        wire.ask(api.FIND_COORDINATOR, api.FindCoordinatorRequest(coordinator_keys=[group]))
        results = wire.ask(api.OFFSET_COMMIT, request, 9).topics[0].partitions
    assert {each.error_code for each in results} == {ErrorCode.INVALID_COMMIT_OFFSET_SIZE}
    assert psutil.Process(cluster.pid(1)).memory_info().rss < 200 * 2**20
