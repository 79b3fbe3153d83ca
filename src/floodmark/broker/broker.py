"""A broker's life: the order in which it starts, and in which it stops."""

import asyncio
import errno
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from floodmark import events
from floodmark.broker.crash_detector import CrashDetector
from floodmark.broker.lifecycle import BrokerLifecycle
from floodmark.broker.listeners import Listeners
from floodmark.broker.metadata_copy import MetadataCopy
from floodmark.broker.services import Services
from floodmark.broker.stats import BrokerStats
from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.group.coordinator import GroupCoordinator
from floodmark.coordinator.transaction.coordinator import TransactionCoordinator
from floodmark.errors import FloodmarkError
from floodmark.host.broker_host import BrokerHost
from floodmark.host.interface import Host
from floodmark.host.steady_clock import SteadyClock
from floodmark.host.tasks import Tasks
from floodmark.metadata.elections import request_preferred_leaders
from floodmark.metadata.image import Touched
from floodmark.metadata.metadata_log import MetadataLog, OutcomeUnknownError
from floodmark.metadata.stores.interface import MetadataStore, StoreUnavailableError
from floodmark.replication.context import Context
from floodmark.replication.manager import ReplicaManager
from floodmark.security.own_identity import create_own_users, own_principal
from floodmark.storage.loading import find_logs
from floodmark.storage.log_dirs import LogDirs
from floodmark.storage.log_manager import Storage

HANDOVER_LIMIT_MS = 4000
LEAVE_LIMIT_MS = 2000


class Broker:
    def __init__(
        self,
        config: BrokerConfig,
        host: Host,
        store: MetadataStore,
        emit: events.EventSink,
        *,
        before_requests: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`before_requests` runs once the broker has registered, and requests wait for it."""
        self._before_requests = before_requests
        self._store = store
        stats = BrokerStats() if config.metrics_listener else None
        emit = stats.counting(emit) if stats else emit
        self._clock = clock = SteadyClock(host.clock, emit)
        host = BrokerHost(
            clock,
            host.random,
            host.disk,
            host.network,
            host.workers,
            host.secret,
            tasks=Tasks(self._fail),
            emit=emit,
        )
        self._metadata_log = MetadataLog(
            host,
            store,
            emit,
            snapshot_entries=config.metadata_snapshot_entries,
            on_change=self._image_changed,
            trusted_time_ms=clock.expiry_ms,
        )
        self._context = Context(config, host, self._metadata_log)
        self._lifecycle = BrokerLifecycle(self._context, store)
        self._peers = CrashDetector(self._context, self._lifecycle)
        self.services = Services(self._context, self._lifecycle, stats)
        self._listeners = Listeners(self.services)
        self._metadata_copy: MetadataCopy  # Once the data directories are claimed.
        self._ending = asyncio.Event()
        self._failure: BaseException | None = None

    async def run(self) -> None:
        """Serve until `stop` is called, or raise what made that impossible."""
        starting = self._context.host.tasks.spawn(self._start())
        try:
            await self._ending.wait()
            starting.cancel()
            if self._failure is None and self.services.serving.is_set():
                await self._stop_cleanly()
        except OSError as error:
            self._fail(error)
        finally:
            self._listeners.close()
            await self._context.host.tasks.cancel()
            await self._store.close()
        if self._failure is not None:
            raise self._explained(self._failure)

    def stop(self) -> None:
        self._ending.set()

    async def _start(self) -> None:
        context, lifecycle, metadata_log = self._context, self._lifecycle, self._metadata_log
        config, host, spawn = context.config, context.host, context.host.tasks.spawn
        principal, volumes = own_principal(config), LogDirs(context)
        await volumes.claim()
        if self._failure:
            return
        spawn(self.services.quotas.keep_watch())
        lifecycle.listeners = await self._listeners.open()
        await metadata_log.open()
        self._metadata_copy = copy = MetadataCopy(context, self._store, volumes)
        await copy.check_store()
        if metadata_log.image.position:
            self._clock.resume_from(metadata_log.image.trusted_time_ms)
        spawn(self._clock.watch())
        await copy.start()
        await lifecycle.renew()
        for duty in (
            lifecycle.keep_session,
            metadata_log.follow,
            metadata_log.save_snapshots,
            copy.run,
        ):
            spawn(duty())
        storage = Storage(context, volumes)
        found = await find_logs(context, storage)
        if self._failure:
            return
        if any(guard.logins for guard in config.security.guards.values()):
            with suppress(OutcomeUnknownError):
                await metadata_log.propose(partial(create_own_users, config.security, host))
        await lifecycle.join(volumes.directories, found, principal)
        for volume in volumes.readable():
            with volumes.guard(volume):
                join = partial(volume.directory.join_cluster, metadata_log.image.cluster_id)
                await host.workers.run(join)
        if self._failure:
            return

        lifecycle.check_registration()
        self.services.replicas = ReplicaManager(
            context, storage, found, self._internal_leader_ready
        )
        self.services.replicas.start()
        self.services.groups = GroupCoordinator(
            config, host, metadata_log, self.services.replicas, context.authorizer
        )
        spawn(self.services.groups.expire_offsets())
        self.services.transactions = TransactionCoordinator(
            config, host, metadata_log, self.services.replicas, self.services.new_producer_id
        )
        spawn(self.services.transactions.expire_ids())
        self.services.serving.set()
        if self._before_requests:
            await self._before_requests()
        self.services.takes_requests.set()
        self._peers.update()
        spawn(lifecycle.watch_sessions())
        if config.auto_leader_rebalance:
            spawn(self._return_preferred_leaders())
        context.host.emit(events.Serving(tuple(map(str, lifecycle.listeners.values()))))

    def _image_changed(self, touched: Touched) -> None:
        if not self.services.serving.is_set() or self._failure is not None:
            return
        try:
            self._lifecycle.check_registration()
            self.services.replicas.update(touched)
            self._update_coordinators()
            self._peers.update()
        except Exception as error:
            # Replicas that missed a change must not go on, whoever happened to be reading.
            self._fail(error)

    def _internal_leader_ready(self) -> None:
        # A log can become ready long after the change that made it leader, and its timers must run.
        if self.services.serving.is_set():
            self._context.host.clock.call_later(0, self._update_coordinators)

    def _update_coordinators(self) -> None:
        self.services.groups.update()
        self.services.transactions.update()

    async def _return_preferred_leaders(self) -> None:
        config = self._context.config
        while True:
            await self._context.host.clock.sleep(
                config.leader_imbalance_check_interval_seconds * 1000
            )
            with suppress(OutcomeUnknownError):
                while (
                    self._metadata_log.image.controller == config.broker_id
                    and await self._metadata_log.propose(request_preferred_leaders)
                ):
                    pass

    async def _stop_cleanly(self) -> None:
        context, replicas = self._context, self.services.replicas
        context.host.emit(events.Stopping())
        context.session.is_stopping = True
        # No successor can catch up with a broker that does not answer fetches yet.
        if context.config.controlled_shutdown and self.services.takes_requests.is_set():
            with suppress(TimeoutError):
                async with context.host.clock.timeout(HANDOVER_LIMIT_MS):
                    await self._hand_over()
        with suppress(TimeoutError):
            async with context.host.clock.timeout(LEAVE_LIMIT_MS):
                await self._lifecycle.leave()
        replicas.halt()
        self._listeners.close()
        await replicas.close_logs()
        await self._metadata_copy.sync()
        if self._failure is None and await replicas.mark_clean_stop(self._lifecycle.incarnation):
            context.host.emit(events.Stopped())

    async def _hand_over(self) -> None:
        await self._lifecycle.announce_stop()
        while leaders := [each for each in self.services.replicas.leaders() if not each.is_drained]:
            for leader in leaders:
                leader.check()
            await self._context.host.clock.sleep(10)

    def _fail(self, failure: BaseException) -> None:
        if self._failure is None:
            self._failure = failure
            self._ending.set()
            if self.services.serving.is_set():
                self.services.replicas.halt()

    def _explained(self, failure: BaseException) -> BaseException:
        if isinstance(failure, StoreUnavailableError):
            return FloodmarkError(f"Cannot start without the {self._store.location}: {failure}")
        if isinstance(failure, OSError) and failure.errno in (errno.EMFILE, errno.ENFILE):
            return FloodmarkError(
                "The broker, or its machine, has run out of open files. Raise the limit "
                "(ulimit -n) to 256 or more, and start it again."
            )
        if isinstance(failure, OSError):
            return FloodmarkError(
                f"A disk failed: {failure}. Free space or repair it, and start the broker again."
            )
        return failure
