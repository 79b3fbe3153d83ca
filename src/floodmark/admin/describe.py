"""The state of topics, down to each replica. These structs are also the commands' JSON."""

import asyncio
from contextlib import suppress

from msgspec import Struct

from floodmark.admin.client import Admin, UnreachableError
from floodmark.admin.offsets import LATEST, list_offsets
from floodmark.admin.storage import StorageByBroker, describe_storage
from floodmark.admin.topics import check_listed
from floodmark.config.topic import FLUSH_ON_ONE_MACHINE
from floodmark.protocol.extensions import (
    DESCRIBE_REPLICAS,
    DescribeReplicasRequest,
    DescribeReplicasResponse,
)
from floodmark.protocol.generated import DESCRIBE_CONFIGS, DescribeConfigsRequest, MetadataResponse
from floodmark.protocol.ids import id_text
from floodmark.protocol.resources import ConfigSource, ResourceType

REPLICA_TIMEOUT_MS = 2000  # A frozen broker must not hold up the picture of the others.
TOPICS_PER_REQUEST = 1000

Held = dict[tuple[str, int, int], DescribeReplicasResponse.Replica]  # By topic, partition, broker.


class ReplicaView(Struct):
    broker: int
    in_sync: bool
    end_offset: int | None
    reason: str | None  # Why it is out of sync.
    full_disk: str | None = None  # What its broker says of its disks, if one is full.


class PartitionView(Struct):
    partition: int
    leader: int | None
    leader_epoch: int
    replicas: list[int]
    isr: list[int]
    high_watermark: int | None
    offline_reason: str | None
    replica_states: list[ReplicaView]


class TopicView(Struct):
    name: str
    id: str
    replication_factor: int
    min_insync_replicas: int | None
    unclean_leader_election: bool | None
    config: dict[str, str]  # Only what was set on the topic itself.
    partitions: list[PartitionView]
    fsync_on_one_machine: bool = False  # A commit waits for an fsync if the ISR is on one machine.


async def describe_topics(admin: Admin, names: list[str] | None) -> list[TopicView]:
    metadata = await admin.metadata(names)
    for topic in metadata.topics:
        check_listed(topic)
    topics = sorted(metadata.topics, key=lambda topic: topic.name or "")
    names = [topic.name or "" for topic in topics]
    held: Held = {}
    storage: StorageByBroker = {}
    ends: dict[tuple[str, int], int] = {}
    if (await admin.connect()).supports(DESCRIBE_REPLICAS):
        brokers = [each.node_id for each in metadata.brokers]
        storage, _ = await asyncio.gather(
            describe_storage(admin, brokers),
            asyncio.gather(*(_ask(admin, broker, names, held) for broker in brokers)),
        )
    else:
        ends = await list_offsets(admin, metadata, LATEST, timeout_ms=REPLICA_TIMEOUT_MS)
    views = [
        TopicView(
            name,
            id_text(topic.topic_id),
            max(len(each.replica_nodes) for each in topic.partitions),
            None,
            None,
            {},
            [
                _partition(name, each, held, storage, ends.get((name, each.partition_index)))
                for each in sorted(topic.partitions, key=lambda each: each.partition_index)
            ],
        )
        for name, topic in zip(names, topics, strict=True)
    ]
    for start in range(0, len(views), TOPICS_PER_REQUEST):
        await _add_settings(admin, views[start : start + TOPICS_PER_REQUEST])
    return views


async def _ask(admin: Admin, broker: int, names: list[str], held: Held) -> None:
    with suppress(UnreachableError):
        request = DescribeReplicasRequest(names)
        reply = await admin.ask(
            DESCRIBE_REPLICAS, request, broker=broker, timeout_ms=REPLICA_TIMEOUT_MS
        )
        held |= {(each.topic, each.partition, broker): each for each in reply.replicas}


def _partition(
    topic: str,
    listed: MetadataResponse.MetadataResponsePartition,
    held: Held,
    storage: StorageByBroker,
    end: int | None,
) -> PartitionView:
    index, replicas = listed.partition_index, listed.replica_nodes
    reports = {b: held[topic, index, b] for b in replicas if (topic, index, b) in held}
    led = reports.get(listed.leader_id)
    witness = led or next(iter(reports.values()), None)
    reasons = dict.fromkeys(listed.offline_replicas, "its broker is down")
    reasons |= {each.broker_id: each.reason for each in (witness.out_of_sync if witness else ())}
    for broker, report in reports.items():
        # A broker that cannot use its own log knows best why.
        if report.end_offset < 0:
            reasons |= {a.broker_id: a.reason for a in report.out_of_sync if a.broker_id == broker}
    is_offline = listed.leader_id < 0
    why_offline = witness.why_offline if witness else ""
    if set(replicas) <= set(listed.offline_replicas):
        why_offline = "the brokers of all its replicas are down"
    return PartitionView(
        index,
        None if is_offline else listed.leader_id,
        listed.leader_epoch,
        replicas,
        listed.isr_nodes,
        led.high_watermark if led else end,
        why_offline or None if is_offline else None,
        [
            ReplicaView(
                broker,
                in_sync := broker in listed.isr_nodes,
                found.end_offset
                if (found := reports.get(broker)) and found.end_offset >= 0
                else None,
                None if in_sync else reasons.get(broker),
                storage[broker].full_disks or None if broker in storage else None,
            )
            for broker in replicas
        ],
    )


async def _add_settings(admin: Admin, views: list[TopicView]) -> None:
    by_name = {view.name: view for view in views}
    resource = DescribeConfigsRequest.DescribeConfigsResource
    request = DescribeConfigsRequest([resource(ResourceType.TOPIC, name, None) for name in by_name])
    for result in (await admin.ask(DESCRIBE_CONFIGS, request)).results:
        view = by_name[result.resource_name]
        for entry in result.configs:
            value = entry.value or ""
            if entry.config_source == ConfigSource.TOPIC:
                view.config[entry.name] = value
            if entry.name == "min.insync.replicas":
                view.min_insync_replicas = int(value)
            elif entry.name == "unclean.leader.election.enable":
                view.unclean_leader_election = value == "true"
            elif (entry.name, value) in ((FLUSH_ON_ONE_MACHINE, "true"), ("flush.messages", "1")):
                view.fsync_on_one_machine = True
