"""AlterConfigs replaces a resource's settings; IncrementalAlterConfigs edits them.

Brokers must agree on what an election depends on, so a change to any one broker changes the default
of the whole cluster.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from floodmark.broker.call import Call, handles
from floodmark.broker.services import Services
from floodmark.config.setting import quoted
from floodmark.metadata.configs import Edit, alter_defaults, alter_topic
from floodmark.metadata.records import SetDefaults, SetTopicConfig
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


@handles(ALTER_CONFIGS)
async def alter_configs(call: Call, request: AlterConfigsRequest) -> AlterConfigsResponse:
    wanted = [
        ((each.resource_type, each.resource_name), [Edit(c.name, c.value) for c in each.configs])
        for each in request.resources
    ]
    results = await _alter_all(call.broker, wanted, replace=True, dry_run=request.validate_only)
    result_type = AlterConfigsResponse.AlterConfigsResourceResponse
    return AlterConfigsResponse(responses=[result_type(*result) for result in results])


@handles(INCREMENTAL_ALTER_CONFIGS)
async def incremental_alter_configs(
    call: Call, request: IncrementalAlterConfigsRequest
) -> IncrementalAlterConfigsResponse:
    wanted = [
        (
            (each.resource_type, each.resource_name),
            [Edit(c.name, c.value, c.config_operation) for c in each.configs],
        )
        for each in request.resources
    ]
    results = await _alter_all(call.broker, wanted, replace=False, dry_run=request.validate_only)
    result_type = IncrementalAlterConfigsResponse.AlterConfigsResourceResponse
    return IncrementalAlterConfigsResponse(responses=[result_type(*result) for result in results])


async def _alter_all(
    broker: Services, wanted: Sequence[tuple[Resource, list[Edit]]], *, replace: bool, dry_run: bool
) -> list[tuple[int, str | None, int, str]]:
    results: list[tuple[int, str | None, int, str]] = []
    change = partial(broker.change_one, deadline_ms=broker.deadline(), dry_run=dry_run)
    times_named = Counter(resource for resource, _ in wanted)
    for (kind, name), edits in wanted:
        await broker.let_others_run()
        try:
            if times_named[kind, name] > 1:
                raise ApiError(ErrorCode.INVALID_REQUEST, "The request names this resource twice.")
            record: SetTopicConfig | SetDefaults
            if kind == ResourceType.TOPIC:
                record = await change(partial(alter_topic, name=name, edits=edits, replace=replace))
            else:
                _check_broker(broker, kind, name)
                record = await change(partial(alter_defaults, edits=edits, replace=replace))
        except ApiError as error:
            results.append((error.code, error.message, kind, name))
            continue
        if not dry_run:
            what = f"topic {name}" if kind == ResourceType.TOPIC else "the cluster's defaults"
            broker.note_inert_settings(what, record.config)
        results.append((ErrorCode.NONE, None, kind, name))
    return results


def _check_broker(broker: Services, kind: int, name: str) -> None:
    if kind != ResourceType.BROKER:
        raise ApiError(ErrorCode.INVALID_REQUEST, "Only topics and brokers have settings.")
    if name not in ("", *map(str, broker.image.brokers)):
        raise ApiError(ErrorCode.INVALID_REQUEST, f"There is no broker {quoted(name)}.")
