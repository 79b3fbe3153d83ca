"""What is weak or broken in a live cluster, worst first. It only reads, and works on Kafka too."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec import Struct

from floodmark.admin.client import Admin
from floodmark.admin.cluster import ClusterView, describe_cluster
from floodmark.admin.describe import PartitionView, TopicView, describe_topics
from floodmark.admin.losses import LossView, list_losses
from floodmark.admin.moves import ongoing_moves
from floodmark.admin.storage import StorageByBroker, describe_storage, share_a_machine
from floodmark.config.topic import FLUSH_ON_ONE_MACHINE
from floodmark.protocol.extensions import LIST_LOSSES

RECENT_LOSS = timedelta(days=7)

Severity = Literal["serious", "warning"]

CHECKS = (  # In the order of their rank.
    "offline",
    "disk-full",
    "below-min-insync",
    "weak-internal-topic",
    "single-replica",
    "unclean-election",
    "min-insync-1",
    "min-insync-equals-factor",
    "one-machine",
    "one-rack",
    "lost-records",
    "broker-down",
    "shrunken-isr",
    "skewed-leaders",
)
INTERNAL_TOPICS = ("__consumer_offsets", "__transaction_state", "__share_group_state")
SAFE_FACTOR = 3


class Finding(Struct):
    check: str
    severity: Severity
    topic: str | None
    partitions: list[int]  # Empty if it is about the whole topic or cluster.
    problem: str
    cure: str


async def audit(admin: Admin) -> list[Finding]:
    cluster, topics = await describe_cluster(admin), await describe_topics(admin, None)
    has_ledger = (await admin.connect()).supports(LIST_LOSSES)
    newcomers = {key: move.adding for key, move in (await ongoing_moves(admin)).items()}
    losses = await list_losses(admin) if has_ledger else []
    storage = await describe_storage(admin, [each.id for each in cluster.brokers if each.running])
    return judge(cluster, topics, losses, newcomers, storage)


def judge(
    cluster: ClusterView,
    topics: list[TopicView],
    losses: list[LossView],
    newcomers: dict[tuple[str, int], list[int]],
    storage: StorageByBroker,
) -> list[Finding]:
    """A replica that a move is still copying counts neither as a replica nor as missing."""
    findings = [*_of_brokers(cluster, topics), *_of_disks(storage), *_of_losses(losses)]
    racks = {each.id: each.rack for each in cluster.brokers}
    for topic in topics:
        settled = {
            each.partition: [
                r for r in each.replicas if r not in newcomers.get((topic.name, each.partition), ())
            ]
            for each in topic.partitions
        }
        findings += _of_settings(topic, min(map(len, settled.values())))
        findings += _of_partitions(topic, settled, racks)
        findings += _of_machines(topic, settled, storage)
    return sorted(findings, key=lambda each: (each.severity != "serious", CHECKS.index(each.check)))


def _of_settings(topic: TopicView, factor: int) -> Iterator[Finding]:
    minimum, alter = topic.min_insync_replicas or 1, f"floodmark topic alter {topic.name}"
    safe = f"{alter} --replication-factor {max(factor, SAFE_FACTOR)} --min-insync-replicas 2"

    def serious(check: str, problem: str, cure: str) -> Finding:
        return Finding(check, "serious", topic.name, [], problem, cure)

    if topic.name in INTERNAL_TOPICS:
        if factor < SAFE_FACTOR or not 1 < minimum < factor or topic.unclean_leader_election:
            unclean = ", and unclean election" if topic.unclean_leader_election else ""
            yield serious(
                "weak-internal-topic",
                f"It has factor {factor} and min in sync {minimum}{unclean}. One broker's failure "
                "can stall or rewind every client that relies on it, whatever its own topics say.",
                f"{safe} --no-unclean",
            )
        return
    if factor == 1:
        yield serious("single-replica", "It has one copy: a lost disk loses its records.", safe)
    elif minimum == 1:
        yield serious(
            "min-insync-1",
            "acks=all is content with the leader alone, so one lost disk can lose records.",
            safe if factor < SAFE_FACTOR else f"{alter} --min-insync-replicas 2",
        )
    elif minimum >= factor:
        yield serious(
            "min-insync-equals-factor",
            f"All {factor} replicas must be in sync, so any restart stops acks=all writes.",
            safe if factor < SAFE_FACTOR else f"{alter} --min-insync-replicas {factor - 1}",
        )
    if topic.unclean_leader_election:
        yield serious(
            "unclean-election",
            "A stale replica may lead, which discards committed records.",
            f"{alter} --no-unclean",
        )


def _of_partitions(
    topic: TopicView, settled: dict[int, list[int]], racks: dict[int, str | None]
) -> Iterator[Finding]:
    why = f"`floodmark topic describe {topic.name}`"
    has_other_racks = len(set(filter(None, racks.values()))) > 1
    kinds: dict[str, tuple[Severity, str, str]] = {
        "offline": (
            "serious",
            "There is no leader, so nothing can be read or written.",
            f"Start the brokers of its replicas, which {why} names. `floodmark cluster elect "
            f"--unclean --topic {topic.name}` gives up on them, and can lose committed records.",
        ),
        "below-min-insync": (
            "serious",
            "Too few replicas are in sync: acks=all is refused, and nothing new can be read.",
            f"Bring a follower back. {why} shows which are missing.",
        ),
        "shrunken-isr": (
            "warning",
            "Replicas are out of sync, so it survives fewer failures than its settings promise.",
            f"Bring them back. {why} shows which are missing.",
        ),
        "one-rack": (
            "serious" if has_other_racks else "warning",
            "All replicas are on one rack, and fail together.",
            "floodmark cluster rebalance"
            if has_other_racks
            else "Start brokers on another rack, then run `floodmark cluster rebalance`.",
        ),
    }
    found: dict[str, list[int]] = {}
    for each in topic.partitions:
        for check in _troubles(
            each, settled[each.partition], topic.min_insync_replicas or 1, racks
        ):
            found.setdefault(check, []).append(each.partition)
    for check, partitions in found.items():
        severity, problem, cure = kinds[check]
        yield Finding(check, severity, topic.name, partitions, problem, cure)


def _troubles(
    partition: PartitionView, replicas: list[int], minimum: int, racks: dict[int, str | None]
) -> Iterator[str]:
    if partition.leader is None:
        yield "offline"
    elif len(partition.isr) < min(minimum, len(replicas)):
        yield "below-min-insync"
    elif any(broker not in partition.isr for broker in replicas):
        yield "shrunken-isr"
    used = {racks.get(broker) for broker in replicas}
    if len(replicas) > 1 and len(used) == 1 and all(used):
        yield "one-rack"


def _of_machines(
    topic: TopicView, settled: dict[int, list[int]], storage: StorageByBroker
) -> Iterator[Finding]:
    # A single replica has a finding of its own.
    together = [i for i, ids in settled.items() if len(ids) > 1 and share_a_machine(ids, storage)]
    if together and not topic.fsync_on_one_machine:
        yield Finding(
            "one-machine",
            "serious",
            topic.name,
            together,
            "All replicas are on one machine and do not fsync, so one power cut loses "
            "acknowledged records.",
            f"floodmark topic alter {topic.name} --config {FLUSH_ON_ONE_MACHINE}=true",
        )
    elif together and not share_a_machine(list(storage), storage):
        yield Finding(
            "one-machine",
            "warning",
            topic.name,
            together,
            "All replicas are on one machine, and fail together, though the cluster has others.",
            "Set each broker's broker.rack to its machine, then run `floodmark cluster rebalance`.",
        )


def _of_disks(storage: StorageByBroker) -> Iterator[Finding]:
    for broker, found in storage.items():
        if found.full_disks:
            yield Finding(
                "disk-full",
                "serious",
                None,
                [],
                f"Broker {broker} refuses writes: {found.full_disks}.",
                "Free some space, lower a topic's retention.ms or retention.bytes, or delete a "
                "topic. Writes resume by themselves.",
            )


def _of_brokers(cluster: ClusterView, topics: list[TopicView]) -> Iterator[Finding]:
    for broker in cluster.brokers:
        if not broker.running:
            cure = f"Start it, or run `floodmark cluster forget {broker.id}`."
            yield Finding("broker-down", "warning", None, [], f"Broker {broker.id} is down.", cure)
    leaders = {broker.id: broker.leaders for broker in cluster.brokers if broker.running}
    busiest = max(leaders, key=leaders.__getitem__, default=None)
    total = sum(leaders.values())
    fair = -(-total // max(len(leaders), 1))
    if busiest is not None and leaders[busiest] > max(fair * 1.25, fair + 1):
        partitions = (each for topic in topics for each in topic.partitions)
        displaced = any(p.leader == busiest != p.replicas[0] for p in partitions)
        yield Finding(
            "skewed-leaders",
            "warning",
            None,
            [],
            f"Broker {busiest} leads {leaders[busiest]} of {total} partitions; {fair} is fair.",
            f"floodmark cluster {'elect' if displaced else 'rebalance'}",
        )


def _of_losses(losses: list[LossView]) -> Iterator[Finding]:
    for each in losses:
        # Nothing can be done about a loss without a copy, so it does not stay a finding for ever.
        is_recent = datetime.now(UTC) - datetime.fromisoformat(each.time) < RECENT_LOSS
        is_final = each.status in ("gone", "untraced")
        if (each.status in ("possible", "saved") and not each.replayed_to) or (
            is_final and is_recent
        ):
            yield Finding(
                "lost-records",
                "warning",
                each.topic,
                [each.partition],
                f"{each.records or 'Possibly some'} records from offset {each.first_offset} on "
                f"were {'lost' if is_final else 'discarded'}: {each.cause}.",
                f"floodmark losses {f'replay {each.id}' if each.status == 'saved' else 'list'}",
            )
