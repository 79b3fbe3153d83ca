"""Finding the group or the transaction that a request names, with a check of the client's right.

Each look-up raises `ApiError` if it fails. Those of groups may also raise `StaleMetadata`.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from floodmark.broker.broker import Broker
from floodmark.broker.partition_lookup import await_new_logs
from floodmark.broker.request import RequestContext
from floodmark.coordinator.group.classic_group import ClassicGroup
from floodmark.coordinator.group.migration import ClassicMemberAdapter
from floodmark.coordinator.group.shard import GroupCoordinatorShard
from floodmark.coordinator.runtime import CoordinatorRuntime
from floodmark.coordinator.transaction.coordinator import TransactionShard
from floodmark.protocol.acls import ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode


def group_shard(broker: Broker, context: RequestContext, group_id: str) -> GroupCoordinatorShard:
    context.require(ResourceType.GROUP, group_id)
    try:
        return broker.groups.shard(group_id, context.as_of_ms)
    except ApiError as error:
        raise context.unless_stale(error) from None


def classic_group(
    broker: Broker, context: RequestContext, group_id: str
) -> ClassicGroup | ClassicMemberAdapter:
    """Return the object that answers the group's requests in the classic protocol."""
    if not group_id:
        raise ApiError(ErrorCode.INVALID_GROUP_ID)
    if group_id not in (shard := group_shard(broker, context, group_id)).entries:
        raise ApiError(ErrorCode.UNKNOWN_MEMBER_ID)
    return shard.classic_handler(group_id)


async def transaction_shard(broker: Broker, context: RequestContext, id: str) -> TransactionShard:
    context.require(ResourceType.TRANSACTIONAL_ID, id)
    with suppress(ApiError):
        return broker.transactions.shard(id)
    await broker.metadata.refresh()
    await await_new_logs(broker)
    return broker.transactions.shard(id)


async def confirm_coordinator(
    broker: Broker,
    context: RequestContext,
    coordinator: CoordinatorRuntime[Any],
    keys: Collection[str] | None = None,
) -> None:
    """Call this before a read, so that the read shows all that was acknowledged before it arrived.

    A write needs no such step, since a deposed coordinator cannot commit it.
    """
    context.as_of_ms, context.refreshed = broker.clock.monotonic_ms(), True
    await broker.metadata.refresh()
    if not all(map(coordinator.find, keys or ())):
        await await_new_logs(broker)
    await coordinator.await_confirmation(keys, context.as_of_ms)
