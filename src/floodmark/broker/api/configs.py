"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

A resource is a topic, a broker, or the defaults altered at run time. AlterConfigs replaces its
settings; IncrementalAlterConfigs edits them.

Brokers must agree on what an election depends on, so a default that is set through one broker's
name applies to the whole cluster. A request changes only what was set through the name it gives.
"""

from collections import Counter
from functools import partial
from typing import Any

from floodmark.broker import settings
from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.broker.response import errors_into
from floodmark.config.setting import quoted
from floodmark.config.throttles import ALL_BROKERS, THROTTLE_SETTINGS
from floodmark.events import SettingsWithoutEffect
from floodmark.metadata import records
from floodmark.metadata.configs import ConfigEdit, alter_broker, alter_topic
from floodmark.metadata.image import Image
from floodmark.metadata.topics import check_name, find_topic
from floodmark.protocol import generated as wire
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import DescribeConfigsResponse as Described
from floodmark.protocol.resources import ConfigOperation, ConfigResourceType

AlterRequest = wire.AlterConfigsRequest | wire.IncrementalAlterConfigsRequest

MAX_RESOURCES = 10_000  # A few bytes of request make kilobytes of response.


@handles(wire.DESCRIBE_CONFIGS, {ResourceType.TOPIC: Operation.DESCRIBE_CONFIGS})
async def describe_configs(
    broker: Broker, context: RequestContext, request: wire.DescribeConfigsRequest
) -> Described:
    await broker.metadata.refresh()
    response = Described()
    distinct = {(each.resource_type, each.resource_name): each for each in request.resources}
    for number, resource in enumerate(distinct.values()):
        await yield_to_loop()
        kind, name = resource.resource_type, resource.resource_name
        result = Described.DescribeConfigsResult(0, None, kind, name)
        keys = frozenset(resource.configuration_keys or ())
        with errors_into(result):
            if number >= MAX_RESOURCES:
                raise ApiError(ErrorCode.INVALID_REQUEST, f"Ask for {MAX_RESOURCES} at most.")
            _require_resource(context, kind, name)
            result.configs = [
                _entry(request, found)
                for found in _settings(broker, kind, name)
                if not keys or found.setting.name in keys
            ]
        response.results.append(result)
    return response


def _require_resource(context: RequestContext, kind: int, name: str) -> None:
    if kind == ConfigResourceType.TOPIC:
        context.require(ResourceType.TOPIC, name)
    else:
        context.require(ResourceType.CLUSTER, operation=context.needs[ResourceType.TOPIC])


def _settings(broker: Broker, kind: int, name: str) -> list[settings.InForce]:
    image, config = broker.image, broker.config
    if kind == ConfigResourceType.TOPIC:
        check_name(name)
        return settings.topic_settings(image, config, find_topic(image, name).config)
    if kind != ConfigResourceType.BROKER:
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
    request: wire.DescribeConfigsRequest, found: settings.InForce
) -> Described.DescribeConfigsResourceResult:
    setting, synonyms, read_only = found
    shown = synonyms if request.include_synonyms else []
    return Described.DescribeConfigsResourceResult(
        setting.name,
        synonyms[0].value,
        read_only,
        synonyms[0].source,
        is_sensitive=setting.secret,
        synonyms=[Described.DescribeConfigsSynonym(*each) for each in shown],
        config_type=setting.kind.wire_type,
        documentation=setting.doc if request.include_documentation else None,
    )


@handles(wire.ALTER_CONFIGS, {ResourceType.TOPIC: Operation.ALTER_CONFIGS})
@handles(wire.INCREMENTAL_ALTER_CONFIGS, {ResourceType.TOPIC: Operation.ALTER_CONFIGS})
async def alter_configs(broker: Broker, context: RequestContext, request: AlterRequest) -> Any:
    """The two APIs have the same fields, except that the incremental one names an operation."""
    response, replace = context.api.response(), context.api is wire.ALTER_CONFIGS
    deadline_ms, dry_run = broker.metadata.deadline(), request.validate_only
    times_named = Counter((each.resource_type, each.resource_name) for each in request.resources)
    for resource in request.resources:
        await yield_to_loop()
        kind, name = resource.resource_type, resource.resource_name
        result = response.AlterConfigsResourceResponse(0, None, kind, name)
        edits = [
            ConfigEdit(c.name, c.value, getattr(c, "config_operation", ConfigOperation.SET))
            for c in resource.configs
        ]
        decide = partial(_decide, kind, name, edits, replace)
        with errors_into(result):
            _require_resource(context, kind, name)
            if times_named[kind, name] > 1:
                raise ApiError(ErrorCode.INVALID_REQUEST, "The request names this resource twice.")
            changes = await broker.metadata.change(decide, deadline_ms, dry_run=dry_run)
            for record in () if dry_run else changes:
                _log_inert(broker, name, record)
        response.responses.append(result)
    return response


def _log_inert(broker: Broker, name: str, record: records.MetadataRecord) -> None:
    match record:
        case records.SetTopicConfig():
            settings.log_inert_settings(broker.host.emit, f"topic {name}", record.config)
        case records.SetDefaults() | records.SetDynamicDefaults():
            altered = broker.image.altered_defaults
            settings.log_inert_settings(broker.host.emit, "the cluster's defaults", altered)
        case records.SetThrottles():
            if inert := tuple(key for key in record.config if not THROTTLE_SETTINGS[key].effective):
                broker.host.emit(SettingsWithoutEffect("throttles", inert))


def _decide(
    kind: int, name: str, edits: list[ConfigEdit], replace: bool, image: Image
) -> list[records.MetadataRecord]:
    if kind == ConfigResourceType.TOPIC:
        return [alter_topic(image, name, edits, replace=replace)]
    if kind != ConfigResourceType.BROKER:
        raise ApiError(ErrorCode.INVALID_REQUEST, "Only topics and brokers have settings.")
    if name not in ("", *map(str, image.brokers)):
        raise ApiError(ErrorCode.INVALID_REQUEST, f"There is no broker {quoted(name)}.")
    return alter_broker(image, int(name or ALL_BROKERS), edits, replace=replace)
