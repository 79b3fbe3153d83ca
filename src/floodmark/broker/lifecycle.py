"""This broker's place in the cluster: its session, its registration, and fencing of silent peers.

None of this is needed for safety, which rests on epochs and the conditional append. A wrong fencing
costs an election, and the victim registers again.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from floodmark import events
from floodmark.config.topic import CLUSTER_WIDE, TOPIC_SETTINGS, TopicConfig
from floodmark.errors import FloodmarkError
from floodmark.host.interface import NEVER
from floodmark.host.tasks import Wakeup
from floodmark.log.directory import DataDirectory
from floodmark.metadata.formats import raise_format
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import Decision, OutcomeUnknownError
from floodmark.metadata.model import Address, BrokerInfo
from floodmark.metadata.records import (
    FORMAT_VERSION,
    BrokerStopping,
    FenceBroker,
    Record,
    RegisterBroker,
)
from floodmark.metadata.stores.interface import MetadataStore, StoreUnavailableError
from floodmark.protocol.ids import new_id
from floodmark.replication.context import Context
from floodmark.storage.loading import LoadedLogs

BEATS_PER_SESSION = 8
MAX_DAMAGED = 1000  # To list more would outgrow an entry, so then all count as damaged.


class BrokerLifecycle:
    def __init__(self, context: Context, store: MetadataStore) -> None:
        self.incarnation = f"{context.config.broker_id}-{new_id(context.host.random).hex()}"
        self.listeners: dict[str, Address] = {}
        self._context = context
        self._metadata_log = context.metadata_log
        self._clock = context.host.clock
        self._store = store
        self._id = context.config.broker_id
        self.timeout_ms = context.config.session_timeout_ms
        self._renewed_ms = NEVER
        self._awake_since_ms = NEVER
        self._fenced = Wakeup(self._clock)

    @property
    def registration(self) -> BrokerInfo | None:
        """The image's entry for this id, if it is this process's."""
        info = self._metadata_log.image.brokers.get(self._id)
        return info if info is not None and info.incarnation == self.incarnation else None

    @property
    def is_running(self) -> bool:
        return (info := self.registration) is not None and not info.fenced

    # The session

    async def renew(self) -> None:
        began_ms = self._clock.monotonic_ms()
        self.timeout_ms = await self._store.renew_session(self.incarnation)
        if self._clock.monotonic_ms() - self._renewed_ms > self.timeout_ms // 2:
            self._awake_since_ms = self._clock.monotonic_ms()
        self._renewed_ms = began_ms
        # The session may be a new one, and this broker fenced for the end of the last.
        await self._metadata_log.catch_up()
        self._extend_lease()

    def _extend_lease(self) -> None:
        if self.is_running:
            self._context.session.expires_ms = self._renewed_ms + self.timeout_ms

    async def keep_session(self) -> None:
        while True:
            await self._clock.sleep(self.timeout_ms // BEATS_PER_SESSION)
            with suppress(StoreUnavailableError):
                await self.renew()

    def _has_fresh_session(self) -> bool:
        return self._clock.monotonic_ms() - self._renewed_ms <= self.timeout_ms // 2

    def _trusts_silence(self) -> bool:
        # Whatever kept this broker from the store may have kept the others too.
        awake_ms = self._clock.monotonic_ms() - self._awake_since_ms
        return self._has_fresh_session() and awake_ms >= self.timeout_ms

    # Registration

    async def join(
        self, directories: list[DataDirectory], found: LoadedLogs, principal: str
    ) -> None:
        ids = [each.identity.directory_id for each in directories]
        while self.registration is None:
            await self._try_to_join(directories, found, principal, await self._await_free_id(ids))
        self._extend_lease()

    async def _await_free_id(self, directory_ids: list[str]) -> BrokerInfo | None:
        """Returns the registration that may be replaced."""
        sightings = 0  # Not a deadline, which would also pass while this process is frozen.
        while True:
            await self._metadata_log.catch_up()
            last = self._metadata_log.image.brokers.get(self._id)
            # We hold that directory's lock, so the process that had it is gone.
            if last is None or not last.directories.isdisjoint(directory_ids):
                return last
            if last.incarnation not in await self._store.list_sessions():
                return last
            sightings += 1
            if sightings == 1:
                self._context.host.emit(events.AwaitingSession(str(last.peer_address)))
            elif sightings > BEATS_PER_SESSION * 3 // 2:
                raise FloodmarkError(
                    f"Broker id {self._id} is in use by the running broker at {last.peer_address}. "
                    "Give this one another broker.id, or stop that one."
                )
            await self._clock.sleep(self.timeout_ms // BEATS_PER_SESSION)

    async def _try_to_join(
        self,
        directories: list[DataDirectory],
        found: LoadedLogs,
        principal: str,
        last: BrokerInfo | None,
    ) -> None:
        config = self._context.config
        clean, damaged = found.had_clean_shutdown(last)
        await found.watermarks.claim(self.incarnation, last.incarnation if last else "")
        defaults = {
            name: config.topic_defaults.get(name) or TOPIC_SETTINGS[name].default or ""
            for name in CLUSTER_WIDE
        }
        record = RegisterBroker(
            self._id,
            self.incarnation,
            ",".join(each.identity.directory_id for each in directories),
            self.listeners,
            config.inter_broker_listener,
            config.rack,
            defaults,
            clean and len(damaged) <= MAX_DAMAGED,
            damaged[:MAX_DAMAGED],
            any(each.ignores_case for each in directories),
            self._context.host.disk.cache_id(),
            principal,
            FORMAT_VERSION,
            flush_on_one_machine=TopicConfig.resolve(config.topic_defaults).flush_on_one_machine,
            all_damaged=len(damaged) > MAX_DAMAGED,
            log_dirs=tuple(map(os.fsencode, config.log_dirs)),
        )
        shared_defaults: dict[str, str] = {}

        def register(image: Image) -> list[Record]:
            nonlocal shared_defaults
            for directory in directories:
                directory.check_cluster(image.cluster_id, self._store.location)
            current = image.brokers.get(self._id)
            if (current and current.epoch) != (last and last.epoch):
                return []
            others_run = any(info.id != self._id for info in image.running_brokers())
            shared_defaults = image.published_defaults if others_run else {}
            return [record]

        await self._propose(register)
        if self.registration is not None:
            self._announce(_how(last, clean=clean and not damaged))
            for name, old in shared_defaults.items():
                if old != defaults[name]:
                    self._context.host.emit(events.DefaultChanged(name, old, defaults[name]))

    def _register_again(self, image: Image) -> list[Record]:
        me = self.registration
        if (
            me is None
            or not me.fenced
            or self._context.session.is_stopping
            or not self._has_fresh_session()
        ):
            return []
        # The same process has lost nothing, and has no new say in the cluster's defaults.
        return [
            RegisterBroker(
                me.id,
                me.incarnation,
                me.directory_id,
                me.listeners,
                me.peer_listener,
                me.rack,
                image.published_defaults,
                clean=True,
                ignores_case=me.ignores_case,
                cache_id=me.cache_id,
                principal=me.principal,
                reads_format=FORMAT_VERSION,
                flush_on_one_machine=me.flush_on_one_machine,
                log_dirs=me.log_dirs,
            )
        ]

    def _announce(self, how: str) -> None:
        image = self._metadata_log.image
        self._context.host.emit(
            events.Registered(image.cluster_id, image.brokers[self._id].epoch, how)
        )

    def check_registration(self) -> None:
        """Call on every change of the image once joined, before anything acts on it."""
        me = self.registration
        if self._id not in self._metadata_log.image.brokers:
            raise FloodmarkError(
                f"The cluster was told to forget broker {self._id}. Start it again to join anew."
            )
        if me is None:
            raise FloodmarkError(
                f"Another process, at {self._metadata_log.image.brokers[self._id].peer_address}, "
                "has "
                f"registered as broker {self._id}. Give each broker its own id and data directory."
            )
        if me.fenced:
            self._fenced.ring()

    async def announce_stop(self) -> None:
        await self._propose(lambda _: [BrokerStopping(self._id)] if self.is_running else [])

    async def leave(self) -> None:
        fence = FenceBroker(self._id, "it was stopped")
        await self._propose(lambda _: [fence] if self.is_running else [])

    # Fencing

    async def watch_sessions(self) -> None:
        while True:
            await self._fenced.wait(self.timeout_ms // BEATS_PER_SESSION)
            if (me := self.registration) and me.fenced:
                if await self._propose(self._register_again):
                    self._extend_lease()
                    self._announce(f"again; it had been fenced: {me.fenced}")
            elif raise_format(self._metadata_log.image):
                await self._propose(raise_format)
            elif self._trusts_silence():
                # Those who register after this may be missing from the list of sessions.
                running = self._metadata_log.image.running_brokers()
                try:
                    sessions = await self._store.list_sessions()
                except StoreUnavailableError:
                    continue
                for info in running:
                    if info.id != self._id and info.incarnation not in sessions:
                        await self.fence(info, "its session ended", self._trusts_silence)

    async def fence(
        self, accused: BrokerInfo, reason: str, still_sure: Callable[[], bool] = lambda: True
    ) -> None:
        def decide(image: Image) -> list[Record]:
            is_same = (
                image.is_running(accused.id) and image.brokers[accused.id].epoch == accused.epoch
            )
            return [FenceBroker(accused.id, reason)] if is_same and still_sure() else []

        if await self._propose(decide):
            self._context.host.emit(events.FencedPeer(accused.id, reason))

    async def _propose(self, decide: Decision) -> bool:
        try:
            return await self._metadata_log.propose(decide)
        except OutcomeUnknownError:
            return False


def _how(last: BrokerInfo | None, *, clean: bool) -> str:
    if last is None:
        return "new"
    return "after a clean stop" if clean else "after an unclean stop"
