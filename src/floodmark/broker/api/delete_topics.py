"""DeleteTopics. v6 may name a topic by id."""

from collections import Counter

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.broker.response import errors_into
from floodmark.metadata.image import Image
from floodmark.metadata.records import DeleteTopic
from floodmark.metadata.topics import find_topic
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DELETE_TOPICS, DeleteTopicsRequest, DeleteTopicsResponse
from floodmark.protocol.schema import ZERO_UUID

Result = DeleteTopicsResponse.DeletableTopicResult

_DISABLED_ERROR_SINCE = 3


@handles(DELETE_TOPICS, {ResourceType.TOPIC: Operation.DELETE})
async def delete_topics(
    broker: Broker, context: RequestContext, request: DeleteTopicsRequest
) -> DeleteTopicsResponse:
    response, deadline_ms = DeleteTopicsResponse(), broker.metadata.deadline(request.timeout_ms)
    wanted: list[tuple[str | None, bytes]] = [(name, ZERO_UUID) for name in request.topic_names]
    wanted += [(topic.name, topic.topic_id) for topic in request.topics]
    for (name, topic_id), times_named in Counter(wanted).items():
        await yield_to_loop()
        result = Result(name, topic_id)
        with errors_into(result):
            if times_named > 1 or (name is None) == (topic_id == ZERO_UUID):
                raise ApiError(ErrorCode.INVALID_REQUEST, "Name a topic once, by name or by id.")
            await _delete(broker, context, result, deadline_ms)
        response.responses.append(result)
    return response


async def _delete(
    broker: Broker, context: RequestContext, result: Result, deadline_ms: int
) -> None:
    if not broker.config.delete_topic_enable:
        is_old = context.version < _DISABLED_ERROR_SINCE
        raise ApiError(
            ErrorCode.INVALID_REQUEST if is_old else ErrorCode.TOPIC_DELETION_DISABLED,
            "This broker does not delete topics. Start it with delete.topic.enable=true.",
        )
    key = result.topic_id if result.name is None else result.name

    def decide(image: Image) -> DeleteTopic:
        # As in Kafka, the right to delete in the cluster covers every topic.
        if not context.may(ResourceType.CLUSTER, operation=Operation.DELETE):
            name = key if isinstance(key, str) else find_topic(image, key).name
            if context.may(ResourceType.TOPIC, name, Operation.DESCRIBE):
                find_topic(image, name)  # This client may learn that there is no such topic.
            if not context.may(ResourceType.TOPIC, name):
                raise ApiError(ErrorCode.TOPIC_AUTHORIZATION_FAILED, "It takes the DELETE right.")
        topic = find_topic(image, key)
        result.name, result.topic_id = topic.name, topic.id
        return DeleteTopic(topic.id)

    await broker.metadata.change_one(decide, deadline_ms)
