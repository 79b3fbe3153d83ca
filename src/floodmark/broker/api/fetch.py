"""Fetch, for consumers and followers. v12 detects divergence; v13 names topics by id.

Sessions are declined, so every request and reply lists all its partitions.
"""

from functools import partial

from floodmark.broker.call import Call, handles
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import FETCH, FetchRequest, FetchResponse
from floodmark.replication.reads import Fetch, Read

_UNKNOWN = (ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, ErrorCode.UNKNOWN_TOPIC_ID)
_IDS_SINCE = 13
_READ_COMMITTED = 1
_WITHOUT_SESSION = (0, -1)  # The session epochs of a request that is complete in itself.
_MOVED = (ErrorCode.NOT_LEADER_OR_FOLLOWER, ErrorCode.FENCED_LEADER_EPOCH)


@handles(FETCH, {Kind.TOPIC: Operation.READ})
def fetch(call: Call, request: FetchRequest) -> FetchResponse | None:
    if request.session_epoch not in _WITHOUT_SESSION:
        return FetchResponse(error_code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
    broker = call.broker
    asker = request.replica_state or FetchRequest.ReplicaState(request.replica_id)
    is_follower = asker.replica_id >= 0
    if is_follower:
        if call.denial(Kind.CLUSTER, operation=Operation.CLUSTER_ACTION):
            refused: FetchResponse = call.refuse(
                request, ApiError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
            )
            refused.error_code = 0
            return refused
        call.needs = {Kind.CLUSTER: Operation.CLUSTER_ACTION}
    call.awaits_new_logs = not is_follower  # Commits on its other partitions would wait too.
    reads = [
        _read(call, _key(call, topic), wanted, is_follower)
        for topic in request.topics
        for wanted in topic.partitions
    ]
    max_bytes = min(request.max_bytes, broker.config.fetch_max_bytes)
    if not is_follower:
        max_bytes = min(max_bytes, broker.warden.reply_allowance)
    pending = Fetch(
        reads,
        min_bytes=min(request.min_bytes, max_bytes),
        max_bytes=max_bytes,
        only_decided=request.isolation_level == _READ_COMMITTED,
    )
    if is_follower:
        info = broker.image.brokers.get(asker.replica_id)
        registered = info.epoch if info else 0
        pending.count_for(asker.replica_id, asker.replica_epoch, registered_epoch=registered)
    if pending.plan() or request.max_wait_ms <= 0:
        return _response(call, request, reads)
    call.on_abandon = pending.cancel
    pending.wait(broker.clock, request.max_wait_ms, partial(_reply, call, request, reads))
    return None


def _key(call: Call, topic: FetchRequest.FetchTopic) -> str | bytes:
    return topic.topic_id if call.version >= _IDS_SINCE else topic.topic


def _read(
    call: Call, topic: str | bytes, wanted: FetchRequest.FetchPartition, is_follower: bool
) -> Read:
    start = wanted.log_start_offset if is_follower else None
    read = Read(
        None, wanted.fetch_offset, wanted.last_fetched_epoch, wanted.partition_max_bytes, start
    )
    leader = call.leader(topic, wanted.partition, wanted.current_leader_epoch)
    if isinstance(leader, ApiError):
        read.error = leader.code
    elif is_follower and wanted.current_leader_epoch < 0:
        read.error = ErrorCode.FENCED_LEADER_EPOCH  # Only consumers may skip the check.
    else:
        read.leader = leader
    return read


def _reply(call: Call, request: FetchRequest, reads: list[Read]) -> None:
    call.reply(_response(call, request, reads))


def _response(call: Call, request: FetchRequest, reads: list[Read]) -> FetchResponse:
    response, remaining, endpoints = FetchResponse(), iter(reads), {}
    for topic in request.topics:
        partitions = []
        for wanted in topic.partitions:
            data = _partition(wanted.partition, read := next(remaining))
            if request.isolation_level == _READ_COMMITTED:
                data.aborted_transactions = [
                    FetchResponse.AbortedTransaction(each.producer_id, each.first_offset)
                    for each in read.aborted_among(data.records or b"")
                ]
            elif data.error_code not in _UNKNOWN:
                data.aborted_transactions = None
            if data.error_code in _MOVED and (
                found := call.redirect(_key(call, topic), wanted.partition)
            ):
                node, epoch = found
                data.current_leader = FetchResponse.LeaderIdAndEpoch(node.id, epoch)
                endpoints[node.id] = FetchResponse.NodeEndpoint(*node)
            if (meter := call.broker.meter) and read.leader and read.follower_start is None:
                meter.fetched(read.leader.key[0], len(data.records or b""))
            partitions.append(data)
        response.responses.append(
            FetchResponse.FetchableTopicResponse(topic.topic, topic.topic_id, partitions)
        )
    response.node_endpoints = list(endpoints.values())
    return response


def _partition(index: int, read: Read) -> FetchResponse.PartitionData:
    records = read.records()
    if read.error or read.leader is None:
        return FetchResponse.PartitionData(index, read.error, high_watermark=-1)
    committed = read.leader.progress.high_watermark
    data = FetchResponse.PartitionData(
        index, 0, committed, read.leader.stable_offset, read.leader.log.start_offset
    )
    data.records = records
    if read.diverging:
        data.diverging_epoch = FetchResponse.EpochEndOffset(*read.diverging)
    elif deleted := read.deleted_ahead:
        # Kafka uses this field only between controllers, also to say that records are gone.
        data.log_start_offset, epoch, purged = deleted
        data.snapshot_id = FetchResponse.SnapshotId(purged, epoch)
    return data
