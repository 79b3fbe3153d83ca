"""These functions build requests that fit every version. A topic is given as (name, id)."""

from floodmark.protocol import generated as api
from floodmark.protocol.codec import writer_for
from floodmark.protocol.consumer import Subscription
from tests.support.wire import fetch_request, produce_request


def produce(topic, batch, **options):
    request = produce_request(topic[0], batch, **options)
    request.topic_data[0].topic_id = topic[1]
    return request


def fetch(topic, offset, isolation=0, **options):
    request = fetch_request(topic[0], offset, **options)
    request.topics[0].topic_id, request.isolation_level = topic[1], isolation
    return request


def list_offsets(topic, time, partition=0):
    shapes = api.ListOffsetsRequest
    wanted = [shapes.ListOffsetsPartition(partition, -1, time)]
    return shapes(-1, 0, [shapes.ListOffsetsTopic(topic[0], wanted)], 9000)


def epoch_end(topic, epoch):
    shapes = api.OffsetForLeaderEpochRequest
    return shapes(
        -1, [shapes.OffsetForLeaderTopic(topic[0], [shapes.OffsetForLeaderPartition(0, -1, epoch)])]
    )


def delete_records(topic, offset, partition=0):
    shapes = api.DeleteRecordsRequest
    return shapes(
        [shapes.DeleteRecordsTopic(topic[0], [shapes.DeleteRecordsPartition(partition, offset)])],
        9000,
    )


def join(
    group,
    member="",
    *,
    instance=None,
    protocols=("x",),
    topics=(),
    kind="consumer",
    session_ms=600_000,
):
    subscription = writer_for(Subscription, 0, False)(Subscription(0, list(topics)), bytearray())
    metadata = b"".join(subscription)
    offered = [api.JoinGroupRequest.JoinGroupRequestProtocol(name, metadata) for name in protocols]
    return api.JoinGroupRequest(group, session_ms, session_ms, member, instance, kind, offered)


def sync(group, generation, member, assignments=None, instance=None, protocol="x"):
    given = [
        api.SyncGroupRequest.SyncGroupRequestAssignment(*each)
        for each in (assignments or {}).items()
    ]
    return api.SyncGroupRequest(group, generation, member, instance, "consumer", protocol, given)


def leave(group, member, instance=None):
    return api.LeaveGroupRequest(
        group, member, [api.LeaveGroupRequest.MemberIdentity(member, instance)]
    )


def commit(group, topic, offset, *, generation=-1, member="", instance=None, partition=0, text=""):
    shapes = api.OffsetCommitRequest
    partitions = [shapes.OffsetCommitRequestPartition(partition, offset, 3, text)]
    return shapes(
        group,
        generation,
        member,
        instance,
        -1,
        [shapes.OffsetCommitRequestTopic(*topic, partitions)],
    )


def fetch_offsets(group, topic):
    shapes, indexes = api.OffsetFetchRequest, [0, 1, 2]
    old = topic and [shapes.OffsetFetchRequestTopic(topic[0], indexes)]
    new = topic and [shapes.OffsetFetchRequestTopics(*topic, indexes)]
    return shapes(group, old, [shapes.OffsetFetchRequestGroup(group, topics=new)])


def delete_offsets(group, topic):
    shapes = api.OffsetDeleteRequest
    return shapes(
        group, [shapes.OffsetDeleteRequestTopic(topic[0], [shapes.OffsetDeleteRequestPartition(0)])]
    )


def produce_in(id, topic, batch, **options):
    request = produce(topic, batch, **options)
    request.transactional_id = id
    return request


def add_partitions(id, id_and_epoch, topic, indexes=(0,), verify_only=False):
    shapes = api.AddPartitionsToTxnRequest
    topics = [shapes.AddPartitionsToTxnTopic(topic[0], list(indexes))]
    batched = shapes.AddPartitionsToTxnTransaction(id, *id_and_epoch, verify_only, topics)
    return shapes([batched], id, *id_and_epoch, topics)


def commit_in(id, id_and_epoch, group, topic, offset, *, generation=-1, member="", partition=0):
    shapes = api.TxnOffsetCommitRequest
    partitions = [shapes.TxnOffsetCommitRequestPartition(partition, offset, 3, "")]
    topics = [shapes.TxnOffsetCommitRequestTopic(topic[0], partitions)]
    return shapes(id, group, *id_and_epoch, generation, member, None, topics)


def heartbeat(group, member, epoch, *, topics=None, owned=None, **more):
    """Build a ConsumerGroupHeartbeat (KIP-848). `owned` has partition numbers by topic id."""
    shapes = api.ConsumerGroupHeartbeatRequest
    if epoch == 0:
        owned, more = owned or {}, {"rebalance_timeout_ms": 600_000} | more
    held = None if owned is None else [shapes.TopicPartitions(*each) for each in owned.items()]
    return shapes(
        group, member, epoch, subscribed_topic_names=topics, topic_partitions=held, **more
    )
