"""OffsetCommit. v5 drops the retention time, v6 adds the leader epoch, v10 names topics by id."""

from floodmark.broker.call import Call, handles
from floodmark.config.setting import LONG_MAX
from floodmark.groups.records import Commit, OffsetKey
from floodmark.groups.shard import Shard
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import OFFSET_COMMIT, OffsetCommitRequest, OffsetCommitResponse

Result = OffsetCommitResponse.OffsetCommitResponsePartition

_NOT_FOUND_SINCE = 9
_IDS_SINCE = 10


@handles(OFFSET_COMMIT, {Kind.GROUP: Operation.READ, Kind.TOPIC: Operation.READ})
def offset_commit(call: Call, request: OffsetCommitRequest) -> None:
    if denial := call.denial(Kind.GROUP, request.group_id):
        return call.reply(call.refuse(request, denial))
    response, wall_ms = OffsetCommitResponse(), call.broker.clock.wall_ms()
    keep_ms = request.retention_time_ms
    expires_ms = -1 if keep_ms < 0 else min(wall_ms + keep_ms, LONG_MAX)
    known: list[Result] = []
    commits: dict[OffsetKey, Commit] = {}
    for wanted in request.topics:
        results = [Result(each.partition_index) for each in wanted.partitions]
        response.topics.append(
            OffsetCommitResponse.OffsetCommitResponseTopic(wanted.name, wanted.topic_id, results)
        )
        name_or_id = wanted.topic_id if call.version >= _IDS_SINCE else wanted.name
        for each, result in zip(wanted.partitions, results, strict=True):
            topic, text = (
                call.partition_of(name_or_id, each.partition_index),
                each.committed_metadata or "",
            )
            if isinstance(topic, ApiError):
                result.error_code = topic.code
                continue
            known.append(result)
            if len(text) > call.broker.config.offset_metadata_max_bytes:
                result.error_code = ErrorCode.OFFSET_METADATA_TOO_LARGE
                continue
            commit = Commit(
                each.committed_offset,
                each.committed_leader_epoch,
                text,
                wall_ms,
                topic.id,
                expires_ms,
            )
            commits[OffsetKey(request.group_id, topic.name, each.partition_index)] = commit

    def reply(error: ErrorCode) -> None:
        for result in known:
            result.error_code = error or result.error_code
        call.reply(response)

    try:
        shard = call.shard(request.group_id)
        shard.check_room(request.group_id)
        _check_committer(call, shard, request, commits)
    except ApiError as error:
        return reply(error.code)
    call.reply_later()
    call.holds_back_later = False
    shard.write(list(commits.items()), reply)
    return None


def _check_committer(
    call: Call, shard: Shard, request: OffsetCommitRequest, commits: dict[OffsetKey, Commit]
) -> None:
    generation = request.generation_id_or_member_epoch
    if entry := shard.entries.get(request.group_id):
        entry.group.check_committer(
            request.member_id, request.group_instance_id, generation, commits
        )
    elif generation >= 0:
        is_new = call.version >= _NOT_FOUND_SINCE
        raise ApiError(ErrorCode.GROUP_ID_NOT_FOUND if is_new else ErrorCode.ILLEGAL_GENERATION)
