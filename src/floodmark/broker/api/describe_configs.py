"""DescribeConfigs, of a topic, of this broker, or of the defaults altered at run time."""

from floodmark.broker import settings
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.services import Services
from floodmark.config.setting import quoted
from floodmark.metadata.topics import check_name, find_topic
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import (
    DESCRIBE_CONFIGS,
    DescribeConfigsRequest,
    DescribeConfigsResponse,
)
from floodmark.protocol.resources import ResourceType

MAX_RESOURCES = 10_000  # A few bytes of request make kilobytes of reply.


@handles(DESCRIBE_CONFIGS, {Kind.TOPIC: Operation.DESCRIBE_CONFIGS})
async def describe_configs(
    call: RequestContext, request: DescribeConfigsRequest
) -> DescribeConfigsResponse:
    await call.broker.refresh()
    response = DescribeConfigsResponse()
    distinct = {(each.resource_type, each.resource_name): each for each in request.resources}
    for number, resource in enumerate(distinct.values()):
        await call.broker.let_others_run()
        kind, name = resource.resource_type, resource.resource_name
        result = DescribeConfigsResponse.DescribeConfigsResult(0, None, kind, name)
        keys = frozenset(resource.configuration_keys or ())
        try:
            if number >= MAX_RESOURCES:
                raise ApiError(ErrorCode.INVALID_REQUEST, f"Ask for {MAX_RESOURCES} at most.")
            require_resource(call, kind, name)
            result.configs = [
                _entry(request, found)
                for found in _settings(call.broker, kind, name)
                if not keys or found.setting.name in keys
            ]
        except ApiError as error:
            result.error_code, result.error_message = error.code, error.message
        response.results.append(result)
    return response


def require_resource(call: RequestContext, kind: int, name: str) -> None:
    if kind == ResourceType.TOPIC:
        call.require(Kind.TOPIC, name)
    else:
        call.require(Kind.CLUSTER, operation=call.needs[Kind.TOPIC])


def _settings(broker: Services, kind: int, name: str) -> list[settings.InForce]:
    image, config = broker.image, broker.config
    if kind == ResourceType.TOPIC:
        check_name(name)
        return settings.topic_settings(image, config, find_topic(image, name).config)
    if kind != ResourceType.BROKER:
        raise ApiError(ErrorCode.INVALID_REQUEST, "Only topics and brokers have settings.")
    if not name:
        return settings.altered_defaults(image)
    if name != str(config.broker_id):
        raise ApiError(
            ErrorCode.INVALID_REQUEST,
            f"This is broker {config.broker_id}, not {quoted(name)}. Ask each about itself.",
        )
    return settings.broker_settings(image, config)


def _entry(
    request: DescribeConfigsRequest, found: settings.InForce
) -> DescribeConfigsResponse.DescribeConfigsResourceResult:
    setting, layers, read_only = found
    shown = layers if request.include_synonyms else []
    return DescribeConfigsResponse.DescribeConfigsResourceResult(
        setting.name,
        layers[0].value,
        read_only,
        layers[0].source,
        is_sensitive=setting.secret,
        synonyms=[DescribeConfigsResponse.DescribeConfigsSynonym(*layer) for layer in shown],
        config_type=setting.kind.wire_type,
        documentation=setting.doc if request.include_documentation else None,
    )
