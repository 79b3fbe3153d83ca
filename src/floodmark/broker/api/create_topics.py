"""CreateTopics. v5 returns the new topic's settings; v7, its id."""

from collections import Counter

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.broker.settings import log_inert_settings, topic_settings
from floodmark.metadata.configs import ConfigEdit, new_topic_config
from floodmark.metadata.image import Image
from floodmark.metadata.records import CreateTopic
from floodmark.metadata.topics import create_topic, default_factor
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import CREATE_TOPICS, CreateTopicsRequest, CreateTopicsResponse
from floodmark.protocol.ids import new_id

CreatableTopic = CreateTopicsRequest.CreatableTopic
Result = CreateTopicsResponse.CreatableTopicResult

_DEFAULT = -1


@handles(CREATE_TOPICS, {ResourceType.TOPIC: Operation.CREATE})
async def create_topics(
    broker: Broker, context: RequestContext, request: CreateTopicsRequest
) -> CreateTopicsResponse:
    response = CreateTopicsResponse()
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
                result = Result(wanted.name, result.topic_id, error_message=None)
                result.topic_config_error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
        except ApiError as error:
            result = Result(wanted.name, error_code=error.code, error_message=error.message)
        response.topics.append(result)
    return response


def require_creation(context: RequestContext, name: str) -> None:
    if not context.may(ResourceType.CLUSTER, operation=Operation.CREATE):
        context.require(ResourceType.TOPIC, name, Operation.CREATE)


async def _create(
    broker: Broker, wanted: CreatableTopic, deadline_ms: int, *, dry_run: bool
) -> Result:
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
    return Result(
        wanted.name,
        record.topic,
        error_message=None,
        num_partitions=len(record.assignments),
        replication_factor=len(record.assignments[0]),
        configs=[
            CreateTopicsResponse.CreatableTopicConfigs(setting.name, top.value, False, top.source)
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
