"""CreatePartitions."""

from collections import Counter
from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import errors_into
from floodmark.metadata.topics import add_partitions
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import CREATE_PARTITIONS
from floodmark.protocol.generated import CreatePartitionsRequest as Request
from floodmark.protocol.generated import CreatePartitionsResponse as Response


@handles(CREATE_PARTITIONS, {ResourceType.TOPIC: Operation.ALTER})
async def create_partitions(broker: Broker, context: RequestContext, request: Request) -> Response:
    response = Response()
    deadline_ms = broker.metadata.deadline(request.timeout_ms)
    times_named = Counter(topic.name for topic in request.topics)
    for wanted in {topic.name: topic for topic in request.topics}.values():
        result = Response.CreatePartitionsTopicResult(wanted.name)
        given = wanted.assignments
        assignments = None if given is None else [each.broker_ids for each in given]
        decide = partial(
            add_partitions, name=wanted.name, total=wanted.count, assignments=assignments
        )
        with errors_into(result):
            context.require(ResourceType.TOPIC, wanted.name)
            if times_named[wanted.name] > 1:
                raise ApiError(ErrorCode.INVALID_REQUEST, "The request names this topic twice.")
            await broker.metadata.change_one(decide, deadline_ms, dry_run=request.validate_only)
        response.results.append(result)
    return response
