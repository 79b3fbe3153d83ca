"""Which machines and disks hold the brokers' data. Apache Kafka has no API that tells this."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from floodmark.admin.client import Admin, UnreachableError
from floodmark.protocol import extensions

TIMEOUT_MS = 2000  # A frozen broker must not hold up the report on the other brokers.

StorageByBroker = dict[int, extensions.DescribeStorageResponse]


async def describe_storage(admin: Admin, brokers: Iterable[int]) -> StorageByBroker:
    """Return each broker's reply, leaving out the brokers that do not answer."""
    found: StorageByBroker = {}
    api, request = extensions.DESCRIBE_STORAGE, extensions.DescribeStorageRequest()

    async def ask(broker: int) -> None:
        with suppress(UnreachableError, TimeoutError):
            async with admin.host.clock.timeout(TIMEOUT_MS):
                if (await admin.connect(broker)).supports(api):
                    found[broker] = await admin.ask(api, request, broker=broker)

    await asyncio.gather(*map(ask, brokers))
    return dict(sorted(found.items()))


def share_a_machine(brokers: list[int], storage: StorageByBroker) -> bool:
    """True if all these brokers have answered, and all have named the same machine."""
    if not all(broker in storage for broker in brokers):
        return False
    return len({storage[broker].machine for broker in brokers}) == 1
