"""DescribeLogDirs. v4 adds the size of the file system."""

from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import (
    DESCRIBE_LOG_DIRS,
    DescribeLogDirsRequest,
)
from floodmark.protocol.generated import DescribeLogDirsResponse as Response
from floodmark.storage.log_dirs import LogDir


@handles(DESCRIBE_LOG_DIRS, {Kind.CLUSTER: Operation.DESCRIBE})
async def describe_log_dirs(call: RequestContext, request: DescribeLogDirsRequest) -> Response:
    await call.broker.refresh()
    await call.broker.await_new_logs()
    named = request.topics
    wanted = None if named is None else {(t.topic, i) for t in named for i in t.partitions}
    return Response(
        results=[await _describe(call, v, wanted) for v in call.broker.replicas.volumes]
    )


async def _describe(
    call: RequestContext, volume: LogDir, wanted: set[tuple[str, int]] | None
) -> Response.DescribeLogDirsResult:
    broker, result = call.broker, Response.DescribeLogDirsResult(0, str(volume.path))
    result.total_bytes, result.usable_bytes = await broker.replicas.volumes.space(volume)
    if volume.trouble:
        result.error_code = ErrorCode.KAFKA_STORAGE_ERROR
    for topic in broker.image.topics.values():
        partitions = [
            Response.DescribeLogDirsPartition(index, replica.log.size)
            for index, replica in broker.replicas.by_topic.get(topic.id, {}).items()
            if replica.log
            and replica.folder.path.parent == volume.path
            and (wanted is None or (topic.name, index) in wanted)
        ]
        if partitions:
            result.topics.append(Response.DescribeLogDirsTopic(topic.name, partitions))
    return result
