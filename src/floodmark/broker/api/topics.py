"""CreateTopics, CreatePartitions and DeleteTopics.

CreateTopics v5 returns the new topic's settings, and v7 its id. DeleteTopics v6 may name it by id.
"""

from collections import Counter
from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.broker.response import errors_into
from floodmark.broker.settings import log_inert_settings, topic_settings
from floodmark.metadata.configs import ConfigEdit, new_topic_config
from floodmark.metadata.image import Image
from floodmark.metadata.records import CreateTopic, DeleteTopic
from floodmark.metadata.topics import add_partitions, create_topic, default_factor, find_topic
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import new_id
from floodmark.protocol.schema import ZERO_UUID

CreatableTopic = wire.CreateTopicsRequest.CreatableTopic
Created = wire.CreateTopicsResponse.CreatableTopicResult
Deleted = wire.DeleteTopicsResponse.DeletableTopicResult

_DEFAULT = -1
_DISABLED_ERROR_SINCE = 3


@handles(wire.CREATE_TOPICS, {ResourceType.TOPIC: Operation.CREATE})
async def create_topics(
    broker: Broker, context: RequestContext, request: wire.CreateTopicsRequest
) -> wire.CreateTopicsResponse:
    response = wire.CreateTopicsResponse()
    deadline_ms = broker.metadata.deadline(request.timeout_ms)
    times_named = Counter(topic.name for topic in request.topics)
    for wanted in {topic.name: topic for topic in request.topics}.values():
        await yield_to_loop()
        try:
            require_creation(context, wanted.name)
            if times_named[wanted.name] > 1:
                raise ApiError(ErrorCode.INVALID_REQUEST, "The request names this topic twice.")
            result = await _create(broker, wanted, deadline_ms, dry_run=request.validate_only)
            if not context.may(ResourceType.TOPIC, wanted.name, Operation.DESCRIBE_CONFIGS):
                result = Created(wanted.name, result.topic_id, error_message=None)
                result.topic_config_error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
        except ApiError as error:
            result = Created(wanted.name, error_code=error.code, error_message=error.message)
        response.topics.append(result)
    return response


def require_creation(context: RequestContext, name: str) -> None:
    if not context.may(ResourceType.CLUSTER, operation=Operation.CREATE):
        context.require(ResourceType.TOPIC, name, Operation.CREATE)


async def _create(
    broker: Broker, wanted: CreatableTopic, deadline_ms: int, *, dry_run: bool
) -> Created:
    config = new_topic_config([ConfigEdit(each.name, each.value) for each in wanted.configs])
    assignments = _assignments(wanted)
    partitions, factor = wanted.num_partitions, wanted.replication_factor

    def decide(image: Image) -> CreateTopic:
        return create_topic(
            image,
            new_id(broker.host.random),
            wanted.name,
            partitions=broker.config.num_partitions if partitions == _DEFAULT else partitions,
            factor=default_factor(image, broker.config) if factor == _DEFAULT else factor,
            assignments=assignments,
            config=config,
        )

    record = await broker.metadata.change_one(decide, deadline_ms, dry_run=dry_run)
    if not dry_run:
        log_inert_settings(broker.host.emit, f"topic {wanted.name}", config)
    return Created(
        wanted.name,
        record.topic,
        error_message=None,
        num_partitions=len(record.assignments),
        replication_factor=len(record.assignments[0]),
        configs=[
            wire.CreateTopicsResponse.CreatableTopicConfigs(
                setting.name, top.value, False, top.source
            )
            for setting, (top, *_), _ in topic_settings(broker.image, broker.config, config)
        ],
    )


def _assignments(wanted: CreatableTopic) -> list[list[int]]:
    if wanted.assignments and (wanted.num_partitions, wanted.replication_factor) != (-1, -1):
        raise ApiError(
            ErrorCode.INVALID_REQUEST,
            "A replica assignment sets the partition count and the factor. Leave both at -1.",
        )
    ordered = sorted(wanted.assignments, key=lambda each: each.partition_index)
    if [each.partition_index for each in ordered] != list(range(len(ordered))):
        raise ApiError(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT, "Number the partitions from 0, each once."
        )
    return [each.broker_ids for each in ordered]


@handles(wire.CREATE_PARTITIONS, {ResourceType.TOPIC: Operation.ALTER})
async def create_partitions(
    broker: Broker, context: RequestContext, request: wire.CreatePartitionsRequest
) -> wire.CreatePartitionsResponse:
    response = wire.CreatePartitionsResponse()
    deadline_ms = broker.metadata.deadline(request.timeout_ms)
    times_named = Counter(topic.name for topic in request.topics)
    for wanted in {topic.name: topic for topic in request.topics}.values():
        result = wire.CreatePartitionsResponse.CreatePartitionsTopicResult(wanted.name)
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


@handles(wire.DELETE_TOPICS, {ResourceType.TOPIC: Operation.DELETE})
async def delete_topics(
    broker: Broker, context: RequestContext, request: wire.DeleteTopicsRequest
) -> wire.DeleteTopicsResponse:
    response, deadline_ms = (
        wire.DeleteTopicsResponse(),
        broker.metadata.deadline(request.timeout_ms),
    )
    wanted: list[tuple[str | None, bytes]] = [(name, ZERO_UUID) for name in request.topic_names]
    wanted += [(topic.name, topic.topic_id) for topic in request.topics]
    for (name, topic_id), times_named in Counter(wanted).items():
        result = Deleted(name, topic_id)
        with errors_into(result):
            if times_named > 1 or (name is None) == (topic_id == ZERO_UUID):
                raise ApiError(ErrorCode.INVALID_REQUEST, "Name a topic once, by name or by id.")
            await _delete(broker, context, result, deadline_ms)
        response.responses.append(result)
    return response


async def _delete(
    broker: Broker, context: RequestContext, result: Deleted, deadline_ms: int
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
