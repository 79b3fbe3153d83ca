"""A live group can migrate between the classic and the consumer protocol (KIP-848).

The first member of the consumer protocol upgrades the group. Classic members stay in it, and each
of their JoinGroup requests is one step of reconciliation with the target assignment. When only
classic members are left, the group is downgraded again.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from random import Random

from floodmark.coordinator.group import classic_group
from floodmark.coordinator.group.classic_group import ClassicGroup, GroupState, JoinDone
from floodmark.coordinator.group.classic_member import ClassicMember, JoinResult, SyncResult
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.consumer_member import STATIC_LEAVE_EPOCH, ConsumerMember, by_topic
from floodmark.coordinator.group.records import StoredGroup
from floodmark.metadata.image import Image
from floodmark.protocol import consumer
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import TopicIdPartition

# These assignors need no data in an assignment, but librdkafka echoes the subscription's there.
_BUILT_IN = ("range", "roundrobin", "sticky", "cooperative-sticky")


def _by_id(image: Image, named: Iterable[tuple[str, int]]) -> set[TopicIdPartition]:
    return {(topic.id, i) for name, i in named if (topic := image.topics_by_name.get(name))}


def _assignment(image: Image, member: ConsumerMember) -> bytes:
    topics = by_topic(member.assigned).items()
    return consumer.encode_assignment(
        {image.topics[id].name: p for id, p in topics if id in image.topics}
    )


def as_consumers(group: ClassicGroup, image: Image) -> list[ConsumerMember]:
    """Convert the members for an upgrade. Raises `ApiError` if the group cannot upgrade now."""
    refusal = ApiError(
        ErrorCode.GROUP_ID_NOT_FOUND,
        "The group's classic members use an assignor of their own, so it cannot change protocol "
        "while they run. Stop them first.",
    )
    if group.members and group.protocol_type != consumer.PROTOCOL_TYPE:
        raise refusal
    if group.state not in (GroupState.EMPTY, GroupState.STABLE):
        # During a rebalance, the coordinator does not know which member owns which partition.
        raise ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, "The group is rebalancing.")
    converted = []
    for each in group.members.all():
        subscription = consumer.read_subscription(each.protocols[group.protocol or ""])
        has_custom_data = group.protocol not in _BUILT_IN and consumer.has_user_data(
            each.assignment
        )
        if subscription is None or has_custom_data:
            raise refusal
        assigned = _by_id(image, consumer.assigned_partitions(each.assignment))
        # A cooperative member (KIP-429) may not have finished revoking these partitions.
        revoking = _by_id(image, subscription.owned_partitions) - assigned
        converted.append(
            ConsumerMember(
                *(each.id, each.instance_id, None, each.client_id, each.client_host),
                each.rebalance_timeout_ms,
                sorted(set(subscription.topics)),
                protocols=each.protocols,
                session_timeout_ms=each.session_timeout_ms,
                epoch=group.generation,
                assigned=dict.fromkeys(sorted(assigned), group.generation),
                revoking=dict.fromkeys(sorted(revoking), group.generation),
            )
        )
    return converted


def as_classic(group: ConsumerGroup, image: Image) -> StoredGroup | None:
    """Convert the group for a downgrade, or return None if a member uses the consumer protocol."""
    members = list(group.members.values())
    if any(each.protocols is None for each in members):
        return None
    protocol = next(iter(_shared_protocols(members)), None)
    stored = [classic_group.stored_member(m, protocol, _assignment(image, m)) for m in members]
    generation = max((each.epoch for each in members), default=group.epoch)
    leader = members[0].id if members else None
    return StoredGroup(group.protocol_type, generation, protocol, leader, group.since_ms, stored)


def _shared_protocols(members: Iterable[ConsumerMember]) -> list[str]:
    first, *others = [each.protocols for each in members if each.protocols is not None] or [{}]
    return [name for name in first if all(name in each for each in others)]


@dataclass(slots=True)
class ClassicMemberAdapter:
    """Serves one classic request for a `ConsumerGroup`, with the methods of `ClassicGroup`."""

    _group: ConsumerGroup
    _image: Image
    _random: Random

    def join(
        self, request: ClassicMember, protocol_type: str, version: int, done: JoinDone
    ) -> None:
        group, image = self._group, self._image
        others = [m for m in group.members.values() if m.protocols and m.id != request.id]
        shared = _shared_protocols(others) if others else request.protocols
        protocol = next((name for name in request.protocols if name in shared), None)
        subscription = consumer.read_subscription(request.protocols[protocol]) if protocol else None
        if protocol_type != group.protocol_type or subscription is None:
            raise ApiError(ErrorCode.INCONSISTENT_GROUP_PROTOCOL)
        if request.id and request.instance_id is not None:
            group.find(request.id, request.instance_id)
        id = request.id or classic_group.new_member_id(self._random, request)
        is_new_dynamic = not request.id and request.instance_id is None
        if is_new_dynamic and version >= classic_group.ID_REQUIRED_SINCE:
            done(JoinResult(ErrorCode.MEMBER_ID_REQUIRED, id))
            return
        member = group.get_or_add_member(id, request.instance_id)
        member.client_id, member.client_host = request.client_id, request.client_host
        member.rebalance_timeout_ms = request.rebalance_timeout_ms
        member.session_timeout_ms = request.session_timeout_ms
        member.protocols = request.protocols
        group.subscribe(member, subscription.topics, "", None)
        group.reconcile(member, _by_id(image, subscription.owned_partitions))
        group.reset_revocation_timer(member)
        joined = JoinResult(ErrorCode.NONE, id, member.epoch, protocol_type, protocol)
        group.save(member, lambda error: done(JoinResult(error, id) if error else joined))
        group.maybe_downgrade()

    def _current_member(
        self, member_id: str, instance_id: str | None, generation: int
    ) -> ConsumerMember:
        member = self._group.find(member_id, instance_id)
        if member.protocols is None or member.epoch == STATIC_LEAVE_EPOCH:
            raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
        if generation != member.epoch:
            raise ApiError(ErrorCode.ILLEGAL_GENERATION)
        self._group.reset_session_timer(member)
        return member

    def sync(
        self,
        member_id: str,
        instance_id: str | None,
        generation: int,
        protocol: tuple[str | None, str | None],
        assignments: Mapping[str, bytes],
        done: Callable[[SyncResult], None],
    ) -> None:
        member = self._current_member(member_id, instance_id, generation)
        assignment = _assignment(self._image, member)
        synced = SyncResult(ErrorCode.NONE, protocol[0], protocol[1], assignment)
        self._group.save(member, lambda error: done(SyncResult(error) if error else synced))

    def must_join(self, member_id: str, instance_id: str | None, generation: int) -> bool:
        group, member = self._group, self._current_member(member_id, instance_id, generation)
        group.refresh_target()
        is_behind = member.epoch != group.assignment_epoch or bool(member.revoking)
        if is_behind or any(map(group.owners.is_free, group.target[member.id])):
            group.start_rebalance_timer(member)
            return True
        return False

    def leave(self, member_id: str, instance_id: str | None) -> None:
        if not member_id and instance_id in self._group.by_instance:
            member_id = self._group.by_instance[instance_id].id
        self._group.remove_member(self._group.find(member_id, instance_id), "left")
