"""OffsetFetch. v2 can ask for all topics, v7 for stable ones, v8 for many groups; v10 has ids."""

from msgspec.structs import astuple

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import confirm_coordinator, group_shard
from floodmark.broker.partition_lookup import topic_with_partition
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.group.consumer_group import ConsumerGroup
from floodmark.coordinator.group.records import Commit, OffsetKey
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.slices import in_slices
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_FETCH
from floodmark.protocol.generated import OffsetFetchRequest as Request
from floodmark.protocol.generated import OffsetFetchResponse as Response
from floodmark.protocol.schema import ZERO_UUID

GroupQuery = Request.OffsetFetchRequestGroup
TopicQuery = Request.OffsetFetchRequestTopics
Topic = Response.OffsetFetchResponseTopics
Partition = Response.OffsetFetchResponsePartitions

_GROUP_ERROR_SINCE = 2
_BATCHED_SINCE = 8
_IDS_SINCE = 10
_NO_COMMIT = Commit(-1, -1, "", 0)


@handles(
    OFFSET_FETCH, {ResourceType.GROUP: Operation.DESCRIBE, ResourceType.TOPIC: Operation.DESCRIBE}
)
async def offset_fetch(broker: Broker, context: RequestContext, request: Request) -> Response:
    is_batched = context.version >= _BATCHED_SINCE
    groups = [each.group_id for each in request.groups] if is_batched else [request.group_id]
    await confirm_coordinator(broker, context, broker.groups, groups)
    if is_batched:
        distinct = in_slices({each.group_id: each for each in request.groups}.values())
        return Response(
            groups=[
                _group(broker, context, each, request.require_stable) async for each in distinct
            ]
        )
    named = request.topics
    wanted = (
        None
        if named is None
        else [TopicQuery(t.name, ZERO_UUID, t.partition_indexes) for t in named]
    )
    found = _group(
        broker, context, GroupQuery(request.group_id, topics=wanted), request.require_stable
    )
    if found.error_code and context.version < _GROUP_ERROR_SINCE:
        found.topics = [_refused(each, found.error_code) for each in wanted or ()]
    old = Response.OffsetFetchResponsePartition
    topics = [
        Response.OffsetFetchResponseTopic(t.name, [old(*astuple(p)) for p in t.partitions])
        for t in found.topics
    ]
    return Response(topics=topics, error_code=found.error_code)


def _group(
    broker: Broker, context: RequestContext, query: GroupQuery, require_stable: bool
) -> Response.OffsetFetchResponseGroup:
    group, wanted = query.group_id, query.topics
    try:
        shard = group_shard(broker, context, group)
        entry = shard.entries.get(group)
        if entry and isinstance(entry.group, ConsumerGroup):
            entry.group.check_offset_fetch(query.member_id, query.member_epoch)
    except ApiError as error:
        return Response.OffsetFetchResponseGroup(group, [], error.code)
    if wanted is not None:
        topics = [_topic(broker, context, shard, group, each, require_stable) for each in wanted]
        return Response.OffsetFetchResponseGroup(group, topics)
    by_name: dict[str, Topic] = {}
    for key, commit in shard.committed(group).items():
        if not context.may(ResourceType.TOPIC, key.topic):
            continue
        topic = by_name.setdefault(key.topic, Topic(key.topic, commit.topic_id))
        topic.partitions.append(_offset(shard, key, require_stable))
    return Response.OffsetFetchResponseGroup(group, list(by_name.values()))


def _topic(
    broker: Broker,
    context: RequestContext,
    shard: GroupCoordinatorShard,
    group: str,
    wanted: TopicQuery,
    require_stable: bool,
) -> Topic:
    name = wanted.name
    if context.version >= _IDS_SINCE:
        topic = topic_with_partition(broker, context, wanted.topic_id, 0)
        if isinstance(topic, ApiError):
            return _refused(wanted, topic.code)
        name = topic.name
    if denial := context.denial(ResourceType.TOPIC, name):
        return _refused(wanted, denial.code)
    partitions = [
        _offset(shard, OffsetKey(group, name, index), require_stable)
        for index in dict.fromkeys(wanted.partition_indexes)
    ]
    return Topic(name, wanted.topic_id, partitions)


def _offset(shard: GroupCoordinatorShard, key: OffsetKey, require_stable: bool) -> Partition:
    if require_stable and shard.is_unstable(key):
        return _partition(key.partition, _NO_COMMIT, ErrorCode.UNSTABLE_OFFSET_COMMIT)
    return _partition(key.partition, shard.commit_of(key) or _NO_COMMIT)


def _partition(index: int, commit: Commit, error: int = ErrorCode.NONE) -> Partition:
    return Partition(index, commit.offset, commit.leader_epoch, commit.metadata, error)


def _refused(wanted: TopicQuery, error: int) -> Topic:
    partitions = [_partition(index, _NO_COMMIT, error) for index in wanted.partition_indexes]
    return Topic(wanted.name, wanted.topic_id, partitions)
