"""Reading and changing the cluster's metadata for a client, who must not wait for ever."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from floodmark.broker.metadata_cache import MetadataCache
from floodmark.host.interface import Clock
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog, OutcomeUnknownError
from floodmark.metadata.records import MetadataRecord
from floodmark.metadata.stores.interface import StoreUnavailableError
from floodmark.protocol.errors import ApiError, ErrorCode

REFRESH_LIMIT_MS = 500
DEFAULT_ADMIN_WAIT_MS = 10_000
MAX_ADMIN_WAIT_MS = 300_000

R = TypeVar("R", bound=MetadataRecord)


class MetadataAccess:
    def __init__(self, clock: Clock, metadata_log: MetadataLog) -> None:
        self.cache = MetadataCache()
        self._clock = clock
        self._log = metadata_log

    async def refresh(self) -> None:
        """Learn what other brokers already know. If the store is slow, keep the present image."""
        with suppress(TimeoutError, StoreUnavailableError):
            async with self._clock.timeout(REFRESH_LIMIT_MS):
                if not self._log.is_stalled(REFRESH_LIMIT_MS):
                    await self._log.catch_up()

    def deadline(self, timeout_ms: int = 0) -> int:
        """Return the monotonic time at which a request with this timeout gives up."""
        wait_ms = min(timeout_ms, MAX_ADMIN_WAIT_MS) if timeout_ms > 0 else DEFAULT_ADMIN_WAIT_MS
        return self._clock.monotonic_ms() + wait_ms

    async def change(
        self, decide: Callable[[Image], Sequence[R]], deadline_ms: int, *, dry_run: bool = False
    ) -> Sequence[R]:
        """Store and return the records of `decide`, or raise `ApiError`. A dry run stores none."""
        if dry_run:
            await self.refresh()
            return decide(self._log.image)
        latest: list[R] = []

        def decide_and_remember(image: Image) -> list[R]:
            latest[:] = decide(image)
            return latest

        try:
            async with self._clock.timeout(deadline_ms - self._clock.monotonic_ms()):
                await self._log.propose(decide_and_remember)
        except (TimeoutError, OutcomeUnknownError):
            raise ApiError(
                ErrorCode.REQUEST_TIMED_OUT,
                f"The metadata store did not confirm the change in time"
                f"{f' ({self._log.trouble})' if self._log.trouble else ''}. "
                "It may still take effect: check, then try again.",
            ) from None
        return latest

    async def change_one(
        self, decide: Callable[[Image], R], deadline_ms: int, *, dry_run: bool = False
    ) -> R:
        (record,) = await self.change(lambda image: [decide(image)], deadline_ms, dry_run=dry_run)
        return record
