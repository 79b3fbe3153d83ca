"""Moving replicas between brokers, through Kafka's reassignment APIs and throttle settings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from floodmark.admin.client import Admin, RefusedError, UnreachableError, check
from floodmark.admin.cluster import drained_brokers
from floodmark.admin.layout import Assignment, Layout
from floodmark.admin.topics import alter_settings, check_listed
from floodmark.config.setting import MAX_VALUE_BYTES
from floodmark.config.throttles import (
    FOLLOWER_RATE,
    FOLLOWER_REPLICAS,
    LEADER_RATE,
    LEADER_REPLICAS,
    THROTTLED_REPLICAS,
)
from floodmark.errors import FloodmarkError
from floodmark.protocol import generated as wire
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.ids import TopicPartition
from floodmark.protocol.resources import ResourceType

POLL_MS = 100
MEASURE_EVERY_MS = 1000
SIZE_TIMEOUT_MS = 2000


class Ongoing(NamedTuple):
    replicas: list[int]
    adding: list[int]
    removing: list[int]

    @property
    def target(self) -> list[int]:
        return [broker for broker in self.replicas if broker not in self.removing]


class Progress(NamedTuple):
    moving: int
    copied_bytes: int
    total_bytes: int  # Of the partitions that are still moving.
    stuck: str  # Why one of them cannot go on, if that can be told.


async def read_layout(admin: Admin) -> Layout:
    """Partitions that are on the move count as being where they will end."""
    ongoing = await ongoing_moves(admin)
    metadata = await admin.metadata(None)
    ongoing |= await ongoing_moves(admin)  # One may have begun or ended in between.
    layout = Layout({each.node_id: each.rack for each in metadata.brokers})
    for topic in sorted(metadata.topics, key=lambda each: each.name or ""):
        for each in sorted(topic.partitions, key=lambda each: each.partition_index):
            key = topic.name or "", each.partition_index
            layout.replicas[key] = ongoing[key].target if key in ongoing else each.replica_nodes
            layout.in_sync[key], layout.leaders[key] = each.isr_nodes, each.leader_id
    layout.moving = list(ongoing)
    layout.drained = await drained_brokers(admin)
    return layout


async def ongoing_moves(admin: Admin) -> dict[TopicPartition, Ongoing]:
    request = wire.ListPartitionReassignmentsRequest(admin.target.timeout_ms)
    reply = await admin.ask(wire.LIST_PARTITION_REASSIGNMENTS, request)
    check(reply.error_code, reply.error_message, "The list of moves")
    return {
        (topic.name, p.partition_index): Ongoing(p.replicas, p.adding_replicas, p.removing_replicas)
        for topic in reply.topics
        for p in topic.partitions
    }


async def reassign(admin: Admin, targets: Mapping[TopicPartition, Sequence[int] | None]) -> None:
    """`None` cancels a partition's move. One that has just ended needs no cancelling."""
    shapes = wire.AlterPartitionReassignmentsRequest
    topics: dict[str, list[wire.AlterPartitionReassignmentsRequest.ReassignablePartition]] = {}
    for (name, index), target in targets.items():
        wanted = shapes.ReassignablePartition(index, None if target is None else list(target))
        topics.setdefault(name, []).append(wanted)
    request = shapes(
        admin.target.timeout_ms, topics=[shapes.ReassignableTopic(*each) for each in topics.items()]
    )
    reply = await admin.ask(wire.ALTER_PARTITION_REASSIGNMENTS, request)
    check(reply.error_code, reply.error_message, "The move")
    for topic in reply.responses:
        for each in topic.partitions:
            if each.error_code != ErrorCode.NO_REASSIGNMENT_IN_PROGRESS:
                name = f"{topic.name}-{each.partition_index}"
                check(each.error_code, each.error_message and f"{name}: {each.error_message}", name)


async def set_throttle(admin: Admin, layout: Layout, targets: Assignment, rate: int) -> None:
    """Covers these moves and those that are under way."""
    sides = {
        key: (each.replicas, each.adding) for key, each in (await ongoing_moves(admin)).items()
    }
    for key, target in targets.items():
        holders = sides[key][0] if key in sides else layout.replicas[key]
        newcomers = [b for b in target if b not in layout.in_sync[key]]
        sides[key] = holders, newcomers
    lists: dict[str, dict[str, list[str]]] = {}
    for (topic, index), (holders, newcomers) in sides.items():
        if newcomers:
            listed = lists.setdefault(topic, {LEADER_REPLICAS: [], FOLLOWER_REPLICAS: []})
            listed[LEADER_REPLICAS] += [f"{index}:{b}" for b in holders if b not in newcomers]
            listed[FOLLOWER_REPLICAS] += [f"{index}:{b}" for b in newcomers]
    await _set_rates(admin, str(rate))
    for topic, listed in lists.items():
        texts = {name: ",".join(items) for name, items in listed.items()}
        fitting = {n: text if len(text) <= MAX_VALUE_BYTES else "*" for n, text in texts.items()}
        await alter_settings(admin, ResourceType.TOPIC, topic, fitting)


async def lift_throttle(admin: Admin, topics: Iterable[str]) -> None:
    """From the topics whose moves have ended, and from the brokers once all have."""
    moving = {topic for topic, _ in await ongoing_moves(admin)}
    for topic in sorted(set(topics) - moving):
        with suppress(RefusedError):  # It may have been deleted.
            await alter_settings(
                admin, ResourceType.TOPIC, topic, dict.fromkeys(THROTTLED_REPLICAS)
            )
    if not moving:
        await _set_rates(admin, None)


async def _set_rates(admin: Admin, rate: str | None) -> None:
    rates = dict.fromkeys((LEADER_RATE, FOLLOWER_RATE), rate)
    for each in (await admin.metadata([])).brokers:
        id = each.node_id
        await alter_settings(admin, ResourceType.BROKER, str(id), rates, broker=id)


async def await_moves(
    admin: Admin, targets: Assignment, on_progress: Callable[[Progress], None]
) -> None:
    """Rides out brokers that come and go. Fails if someone has sent a partition elsewhere."""
    clock = admin.host.clock
    next_report_ms = clock.monotonic_ms() + MEASURE_EVERY_MS
    doubt_until_ms = None
    while True:
        with suppress(UnreachableError):
            metadata = await admin.metadata(sorted({topic for topic, _ in targets}))
            for topic in metadata.topics:
                check_listed(topic)
            moving = {k: v for k, v in (await ongoing_moves(admin)).items() if k in targets}
            now_ms = clock.monotonic_ms()
            if moving:
                doubt_until_ms = None
            elif not (astray := _astray(metadata, targets)):
                return
            # The broker that was asked may not have heard of the end yet.
            elif now_ms > (doubt_until_ms := doubt_until_ms or now_ms + 5 * MEASURE_EVERY_MS):
                raise FloodmarkError(f"The move of {astray} was cancelled or replaced meanwhile.")
            if moving and now_ms >= next_report_ms:
                next_report_ms = now_ms + MEASURE_EVERY_MS
                on_progress(await _measure(admin, metadata, moving))
        await clock.sleep(POLL_MS)


def _astray(metadata: wire.MetadataResponse, targets: Assignment) -> str:
    for topic in metadata.topics:
        for each in topic.partitions:
            key = topic.name or "", each.partition_index
            if targets.get(key, each.replica_nodes) != each.replica_nodes:
                return f"{topic.name}-{each.partition_index}"
    return ""


async def _measure(
    admin: Admin, metadata: wire.MetadataResponse, moving: dict[TopicPartition, Ongoing]
) -> Progress:
    sizes: dict[tuple[TopicPartition, int], int] = {}
    for broker in metadata.brokers:
        sizes |= {
            (k, broker.node_id): v for k, v in (await log_sizes(admin, broker.node_id)).items()
        }
    running = [each.node_id for each in metadata.brokers]
    leaders = {
        (t.name, p.partition_index): p.leader_id for t in metadata.topics for p in t.partitions
    }
    copied = total = 0
    stuck = ""
    for key, move in moving.items():
        size = max(sizes.get((key, broker), 0) for broker in move.replicas)
        total += size * len(move.adding)
        copied += sum(sizes.get((key, broker), 0) for broker in move.adding)
        if leaders.get(key, -1) < 0:
            stuck = f"{key[0]}-{key[1]} has no leader"
        elif down := [broker for broker in move.target if broker not in running]:
            stuck = f"broker {down[0]} is down: start it, or forget it"
    return Progress(len(moving), copied, total, stuck)


async def log_sizes(admin: Admin, broker: int) -> dict[TopicPartition, int]:
    """Nothing, if the broker does not answer."""
    try:
        request = wire.DescribeLogDirsRequest(None)
        reply = await admin.ask(
            wire.DESCRIBE_LOG_DIRS, request, broker=broker, timeout_ms=SIZE_TIMEOUT_MS
        )
    except UnreachableError:
        return {}
    return {
        (topic.name, each.partition_index): each.partition_size
        for directory in reply.results
        for topic in directory.topics
        for each in topic.partitions
    }


async def unregister(admin: Admin, broker: int) -> None:
    reply = await admin.ask(wire.UNREGISTER_BROKER, wire.UnregisterBrokerRequest(broker))
    check(reply.error_code, reply.error_message, f"Broker {broker}")
