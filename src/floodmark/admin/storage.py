"""Where brokers keep their data. Apache Kafka does not say, so there nothing is known."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from floodmark.admin.client import Admin, UnreachableError
from floodmark.protocol.extensions import (
    DESCRIBE_STORAGE,
    DescribeStorageRequest,
    DescribeStorageResponse,
)

TIMEOUT_MS = 2000  # A frozen broker must not hold up the picture of the others.

StorageByBroker = dict[int, DescribeStorageResponse]


async def describe_storage(admin: Admin, brokers: Iterable[int]) -> StorageByBroker:
    """Leaves out the brokers that do not answer."""
    found: StorageByBroker = {}

    async def ask(broker: int) -> None:
        with suppress(UnreachableError, TimeoutError):
            async with admin.host.clock.timeout(TIMEOUT_MS):
                if (await admin.connect(broker)).supports(DESCRIBE_STORAGE):
                    request = DescribeStorageRequest()
                    found[broker] = await admin.ask(DESCRIBE_STORAGE, request, broker=broker)

    await asyncio.gather(*map(ask, brokers))
    return dict(sorted(found.items()))


def share_a_machine(brokers: list[int], storage: StorageByBroker) -> bool:
    """True only if that is known."""
    if not all(broker in storage for broker in brokers):
        return False
    return len({storage[broker].machine for broker in brokers}) == 1
