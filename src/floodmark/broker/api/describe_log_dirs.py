"""DescribeLogDirs. v4 adds the size of the file system."""

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import await_new_logs
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import DESCRIBE_LOG_DIRS
from floodmark.protocol.generated import DescribeLogDirsRequest as Request
from floodmark.protocol.generated import DescribeLogDirsResponse as Response
from floodmark.storage.log_dirs import LogDir


@handles(DESCRIBE_LOG_DIRS, {ResourceType.CLUSTER: Operation.DESCRIBE})
async def describe_log_dirs(broker: Broker, context: RequestContext, request: Request) -> Response:
    await broker.metadata.refresh()
    await await_new_logs(broker)
    named = request.topics
    wanted = None if named is None else {(t.topic, i) for t in named for i in t.partitions}
    return Response(results=[await _describe(broker, each, wanted) for each in broker.log_dirs])


async def _describe(
    broker: Broker, log_dir: LogDir, wanted: set[tuple[str, int]] | None
) -> Response.DescribeLogDirsResult:
    result = Response.DescribeLogDirsResult(0, str(log_dir.path))
    result.total_bytes, result.usable_bytes = await broker.log_dirs.measure(log_dir)
    if log_dir.trouble:
        result.error_code = ErrorCode.KAFKA_STORAGE_ERROR
    pacer = broker.host.pacer
    for topic in list(broker.image.topics.values()):
        partitions: list[Response.DescribeLogDirsPartition] = []
        async for replicas in pacer.slices(broker.replicas.by_topic.get(topic.id, {}).values()):
            partitions += (
                Response.DescribeLogDirsPartition(replica.key[1], log.size)
                for replica in replicas
                if (log := replica.replica_log.log)
                and replica.replica_log.log_dir is log_dir
                and (wanted is None or (topic.name, replica.key[1]) in wanted)
            )
        if partitions:
            result.topics.append(Response.DescribeLogDirsTopic(topic.name, partitions))
    return result
