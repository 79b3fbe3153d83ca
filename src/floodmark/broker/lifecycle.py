"""This broker's session and registration, and the fencing of peers whose sessions have ended.

None of this is needed for safety, which rests on epochs and the conditional append. A wrong fencing
costs an election, and the fenced broker registers again.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from floodmark import events
from floodmark.config.broker import BrokerConfig
from floodmark.config.topic import CLUSTER_WIDE, TOPIC_SETTINGS, TopicConfig
from floodmark.errors import FloodmarkError
from floodmark.host.broker_host import BrokerHost
from floodmark.host.interface import NEVER
from floodmark.host.tasks import Wakeup
from floodmark.log.directory import DataDirectory
from floodmark.metadata.formats import raise_format
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import Decision, MetadataLog, OutcomeUnknownError
from floodmark.metadata.model import Address, BrokerInfo
from floodmark.metadata.records import (
    FORMAT_VERSION,
    BrokerStopping,
    FenceBroker,
    MetadataRecord,
    RegisterBroker,
)
from floodmark.metadata.stores.interface import MetadataStore, StoreUnavailableError
from floodmark.protocol.ids import new_id
from floodmark.replication.broker_session import BrokerSession
from floodmark.storage.loading import LoadedLogs

HEARTBEATS_PER_SESSION = 8
MAX_DAMAGED = 1000  # A longer list would not fit in an entry, so all logs then count as damaged.


@dataclass(eq=False)
class BrokerLifecycle:
    _config: BrokerConfig
    _host: BrokerHost
    _metadata_log: MetadataLog
    _store: MetadataStore
    _session: BrokerSession

    def __post_init__(self) -> None:
        self._id = self._config.broker_id
        self.incarnation = f"{self._id}-{new_id(self._host.random).hex()}"
        self.listeners: dict[str, Address] = {}
        self.timeout_ms = self._config.session_timeout_ms
        self._clock = self._host.clock
        self._renewed_ms = NEVER
        self._connected_since_ms = NEVER
        self._fenced = Wakeup(self._clock)

    @property
    def registration(self) -> BrokerInfo | None:
        """The image's entry for this broker id, unless another process made that entry."""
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
            self._connected_since_ms = self._clock.monotonic_ms()
        self._renewed_ms = began_ms
        # The session may be new, and a peer may have fenced this broker when the last one ended.
        await self._metadata_log.catch_up()
        self._extend_lease()

    def _extend_lease(self) -> None:
        if self.is_running:
            self._session.expires_ms = self._renewed_ms + self.timeout_ms

    async def keep_session(self) -> None:
        while True:
            await self._clock.sleep(self.timeout_ms // HEARTBEATS_PER_SESSION)
            with suppress(StoreUnavailableError):
                await self.renew()

    def _has_fresh_session(self) -> bool:
        return self._clock.monotonic_ms() - self._renewed_ms <= self.timeout_ms // 2

    def _may_fence_peers(self) -> bool:
        """True if a missing session means that a peer is dead.

        Whatever kept this broker from the store may have kept the others away too, so they get one
        session timeout to come back.
        """
        connected_ms = self._clock.monotonic_ms() - self._connected_since_ms
        return self._has_fresh_session() and connected_ms >= self.timeout_ms

    # Registration

    async def register(
        self, directories: list[DataDirectory], logs: LoadedLogs, principal: str
    ) -> None:
        ids = [each.identity.directory_id for each in directories]
        while self.registration is None:
            last = await self._await_free_id(ids)
            await self._try_to_register(directories, logs, principal, last)
        self._extend_lease()

    async def _await_free_id(self, directory_ids: list[str]) -> BrokerInfo | None:
        """Wait until no live process has this broker id. Return the registration to replace."""
        polls = 0  # A deadline would also pass while this process is frozen, so polls are counted.
        while True:
            await self._metadata_log.catch_up()
            last = self._metadata_log.image.brokers.get(self._id)
            # If we hold the lock on one of its directories, the last process is gone.
            if last is None or not last.directories.isdisjoint(directory_ids):
                return last
            if last.incarnation not in await self._store.list_sessions():
                return last
            polls += 1
            if polls == 1:
                self._host.emit(events.AwaitingSession(str(last.peer_address)))
            elif polls > HEARTBEATS_PER_SESSION * 3 // 2:
                raise FloodmarkError(
                    f"Broker id {self._id} is in use by the running broker at {last.peer_address}. "
                    "Give this one another broker.id, or stop that one."
                )
            await self._clock.sleep(self.timeout_ms // HEARTBEATS_PER_SESSION)

    async def _try_to_register(
        self,
        directories: list[DataDirectory],
        logs: LoadedLogs,
        principal: str,
        last: BrokerInfo | None,
    ) -> None:
        config = self._config
        clean, damaged = logs.had_clean_shutdown(last)
        await logs.high_watermarks.claim(self.incarnation, last.incarnation if last else "")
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
            self._host.disk.cache_id(),
            principal,
            FORMAT_VERSION,
            flush_on_one_machine=TopicConfig.resolve(config.topic_defaults).flush_on_one_machine,
            all_damaged=len(damaged) > MAX_DAMAGED,
            log_dirs=tuple(map(os.fsencode, config.log_dirs)),
        )
        shared_defaults: dict[str, str] = {}

        def decide(image: Image) -> list[MetadataRecord]:
            nonlocal shared_defaults
            for directory in directories:
                directory.check_cluster(image.cluster_id, self._store.location)
            current = image.brokers.get(self._id)
            if (current and current.epoch) != (last and last.epoch):
                return []
            others_run = any(info.id != self._id for info in image.running_brokers())
            shared_defaults = image.published_defaults if others_run else {}
            return [record]

        await self._propose(decide)
        if self.registration is not None:
            stop = "a clean" if clean and not damaged else "an unclean"
            self._log_registration("new" if last is None else f"after {stop} stop")
            for name, old in shared_defaults.items():
                if old != defaults[name]:
                    self._host.emit(events.DefaultChanged(name, old, defaults[name]))

    def _register_again(self, image: Image) -> list[MetadataRecord]:
        me = self.registration
        if not (me and me.fenced and self._has_fresh_session()) or self._session.is_stopping:
            return []
        # The same process has lost no data, and must not publish its defaults a second time.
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

    def _log_registration(self, how: str) -> None:
        image = self._metadata_log.image
        self._host.emit(events.Registered(image.cluster_id, image.brokers[self._id].epoch, how))

    def check_registration(self) -> None:
        """Raise if this process has lost its broker id. Call before acting on a changed image."""
        me = self._metadata_log.image.brokers.get(self._id)
        if me is None:
            raise FloodmarkError(
                f"The cluster was told to forget broker {self._id}. Start it again to join anew."
            )
        if me.incarnation != self.incarnation:
            raise FloodmarkError(
                f"Another process, at {me.peer_address}, has registered as broker {self._id}. "
                "Give each broker its own id and data directory."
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
            await self._fenced.wait(self.timeout_ms // HEARTBEATS_PER_SESSION)
            if (me := self.registration) and me.fenced:
                if await self._propose(self._register_again):
                    self._extend_lease()
                    self._log_registration(f"again; it had been fenced: {me.fenced}")
            elif raise_format(self._metadata_log.image):
                await self._propose(raise_format)
            elif self._may_fence_peers():
                # The brokers are read first, since one that registers later may not be listed.
                running = self._metadata_log.image.running_brokers()
                try:
                    sessions = await self._store.list_sessions()
                except StoreUnavailableError:
                    continue
                for info in running:
                    if info.id != self._id and info.incarnation not in sessions:
                        await self.fence(info, "its session ended", self._may_fence_peers)

    async def fence(
        self, peer: BrokerInfo, reason: str, still_sure: Callable[[], bool] = lambda: True
    ) -> None:
        def decide(image: Image) -> list[MetadataRecord]:
            is_same = image.is_running(peer.id) and image.brokers[peer.id].epoch == peer.epoch
            return [FenceBroker(peer.id, reason)] if is_same and still_sure() else []

        if await self._propose(decide):
            self._host.emit(events.FencedPeer(peer.id, reason))

    async def _propose(self, decide: Decision) -> bool:
        try:
            return await self._metadata_log.propose(decide)
        except OutcomeUnknownError:
            return False
