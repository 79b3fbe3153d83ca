"""What request handlers may use."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from floodmark.broker.lifecycle import BrokerLifecycle
from floodmark.broker.refused_batches import RefusedBatches
from floodmark.broker.stats import BrokerStats
from floodmark.config.topic import without_effect
from floodmark.coordinator.group.coordinator import GroupCoordinator
from floodmark.coordinator.transaction.coordinator import TransactionCoordinator
from floodmark.coordinator.transaction.verification import AddPartitionsToTxnManager
from floodmark.events import CoordinatorTrouble, Event, SettingsWithoutEffect
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import Decision, OutcomeUnknownError
from floodmark.metadata.model import Topic
from floodmark.metadata.records import Record
from floodmark.metadata.stores.interface import StoreUnavailableError
from floodmark.metadata.topics import OFFSETS_TOPIC, create_by_default, find_topic
from floodmark.network.quotas import ConnectionQuotas
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.ids import new_id
from floodmark.replication.context import Context
from floodmark.replication.manager import ReplicaManager
from floodmark.storage.disk_monitor import describe_full_disks

REFRESH_LIMIT_MS = 500
CREATION_WAIT_MS = 2000
DEFAULT_ADMIN_WAIT_MS = 10_000
MAX_ADMIN_WAIT_MS = 300_000
_PRODUCER_IDS_PER_EPOCH = 1 << 32

R = TypeVar("R", bound=Record)


class Services:
    # Set before `serving` is.
    replicas: ReplicaManager
    groups: GroupCoordinator
    transactions: TransactionCoordinator

    def __init__(
        self, context: Context, lifecycle: BrokerLifecycle, stats: BrokerStats | None
    ) -> None:
        self.context = context
        self.config = context.config
        self.clock = context.host.clock
        self.lifecycle = lifecycle
        self.enrolment = AddPartitionsToTxnManager(
            context.config, context.host, context.metadata_log
        )
        self.refused_batches = RefusedBatches()
        self.quotas = ConnectionQuotas(context.config, context.host.clock)
        self.stats = stats  # Only where somebody may ask for metrics.
        self.decoy_key = context.host.secret(32)
        self.serving = asyncio.Event()
        self.takes_requests = asyncio.Event()  # Right after `serving`, except in `floodmark up`.
        self._producer_ids_issued = 0
        self._last_noted: Event | None = None

    @property
    def image(self) -> Image:
        return self.context.metadata_log.image

    @property
    def why_unready(self) -> str:
        """Empty while clients may be sent here."""
        if self.context.session.is_stopping or not self.takes_requests.is_set():
            return "it is stopping" if self.context.session.is_stopping else "it is starting"
        if (me := self.lifecycle.registration) and me.fenced:
            return f"it is fenced: {me.fenced}"
        spaces = self.context.disk_space
        if any(not spaces[each.path].is_full for each in self.replicas.volumes.usable()):
            return ""
        return describe_full_disks(self.context) or "its disks are full"

    async def refresh(self) -> None:
        """Learn what other brokers already know, if that is quick; else go on with what we have."""
        metadata_log = self.context.metadata_log
        with suppress(TimeoutError, StoreUnavailableError):
            async with self.clock.timeout(REFRESH_LIMIT_MS):
                if not metadata_log.is_stalled(REFRESH_LIMIT_MS):
                    await metadata_log.catch_up()

    async def await_new_logs(self) -> None:
        with suppress(TimeoutError):
            async with self.clock.timeout(REFRESH_LIMIT_MS):
                await self.replicas.wait_for_folders()

    async def let_others_run(self) -> None:
        """For each turn of a loop whose length a client chooses."""
        await asyncio.sleep(0)

    def deadline(self, timeout_ms: int = 0) -> int:
        wait_ms = min(timeout_ms, MAX_ADMIN_WAIT_MS) if timeout_ms > 0 else DEFAULT_ADMIN_WAIT_MS
        return self.clock.monotonic_ms() + wait_ms

    async def change(self, decide: Decision, deadline_ms: int) -> None:
        """Make a client's change to the metadata, or raise `ApiError`."""
        metadata_log = self.context.metadata_log
        try:
            async with self.clock.timeout(deadline_ms - self.clock.monotonic_ms()):
                await metadata_log.propose(decide)
        except (TimeoutError, OutcomeUnknownError):
            raise ApiError(
                ErrorCode.REQUEST_TIMED_OUT,
                f"The metadata store did not confirm the change in time"
                f"{f' ({metadata_log.trouble})' if metadata_log.trouble else ''}. "
                "It may still take effect: check, then try again.",
            ) from None

    async def change_one(
        self, decide: Callable[[Image], R], deadline_ms: int, *, dry_run: bool = False
    ) -> R:
        (record,) = await self.change_all(
            lambda image: [decide(image)], deadline_ms, dry_run=dry_run
        )
        return record

    async def change_all(
        self, decide: Callable[[Image], list[R]], deadline_ms: int, *, dry_run: bool = False
    ) -> list[R]:
        """Returns the records that took effect, or that would have."""
        if dry_run:
            await self.refresh()
            return decide(self.image)
        latest: list[R] = []

        def remember(image: Image) -> list[R]:
            latest[:] = decide(image)
            return latest

        await self.change(remember, deadline_ms)
        return latest

    async def ensure_topic(self, name: str, deadline_ms: int) -> None:
        def decide(image: Image) -> list[Record]:
            if name in image.topics_by_name:
                return []
            return [create_by_default(image, new_id(self.context.host.random), name, self.config)]

        await self.change(decide, deadline_ms)

    async def internal_topic(self, name: str) -> Topic:
        """Creates it on first use. Raises `ApiError`."""
        try:
            if name not in self.image.topics_by_name:
                await self.ensure_topic(name, self.deadline(CREATION_WAIT_MS))
            return find_topic(self.image, name)
        except ApiError as error:
            settings = "offsets.topic.*" if name == OFFSETS_TOPIC else "transaction.state.log.*"
            reason = f"{name} cannot be created (see {settings}). {error.message}"
            self.note_once(CoordinatorTrouble(reason))
            raise ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE, reason) from None

    def note_once(self, event: Event) -> None:
        """For trouble that every retry of a client would report again."""
        if event != self._last_noted:
            self.context.host.emit(event)
        self._last_noted = event

    def note_inert_settings(self, resource: str, config: Mapping[str, str]) -> None:
        if names := without_effect(config):
            self.context.host.emit(SettingsWithoutEffect(resource, tuple(names)))

    def new_producer_id(self) -> int:
        # No other process has this broker epoch, so ids need no store and outlast its outages.
        self._producer_ids_issued += 1
        assert self._producer_ids_issued < _PRODUCER_IDS_PER_EPOCH
        epoch = self.image.brokers[self.config.broker_id].epoch
        return epoch * _PRODUCER_IDS_PER_EPOCH + self._producer_ids_issued
