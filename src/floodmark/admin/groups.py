"""Consumer groups: their members and lag, and changing their offsets."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Struct

from floodmark.admin.client import Admin, RefusedError, UnreachableError, check
from floodmark.admin.offsets import EARLIEST, LATEST, list_offsets
from floodmark.admin.topics import check_listed
from floodmark.config.setting import quoted
from floodmark.errors import FloodmarkError
from floodmark.protocol import generated as wire
from floodmark.protocol.consumer import PROTOCOL_TYPE, assigned_partitions
from floodmark.protocol.errors import ErrorCode

RETRY_MS = 100
_LAST_BY_NAME = 9  # Of OffsetCommit and OffsetFetch.
_PASSING = (
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
)

T = TypeVar("T")
Partition = tuple[str, int]


class ListedGroup(Struct):
    group: str
    state: str
    protocol_type: str
    coordinator: int


class MemberView(Struct):
    member_id: str
    instance_id: str | None
    client_id: str
    host: str
    partitions: list[str]


class OffsetView(Struct):
    topic: str
    partition: int
    committed: int | None
    end: int | None
    lag: int | None
    member_id: str | None


class GroupView(Struct):
    group: str
    state: str
    protocol: str
    coordinator: int
    lag: int
    members: list[MemberView]
    offsets: list[OffsetView]


class Reset(Struct):
    topic: str
    partition: int
    old_offset: int | None
    new_offset: int


async def _patiently(admin: Admin, attempt: Callable[[], Awaitable[T]]) -> T:
    """Waits out a coordinator that is moving or loading."""
    await admin.connect()
    clock = admin.host.clock
    deadline_ms = clock.monotonic_ms() + admin.target.timeout_ms
    while True:
        try:
            return await attempt()
        except (RefusedError, UnreachableError) as error:
            is_final = isinstance(error, RefusedError) and error.code not in _PASSING
            if is_final or clock.monotonic_ms() > deadline_ms:
                raise
        await clock.sleep(RETRY_MS)


async def _at_coordinator(admin: Admin, group: str, ask: Callable[[int], Awaitable[T]]) -> T:
    async def attempt() -> T:
        reply = await admin.ask(
            wire.FIND_COORDINATOR, wire.FindCoordinatorRequest(group, 0, [group])
        )
        found = reply.coordinators[0] if reply.coordinators else reply
        check(found.error_code, found.error_message, f"Group {quoted(group)}")
        await admin.metadata([])
        return await ask(found.node_id)

    return await _patiently(admin, attempt)


def _check(code: int, group: str) -> None:
    name = f"Group {quoted(group)}"
    busy = f"{name} has members. Stop its consumers first."
    absent = f"{name} does not exist. `floodmark group list` shows those that do."
    messages: dict[int, str] = {
        ErrorCode.GROUP_ID_NOT_FOUND: absent,
        ErrorCode.NON_EMPTY_GROUP: busy,
        ErrorCode.UNKNOWN_MEMBER_ID: busy,
    }
    check(code, messages.get(code), name)


async def list_groups(admin: Admin) -> list[ListedGroup]:
    async def attempt() -> list[ListedGroup]:
        groups = []
        for broker in (await admin.metadata([])).brokers:
            reply = await admin.ask(
                wire.LIST_GROUPS, wire.ListGroupsRequest(), broker=broker.node_id
            )
            check(reply.error_code, None, f"The groups of broker {broker.node_id}")
            groups += [
                ListedGroup(each.group_id, each.group_state, each.protocol_type, broker.node_id)
                for each in reply.groups
            ]
        return sorted(groups, key=lambda each: each.group)

    return await _patiently(admin, attempt)


async def _members(
    admin: Admin, group: str
) -> tuple[int, wire.DescribeGroupsResponse.DescribedGroup]:
    async def ask(broker: int) -> tuple[int, wire.DescribeGroupsResponse.DescribedGroup]:
        request = wire.DescribeGroupsRequest([group])
        (described,) = (await admin.ask(wire.DESCRIBE_GROUPS, request, broker=broker)).groups
        if described.error_code != ErrorCode.GROUP_ID_NOT_FOUND:
            _check(described.error_code, group)
        return broker, described

    return await _at_coordinator(admin, group, ask)


async def committed_offsets(admin: Admin, group: str) -> dict[Partition, int]:
    async def ask(broker: int) -> dict[Partition, int]:
        shapes = wire.OffsetFetchRequest
        request = shapes(group, None, [shapes.OffsetFetchRequestGroup(group, topics=None)])
        reply = await admin.ask(wire.OFFSET_FETCH, request, broker=broker, newest=_LAST_BY_NAME)
        found = reply.groups[0] if reply.groups else reply
        _check(found.error_code, group)
        return {
            (topic.name, each.partition_index): each.committed_offset
            for topic in found.topics
            for each in topic.partitions
            if each.committed_offset >= 0
        }

    return await _at_coordinator(admin, group, ask)


async def describe_group(admin: Admin, group: str) -> GroupView:
    coordinator, described = await _members(admin, group)
    if described.group_state in ("Dead", ""):
        _check(ErrorCode.GROUP_ID_NOT_FOUND, group)
    members = []
    owners: dict[Partition, str] = {}
    for each in described.members:
        is_consumer = described.protocol_type == PROTOCOL_TYPE
        assigned = sorted(assigned_partitions(each.member_assignment)) if is_consumer else []
        owners |= dict.fromkeys(assigned, each.member_id)
        names = [f"{topic}-{index}" for topic, index in assigned]
        members.append(
            MemberView(
                each.member_id, each.group_instance_id, each.client_id, each.client_host, names
            )
        )
    committed = await committed_offsets(admin, group)
    partitions = sorted({*committed, *owners})
    metadata = await admin.metadata(sorted({topic for topic, _ in partitions}))
    ends = await list_offsets(admin, metadata, LATEST)
    offsets = []
    for key in partitions:
        at, end = committed.get(key), ends.get(key)
        lag = None if at is None or end is None else end - at
        offsets.append(OffsetView(key[0], key[1], at, end, lag, owners.get(key)))
    total = sum(each.lag or 0 for each in offsets)
    return GroupView(
        group, described.group_state, described.protocol_data, coordinator, total, members, offsets
    )


async def plan_reset(
    admin: Admin, group: str, chosen: dict[str, list[int]], *, time: int, offset: int | None
) -> list[Reset]:
    """`chosen` has the partitions of each topic, or none for all; without it, the group's topics.

    An offset beyond either end means that end, and a time after the last record means the end.
    """
    if (await _members(admin, group))[1].members:
        _check(ErrorCode.NON_EMPTY_GROUP, group)
    committed = await committed_offsets(admin, group)
    chosen = chosen or {topic: [] for topic, _ in committed}
    if not chosen:
        raise FloodmarkError(
            f"Group {quoted(group)} has no offsets yet. Name a topic with --topic."
        )
    metadata = await admin.metadata(sorted(chosen))
    keys = []
    for topic in metadata.topics:
        check_listed(topic)
        name, count = topic.name or "", len(topic.partitions)
        if beyond := [index for index in chosen[name] if index >= count]:
            raise FloodmarkError(f"Topic {name} has partitions 0 to {count - 1}, not {beyond[0]}.")
        keys += [(name, index) for index in sorted(set(chosen[name])) or range(count)]
    firsts, ends, found = [await list_offsets(admin, metadata, t) for t in (EARLIEST, LATEST, time)]
    resets = []
    for key in keys:
        if not (key in firsts and key in ends and key in found):
            raise FloodmarkError(
                f"{key[0]}-{key[1]} does not tell its offsets, so nothing was changed. "
                "`floodmark topic describe` says why."
            )
        wanted = offset if offset is not None else found[key] if found[key] >= 0 else ends[key]
        resets.append(Reset(*key, committed.get(key), min(max(wanted, firsts[key]), ends[key])))
    return resets


async def apply_reset(admin: Admin, group: str, resets: list[Reset]) -> None:
    shapes = wire.OffsetCommitRequest
    topics: dict[str, wire.OffsetCommitRequest.OffsetCommitRequestTopic] = {}
    for each in resets:
        topic = topics.setdefault(each.topic, shapes.OffsetCommitRequestTopic(each.topic))
        topic.partitions.append(
            shapes.OffsetCommitRequestPartition(each.partition, each.new_offset)
        )

    async def ask(broker: int) -> None:
        request = shapes(group, topics=list(topics.values()))
        reply = await admin.ask(wire.OFFSET_COMMIT, request, broker=broker, newest=_LAST_BY_NAME)
        _check(max(each.error_code for topic in reply.topics for each in topic.partitions), group)

    await _at_coordinator(admin, group, ask)


async def delete_group(admin: Admin, group: str) -> None:
    async def ask(broker: int) -> None:
        reply = await admin.ask(
            wire.DELETE_GROUPS, wire.DeleteGroupsRequest([group]), broker=broker
        )
        _check(reply.results[0].error_code, group)

    await _at_coordinator(admin, group, ask)
