"""Decisions that create, grow and find topics. A refusal is an `ApiError` with Kafka's code."""

import re
from collections.abc import Callable, Sequence

from floodmark.config.broker import BrokerConfig
from floodmark.metadata.image import Image
from floodmark.metadata.model import PartitionState, Topic
from floodmark.metadata.placement import place_replicas
from floodmark.metadata.records import AddPartitions, CreateTopic
from floodmark.protocol.errors import ApiError, ErrorCode

OFFSETS_TOPIC = "__consumer_offsets"
TRANSACTIONS_TOPIC = "__transaction_state"
INTERNAL_TOPICS = (OFFSETS_TOPIC, TRANSACTIONS_TOPIC)
MAX_NAME_LENGTH = 249
MAX_PARTITIONS_PER_TOPIC = 10_000
MAX_PARTITIONS = 200_000

_NAME = re.compile(rf"[A-Za-z0-9._-]{{1,{MAX_NAME_LENGTH}}}")

Assignments = Sequence[Sequence[int]]


def find_topic(image: Image, name_or_id: str | bytes) -> Topic:
    if isinstance(name_or_id, bytes):
        if topic := image.topics.get(name_or_id):
            return topic
        raise ApiError(ErrorCode.UNKNOWN_TOPIC_ID, "No topic has this id.")
    if topic := image.topics_by_name.get(name_or_id):
        return topic
    raise ApiError(
        ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
        f"Topic {name_or_id[:MAX_NAME_LENGTH]!r} does not exist.",
    )


def find_partition(topic: Topic, index: int) -> PartitionState:
    if 0 <= index < len(topic.partitions):
        return topic.partitions[index]
    raise ApiError(
        ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
        f"Topic {topic.name!r} has partitions 0 to {len(topic.partitions) - 1}, not {index}.",
    )


def is_legal_name(name: str) -> bool:
    return name not in (".", "..") and bool(_NAME.fullmatch(name))


def check_name(name: str) -> None:
    if not is_legal_name(name):
        raise ApiError(
            ErrorCode.INVALID_TOPIC_EXCEPTION,
            f"{name[:MAX_NAME_LENGTH]!r} is not a legal topic name. Use 1 to {MAX_NAME_LENGTH} "
            "ASCII letters, digits, '.', '_' and '-', but not '.' or '..' alone.",
        )


def create_topic(
    image: Image,
    topic_id: bytes,
    name: str,
    *,
    partitions: int,
    factor: int,
    assignments: Assignments | None = None,
    config: dict[str, str],
) -> CreateTopic:
    """If `assignments` are given, they replace `partitions` and `factor`."""
    check_name(name)
    if name in image.topics_by_name:
        raise ApiError(ErrorCode.TOPIC_ALREADY_EXISTS, f"Topic '{name}' already exists.")
    _check_collision(image, name)
    if assignments:
        partitions, factor = len(assignments), len(assignments[0])
    if partitions < 1:
        raise ApiError(
            ErrorCode.INVALID_PARTITIONS, f"A topic needs at least 1 partition, not {partitions}."
        )
    _check_partition_limits(image, total=partitions, added=partitions)
    return CreateTopic(topic_id, name, config, _assign(image, partitions, factor, assignments))


def default_factor(image: Image, config: BrokerConfig) -> int:
    if not config.default_factor_fits_cluster:
        return config.default_replication_factor
    # A broker that is down still counts, so that an outage never weakens a new topic.
    return min(config.default_replication_factor, max(len(image.brokers) - len(image.drained), 1))


def create_by_default(
    image: Image, topic_id: bytes, name: str, config: BrokerConfig
) -> CreateTopic:
    """Auto-create a topic from the broker's settings, because a client first needs it."""
    partitions, factor, settings = config.num_partitions, default_factor(image, config), {}
    if name in INTERNAL_TOPICS:
        own = config.offsets_topic if name == OFFSETS_TOPIC else config.transactions_topic
        # Brokers that the default factor expects may be yet to register. Drained ones do not count.
        expected = max(max(factor, len(image.brokers)) - len(image.drained), 1)
        partitions, factor = own.partitions, own.factor or min(3, expected)
        settings = {
            "cleanup.policy": "compact",
            "compression.type": "producer",
            "segment.bytes": str(own.segment_bytes),
        }
    if name == TRANSACTIONS_TOPIC:
        # A transaction whose decision was lost could commit in one partition and abort in another.
        settings["unclean.leader.election.enable"] = "false"
        settings["min.insync.replicas"] = str(config.transactions_min_isr)
    return create_topic(
        image, topic_id, name, partitions=partitions, factor=factor, config=settings
    )


def add_partitions(
    image: Image, name: str, *, total: int, assignments: Assignments | None
) -> AddPartitions:
    topic = find_topic(image, name)
    if name in INTERNAL_TOPICS:
        raise ApiError(
            ErrorCode.INVALID_TOPIC_EXCEPTION,
            f"{name} cannot grow: what it holds would be looked for in other partitions, and lost.",
        )
    added = total - len(topic.partitions)
    if added < 1:
        raise ApiError(
            ErrorCode.INVALID_PARTITIONS,
            f"Topic '{name}' already has {len(topic.partitions)} partition(s), and the number can "
            f"only grow. Ask for more than that, not {total}.",
        )
    if assignments is not None and len(assignments) != added:
        raise _bad_assignment(f"{added} partition(s) are new, but {len(assignments)} are assigned")
    _check_partition_limits(image, total=total, added=added)
    factor = len(topic.partitions[0].target_replicas)
    return AddPartitions(topic.id, _assign(image, added, factor, assignments))


def _check_collision(image: Image, name: str) -> None:
    def check(fold: Callable[[str], str], reason: str) -> None:
        folded = fold(name)
        for other in image.topics_by_name:
            if len(other) == len(name) and fold(other) == folded:
                raise ApiError(
                    ErrorCode.INVALID_TOPIC_EXCEPTION,
                    f"Topic '{name}' collides with existing topic '{other}': {reason}. Choose "
                    "another name.",
                )

    if any(broker.ignores_case for broker in image.brokers.values()):
        check(str.lower, "a broker's file system ignores letter case")
    if "." in name or "_" in name:
        check(lambda each: each.replace(".", "_"), "metric names do not tell '.' from '_'")


def _check_partition_limits(image: Image, *, total: int, added: int) -> None:
    if total > MAX_PARTITIONS_PER_TOPIC or image.partition_count + added > MAX_PARTITIONS:
        raise ApiError(
            ErrorCode.POLICY_VIOLATION,
            f"A topic may have {MAX_PARTITIONS_PER_TOPIC} partitions and a cluster "
            f"{MAX_PARTITIONS}; this would make {total} and {image.partition_count + added}. "
            "Ask for fewer.",
        )


def _assign(
    image: Image, partitions: int, factor: int, assignments: Assignments | None
) -> list[tuple[int, ...]]:
    if assignments:
        for replicas in assignments:
            if len(replicas) != factor:
                raise _bad_assignment("every partition needs the same number of replicas")
            check_replicas(image, replicas)
            if not any(image.is_running(broker) for broker in replicas):
                raise _bad_assignment(f"one of the brokers {list(replicas)} must be running")
        return [tuple(replicas) for replicas in assignments]
    brokers = [info for info in image.brokers.values() if info.id not in image.drained]
    if image.drained and factor > len(brokers):
        raise ApiError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"A replication factor of {factor} cannot be met: {len(brokers)} broker(s) take new "
            "replicas, and the rest are drained. Use a lower factor, start more brokers, or take "
            f"one back with `floodmark cluster undrain {min(image.drained)}`.",
        )
    if not 1 <= factor <= len(brokers):
        raise ApiError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"A replication factor of {factor} cannot be met: each replica needs a broker of its "
            f"own, and the cluster has {len(brokers)}. Use a factor from 1 to {len(brokers)}, or "
            "start more brokers.",
        )
    if all(info.fenced for info in brokers):
        raise ApiError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            "Every broker is fenced or drained. Start one that is not drained, and try again.",
        )
    start = image.partition_count
    return place_replicas(brokers, partitions=partitions, factor=factor, start_index=start)


def check_replicas(image: Image, replicas: Sequence[int], *, held: Sequence[int] = ()) -> None:
    """Check an assignment. `held` names the current replicas, which may stay though drained."""
    if not replicas:
        raise _bad_assignment("a partition needs at least 1 replica")
    if len(set(replicas)) != len(replicas):
        raise _bad_assignment("a partition's replicas must be on different brokers")
    if unknown := [broker for broker in replicas if broker not in image.brokers]:
        raise _bad_assignment(f"broker {unknown[0]} is not among {sorted(image.brokers)}")
    if drained := [broker for broker in replicas if broker in image.drained and broker not in held]:
        raise _bad_assignment(
            f"broker {drained[0]} is drained; `floodmark cluster undrain {drained[0]}` "
            "takes it back"
        )


def _bad_assignment(reason: str) -> ApiError:
    return ApiError(ErrorCode.INVALID_REPLICA_ASSIGNMENT, f"Invalid replica assignment: {reason}.")
