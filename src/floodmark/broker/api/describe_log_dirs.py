"""DescribeLogDirs. v4 adds the size of the file system."""

from functools import partial

from floodmark.broker.call import Call, handles
from floodmark.protocol.generated import (
    DESCRIBE_LOG_DIRS,
    DescribeLogDirsRequest,
    DescribeLogDirsResponse,
)


@handles(DESCRIBE_LOG_DIRS)
async def describe_log_dirs(call: Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse:
    broker, host, path = call.broker, call.broker.context.host, call.broker.config.log_dir
    await broker.refresh()
    await broker.await_new_logs()
    total, usable = await host.workers.run(partial(host.disk.space, path))
    wanted = {(each.topic, index) for each in request.topics or () for index in each.partitions}
    topics = []
    for topic in broker.image.topics.values():
        partitions = [
            DescribeLogDirsResponse.DescribeLogDirsPartition(index, replica.log.size)
            for index, replica in broker.replicas.by_topic.get(topic.id, {}).items()
            if replica.log and (request.topics is None or (topic.name, index) in wanted)
        ]
        if partitions:
            topics.append(DescribeLogDirsResponse.DescribeLogDirsTopic(topic.name, partitions))
    result = DescribeLogDirsResponse.DescribeLogDirsResult(0, str(path), topics, total, usable)
    return DescribeLogDirsResponse(results=[result])
