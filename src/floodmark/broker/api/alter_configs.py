"""AlterConfigs replaces a resource's settings; IncrementalAlterConfigs edits them.

Brokers must agree on what an election depends on, so a default that is set through one broker's
name applies to the whole cluster. A request changes only what was set through the name it gives.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from floodmark.broker.api.describe_configs import require_resource
from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles, yield_to_loop
from floodmark.broker.settings import log_inert_settings
from floodmark.config.setting import quoted
from floodmark.config.throttles import ALL_BROKERS, THROTTLE_SETTINGS
from floodmark.events import SettingsWithoutEffect
from floodmark.metadata import records
from floodmark.metadata.configs import ConfigEdit, alter_broker, alter_topic
from floodmark.metadata.image import Image
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import (
    ALTER_CONFIGS,
    INCREMENTAL_ALTER_CONFIGS,
    AlterConfigsRequest,
    AlterConfigsResponse,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
)
from floodmark.protocol.resources import ConfigResourceType

Resource = tuple[int, str]


@handles(ALTER_CONFIGS, {ResourceType.TOPIC: Operation.ALTER_CONFIGS})
async def alter_configs(
    broker: Broker, context: RequestContext, request: AlterConfigsRequest
) -> AlterConfigsResponse:
    wanted = [
        (
            (each.resource_type, each.resource_name),
            [ConfigEdit(c.name, c.value) for c in each.configs],
        )
        for each in request.resources
    ]
    results = await _alter_all(broker, context, wanted, replace=True, dry_run=request.validate_only)
    result_type = AlterConfigsResponse.AlterConfigsResourceResponse
    return AlterConfigsResponse(responses=[result_type(*result) for result in results])


@handles(INCREMENTAL_ALTER_CONFIGS, {ResourceType.TOPIC: Operation.ALTER_CONFIGS})
async def incremental_alter_configs(
    broker: Broker, context: RequestContext, request: IncrementalAlterConfigsRequest
) -> IncrementalAlterConfigsResponse:
    wanted = [
        (
            (each.resource_type, each.resource_name),
            [ConfigEdit(c.name, c.value, c.config_operation) for c in each.configs],
        )
        for each in request.resources
    ]
    results = await _alter_all(
        broker, context, wanted, replace=False, dry_run=request.validate_only
    )
    result_type = IncrementalAlterConfigsResponse.AlterConfigsResourceResponse
    return IncrementalAlterConfigsResponse(responses=[result_type(*result) for result in results])


async def _alter_all(
    broker: Broker,
    context: RequestContext,
    wanted: Sequence[tuple[Resource, list[ConfigEdit]]],
    *,
    replace: bool,
    dry_run: bool,
) -> list[tuple[int, str | None, int, str]]:
    results: list[tuple[int, str | None, int, str]] = []
    change = partial(
        broker.metadata.change, deadline_ms=broker.metadata.deadline(), dry_run=dry_run
    )
    times_named = Counter(resource for resource, _ in wanted)
    for (kind, name), edits in wanted:
        await yield_to_loop()
        try:
            require_resource(context, kind, name)
            if times_named[kind, name] > 1:
                raise ApiError(ErrorCode.INVALID_REQUEST, "The request names this resource twice.")
            changes = await change(partial(_decide, kind, name, edits, replace))
        except ApiError as error:
            results.append((error.code, error.message, kind, name))
            continue
        for record in () if dry_run else changes:
            _log_inert(broker, name, record)
        results.append((ErrorCode.NONE, None, kind, name))
    return results


def _log_inert(broker: Broker, name: str, record: records.MetadataRecord) -> None:
    match record:
        case records.SetTopicConfig():
            log_inert_settings(broker.host.emit, f"topic {name}", record.config)
        case records.SetDefaults() | records.SetDynamicDefaults():
            log_inert_settings(
                broker.host.emit, "the cluster's defaults", broker.image.altered_defaults
            )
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
