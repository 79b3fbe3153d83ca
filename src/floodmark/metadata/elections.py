"""The records for elections that an operator or the periodic leader balancing asks for."""

from floodmark.metadata.image import Image
from floodmark.metadata.model import NO_LEADER, PartitionState, Topic
from floodmark.metadata.records import ElectBestLog, MetadataRecord, RequestLeader
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.replication.rules.election import choose_by_logs, is_available

MAX_PARTITIONS_PER_ENTRY = 500


def request_preferred_leader(image: Image, topic: Topic, index: int) -> list[MetadataRecord]:
    """This only asks. The leader itself hands over, once its successor has caught up."""
    state = topic.partitions[index]
    preferred = state.replicas[0]
    if state.leader == preferred:
        raise ApiError(ErrorCode.ELECTION_NOT_NEEDED, "The preferred replica already leads.")
    if not _can_take_over(image, state):
        raise ApiError(
            ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE,
            f"The preferred replica, broker {preferred}, is not in sync. Wait until it is.",
        )
    return [] if state.wanted_leader == preferred else [RequestLeader(topic.id, index, preferred)]


def request_preferred_leaders(image: Image) -> list[MetadataRecord]:
    wanted: list[MetadataRecord] = [
        RequestLeader(topic.id, index, state.replicas[0])
        for topic, index, state in image.partitions()
        if state.replicas[0] not in (state.leader, state.wanted_leader)
        and _can_take_over(image, state)
        and not image.brokers[state.replicas[0]].has_full_disk
    ]
    return wanted[:MAX_PARTITIONS_PER_ENTRY]


def force_election(image: Image, topic: Topic, index: int, *, wall_ms: int) -> list[MetadataRecord]:
    """Order an unclean election. There is no record until the running replicas have reported."""
    state = topic.partitions[index]
    if state.leader != NO_LEADER:
        raise ApiError(ErrorCode.ELECTION_NOT_NEEDED, "The partition has a leader.")
    if not any(is_available(state, image.brokers, r) for r in state.replicas):
        raise ApiError(
            ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE,
            f"No replica is running. Start one of the brokers {list(state.replicas)}.",
        )
    choice = choose_by_logs(state, image.brokers, allow_unclean=True)
    return [ElectBestLog(topic.id, index, choice.leader, choice.unclean, wall_ms)] if choice else []


def _can_take_over(image: Image, state: PartitionState) -> bool:
    preferred = state.replicas[0]
    return preferred in state.isr and not image.brokers[preferred].stopping
