"""OffsetFetch. v2 can ask for all topics, v7 for stable ones, v8 for many groups; v10 has ids."""

from msgspec.structs import astuple

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.records import Commit, OffsetKey
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_FETCH, OffsetFetchRequest, OffsetFetchResponse
from floodmark.protocol.schema import ZERO_UUID

Asker = OffsetFetchRequest.OffsetFetchRequestGroup
Wanted = OffsetFetchRequest.OffsetFetchRequestTopics
Topic = OffsetFetchResponse.OffsetFetchResponseTopics
Partition = OffsetFetchResponse.OffsetFetchResponsePartitions

_GROUP_ERROR_SINCE = 2
_BATCHED_SINCE = 8
_IDS_SINCE = 10
_NONE = Commit(-1, -1, "", 0)


@handles(OFFSET_FETCH, {Kind.GROUP: Operation.DESCRIBE, Kind.TOPIC: Operation.DESCRIBE})
async def offset_fetch(call: RequestContext, request: OffsetFetchRequest) -> OffsetFetchResponse:
    is_batched = call.version >= _BATCHED_SINCE
    groups = [each.group_id for each in request.groups] if is_batched else [request.group_id]
    await call.confirm_coordinator(call.broker.groups, groups)
    if is_batched:
        distinct = {each.group_id: each for each in request.groups}.values()
        return OffsetFetchResponse(
            groups=[_group(call, each, request.require_stable) for each in distinct]
        )
    named = request.topics
    wanted = (
        None if named is None else [Wanted(t.name, ZERO_UUID, t.partition_indexes) for t in named]
    )
    found = _group(call, Asker(request.group_id, topics=wanted), request.require_stable)
    if found.error_code and call.version < _GROUP_ERROR_SINCE:
        found.topics = [_refused(each, found.error_code) for each in wanted or ()]
    old = OffsetFetchResponse.OffsetFetchResponsePartition
    topics = [
        OffsetFetchResponse.OffsetFetchResponseTopic(
            t.name, [old(*astuple(p)) for p in t.partitions]
        )
        for t in found.topics
    ]
    return OffsetFetchResponse(topics=topics, error_code=found.error_code)


def _group(
    call: RequestContext, asker: Asker, only_stable: bool
) -> OffsetFetchResponse.OffsetFetchResponseGroup:
    group, wanted = asker.group_id, asker.topics
    try:
        shard = call.shard(group)
        entry = shard.entries.get(group)
        if entry and isinstance(entry.group, ConsumerGroup):
            entry.group.check_reader(asker.member_id, asker.member_epoch)
    except ApiError as error:
        return OffsetFetchResponse.OffsetFetchResponseGroup(group, [], error.code)
    if wanted is not None:
        topics = [_topic(call, shard, group, each, only_stable) for each in wanted]
        return OffsetFetchResponse.OffsetFetchResponseGroup(group, topics)
    by_name: dict[str, Topic] = {}
    for key, commit in shard.committed(group).items():
        if not call.may(Kind.TOPIC, key.topic):
            continue
        topic = by_name.setdefault(key.topic, Topic(key.topic, commit.topic_id))
        topic.partitions.append(_offset(shard, key, only_stable))
    return OffsetFetchResponse.OffsetFetchResponseGroup(group, list(by_name.values()))


def _topic(
    call: RequestContext,
    shard: GroupCoordinatorShard,
    group: str,
    wanted: Wanted,
    only_stable: bool,
) -> Topic:
    name = wanted.name
    if call.version >= _IDS_SINCE:
        topic = call.partition_of(wanted.topic_id, 0)
        if isinstance(topic, ApiError):
            return _refused(wanted, topic.code)
        name = topic.name
    if denial := call.denial(Kind.TOPIC, name):
        return _refused(wanted, denial.code)
    partitions = [
        _offset(shard, OffsetKey(group, name, index), only_stable)
        for index in dict.fromkeys(wanted.partition_indexes)
    ]
    return Topic(name, wanted.topic_id, partitions)


def _offset(shard: GroupCoordinatorShard, key: OffsetKey, only_stable: bool) -> Partition:
    if only_stable and shard.is_unstable(key):
        return _partition(key.partition, _NONE, ErrorCode.UNSTABLE_OFFSET_COMMIT)
    return _partition(key.partition, shard.commit_of(key) or _NONE)


def _partition(index: int, commit: Commit, error: int = ErrorCode.NONE) -> Partition:
    return Partition(index, commit.offset, commit.leader_epoch, commit.metadata, error)


def _refused(wanted: Wanted, error: int) -> Topic:
    partitions = [_partition(index, _NONE, error) for index in wanted.partition_indexes]
    return Topic(wanted.name, wanted.topic_id, partitions)
