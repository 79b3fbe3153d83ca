"""AlterConfigs replaces a resource's settings; IncrementalAlterConfigs edits them.

Brokers must agree on what an election depends on, so a default that is set through one broker's
name applies to the whole cluster. Each name changes only what was set through it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from floodmark.broker.api.describe_configs import require_resource
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.services import Services
from floodmark.config.setting import quoted
from floodmark.config.throttles import ALL_BROKERS, THROTTLE_SETTINGS
from floodmark.events import SettingsWithoutEffect
from floodmark.metadata.configs import Edit, alter_broker, alter_topic
from floodmark.metadata.image import Image
from floodmark.metadata.records import (
    Record,
    SetDefaults,
    SetDynamicDefaults,
    SetThrottles,
    SetTopicConfig,
)
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import (
    ALTER_CONFIGS,
    INCREMENTAL_ALTER_CONFIGS,
    AlterConfigsRequest,
    AlterConfigsResponse,
    IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse,
)
from floodmark.protocol.resources import ResourceType

Resource = tuple[int, str]


@handles(ALTER_CONFIGS, {Kind.TOPIC: Operation.ALTER_CONFIGS})
async def alter_configs(call: RequestContext, request: AlterConfigsRequest) -> AlterConfigsResponse:
    wanted = [
        ((each.resource_type, each.resource_name), [Edit(c.name, c.value) for c in each.configs])
        for each in request.resources
    ]
    results = await _alter_all(call, wanted, replace=True, dry_run=request.validate_only)
    result_type = AlterConfigsResponse.AlterConfigsResourceResponse
    return AlterConfigsResponse(responses=[result_type(*result) for result in results])


@handles(INCREMENTAL_ALTER_CONFIGS, {Kind.TOPIC: Operation.ALTER_CONFIGS})
async def incremental_alter_configs(
    call: RequestContext, request: IncrementalAlterConfigsRequest
) -> IncrementalAlterConfigsResponse:
    wanted = [
        (
            (each.resource_type, each.resource_name),
            [Edit(c.name, c.value, c.config_operation) for c in each.configs],
        )
        for each in request.resources
    ]
    results = await _alter_all(call, wanted, replace=False, dry_run=request.validate_only)
    result_type = IncrementalAlterConfigsResponse.AlterConfigsResourceResponse
    return IncrementalAlterConfigsResponse(responses=[result_type(*result) for result in results])


async def _alter_all(
    call: RequestContext,
    wanted: Sequence[tuple[Resource, list[Edit]]],
    *,
    replace: bool,
    dry_run: bool,
) -> list[tuple[int, str | None, int, str]]:
    results: list[tuple[int, str | None, int, str]] = []
    broker = call.broker
    change = partial(broker.change_all, deadline_ms=broker.deadline(), dry_run=dry_run)
    times_named = Counter(resource for resource, _ in wanted)
    for (kind, name), edits in wanted:
        await broker.let_others_run()
        try:
            require_resource(call, kind, name)
            if times_named[kind, name] > 1:
                raise ApiError(ErrorCode.INVALID_REQUEST, "The request names this resource twice.")
            records = await change(partial(_decide, kind, name, edits, replace))
        except ApiError as error:
            results.append((error.code, error.message, kind, name))
            continue
        for record in () if dry_run else records:
            _note_inert(broker, name, record)
        results.append((ErrorCode.NONE, None, kind, name))
    return results


def _note_inert(broker: Services, name: str, record: Record) -> None:
    match record:
        case SetTopicConfig():
            broker.note_inert_settings(f"topic {name}", record.config)
        case SetDefaults() | SetDynamicDefaults():
            broker.note_inert_settings("the cluster's defaults", broker.image.altered_defaults)
        case SetThrottles():
            if inert := tuple(key for key in record.config if not THROTTLE_SETTINGS[key].effective):
                broker.context.host.emit(SettingsWithoutEffect("throttles", inert))


def _decide(kind: int, name: str, edits: list[Edit], replace: bool, image: Image) -> list[Record]:
    if kind == ResourceType.TOPIC:
        return [alter_topic(image, name, edits, replace=replace)]
    if kind != ResourceType.BROKER:
        raise ApiError(ErrorCode.INVALID_REQUEST, "Only topics and brokers have settings.")
    if name not in ("", *map(str, image.brokers)):
        raise ApiError(ErrorCode.INVALID_REQUEST, f"There is no broker {quoted(name)}.")
    return alter_broker(image, int(name or ALL_BROKERS), edits, replace=replace)
