"""Moving replicas with Kafka's reassignment APIs (KIP-455) and throttles (KIP-73)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from floodmark.admin.client import Admin, RefusedError, UnreachableError, check
from floodmark.admin.cluster import drained_brokers
from floodmark.admin.layout import Assignment, Layout
from floodmark.admin.topics import alter_settings, alter_topic, partitions_in, topic_metadata
from floodmark.config import throttles
from floodmark.config.setting import MAX_VALUE_BYTES
from floodmark.errors import FloodmarkError
from floodmark.protocol import generated as wire
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.ids import TopicPartition
from floodmark.protocol.resources import ConfigResourceType

POLL_MS = 100
MEASURE_EVERY_MS = 1000
SIZE_TIMEOUT_MS = 2000


class OngoingReassignment(NamedTuple):
    replicas: list[int]
    adding: list[int]
    removing: list[int]

    @property
    def target(self) -> list[int]:
        return [broker for broker in self.replicas if broker not in self.removing]


class CopyProgress(NamedTuple):
    moving: int
    copied_bytes: int
    total_bytes: int  # The byte counts cover only the partitions that are still moving.
    stuck: str  # This says why one reassignment cannot go on, or is "" if no reason is known.


async def read_layout(admin: Admin) -> Layout:
    """Read the cluster's layout. A partition that is being reassigned counts with its target."""
    ongoing = await list_reassignments(admin)
    metadata = await admin.metadata(None)
    ongoing |= await list_reassignments(admin)  # A reassignment may have begun or ended in between.
    layout = Layout({each.node_id: each.rack for each in metadata.brokers})
    for key, each in sorted(partitions_in(metadata).items()):
        layout.replicas[key] = ongoing[key].target if key in ongoing else each.replica_nodes
        layout.in_sync[key], layout.leaders[key] = each.isr_nodes, each.leader_id
    layout.moving = list(ongoing)
    layout.drained = await drained_brokers(admin)
    return layout


async def list_reassignments(admin: Admin) -> dict[TopicPartition, OngoingReassignment]:
    request = wire.ListPartitionReassignmentsRequest(admin.target.timeout_ms)
    reply = await admin.ask(wire.LIST_PARTITION_REASSIGNMENTS, request)
    check(reply.error_code, reply.error_message, "The list of moves")
    return {
        (topic.name, p.partition_index): OngoingReassignment(
            p.replicas, p.adding_replicas, p.removing_replicas
        )
        for topic in reply.topics
        for p in topic.partitions
    }


async def reassign(admin: Admin, targets: Mapping[TopicPartition, Sequence[int] | None]) -> None:
    """Start reassignments. A target of None cancels one, and succeeds if it has just ended."""
    shapes = wire.AlterPartitionReassignmentsRequest
    by_topic = defaultdict(list)
    for (name, index), target in targets.items():
        wanted = shapes.ReassignablePartition(index, None if target is None else list(target))
        by_topic[name].append(wanted)
    topics = [shapes.ReassignableTopic(*each) for each in by_topic.items()]
    request = shapes(admin.target.timeout_ms, topics=topics)
    reply = await admin.ask(wire.ALTER_PARTITION_REASSIGNMENTS, request)
    check(reply.error_code, reply.error_message, "The move")
    for topic in reply.responses:
        for each in topic.partitions:
            if each.error_code != ErrorCode.NO_REASSIGNMENT_IN_PROGRESS:
                name = f"{topic.name}-{each.partition_index}"
                check(each.error_code, each.error_message and f"{name}: {each.error_message}", name)


async def set_throttle(admin: Admin, layout: Layout, targets: Assignment, rate: int) -> None:
    """Throttle the reassignments in `targets`, and also those that are under way."""
    ongoing = await list_reassignments(admin)
    replicas = {key: (each.replicas, each.adding) for key, each in ongoing.items()}
    for key, target in targets.items():
        current = replicas[key][0] if key in replicas else layout.replicas[key]
        adding = [b for b in target if b not in layout.in_sync[key]]
        replicas[key] = current, adding
    lists: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (topic, index), (current, adding) in replicas.items():
        if adding:
            listed = lists[topic]
            listed[throttles.LEADER_REPLICAS] += [
                f"{index}:{b}" for b in current if b not in adding
            ]
            listed[throttles.FOLLOWER_REPLICAS] += [f"{index}:{b}" for b in adding]
    await _set_rates(admin, str(rate))
    for topic, listed in lists.items():
        texts = {name: ",".join(items) for name, items in listed.items()}
        fitting = {n: text if len(text) <= MAX_VALUE_BYTES else "*" for n, text in texts.items()}
        await alter_topic(admin, topic, fitting)


async def lift_throttle(admin: Admin, topics: Iterable[str]) -> None:
    """Unthrottle the topics whose reassignments have ended, and the brokers once all have ended."""
    moving = {topic for topic, _ in await list_reassignments(admin)}
    for topic in sorted(set(topics) - moving):
        with suppress(RefusedError):  # The topic may have been deleted.
            await alter_topic(admin, topic, dict.fromkeys(throttles.THROTTLED_REPLICAS))
    if not moving:
        await _set_rates(admin, None)


async def _set_rates(admin: Admin, rate: str | None) -> None:
    rates = dict.fromkeys((throttles.LEADER_RATE, throttles.FOLLOWER_RATE), rate)
    for each in (await admin.metadata([])).brokers:
        id = each.node_id
        await alter_settings(admin, ConfigResourceType.BROKER, str(id), rates, broker=id)


async def await_reassignments(
    admin: Admin, targets: Assignment, on_progress: Callable[[CopyProgress], None]
) -> None:
    """Wait for the reassignments, even through broker restarts. Raise if a target was changed."""
    clock = admin.host.clock
    next_report_ms = clock.monotonic_ms() + MEASURE_EVERY_MS
    give_up_ms = None
    while True:
        with suppress(UnreachableError):
            metadata = await topic_metadata(admin, *sorted({topic for topic, _ in targets}))
            moving = {k: v for k, v in (await list_reassignments(admin)).items() if k in targets}
            now_ms = clock.monotonic_ms()
            if moving:
                give_up_ms = None
            elif not (misplaced := _first_misplaced(metadata, targets)):
                return
            # The broker that was asked may not yet know that the reassignment has ended.
            elif now_ms > (give_up_ms := give_up_ms or now_ms + 5 * MEASURE_EVERY_MS):
                raise FloodmarkError(
                    f"The move of {misplaced} was cancelled or replaced meanwhile."
                )
            if moving and now_ms >= next_report_ms:
                next_report_ms = now_ms + MEASURE_EVERY_MS
                on_progress(await _measure(admin, metadata, moving))
        await clock.sleep(POLL_MS)


def _first_misplaced(metadata: wire.MetadataResponse, targets: Assignment) -> str:
    for (topic, index), each in partitions_in(metadata).items():
        if targets.get((topic, index), each.replica_nodes) != each.replica_nodes:
            return f"{topic}-{index}"
    return ""


async def _measure(
    admin: Admin, metadata: wire.MetadataResponse, moving: dict[TopicPartition, OngoingReassignment]
) -> CopyProgress:
    sizes = {each.node_id: await log_sizes(admin, each.node_id) for each in metadata.brokers}
    leaders = {key: each.leader_id for key, each in partitions_in(metadata).items()}
    copied = total = 0
    stuck = ""
    for key, move in moving.items():
        size = max(sizes.get(broker, {}).get(key, 0) for broker in move.replicas)
        total += size * len(move.adding)
        copied += sum(sizes.get(broker, {}).get(key, 0) for broker in move.adding)
        if leaders.get(key, -1) < 0:
            stuck = f"{key[0]}-{key[1]} has no leader"
        elif down := [broker for broker in move.target if broker not in sizes]:
            stuck = f"broker {down[0]} is down: start it, or forget it"
    return CopyProgress(len(moving), copied, total, stuck)


async def log_sizes(admin: Admin, broker: int) -> dict[TopicPartition, int]:
    """Return the size of each log on the broker, or nothing if the broker does not answer."""
    api, request = wire.DESCRIBE_LOG_DIRS, wire.DescribeLogDirsRequest(None)
    try:
        reply = await admin.ask(api, request, broker=broker, timeout_ms=SIZE_TIMEOUT_MS)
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
