"""Keeps this broker's replicas in step with the image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from floodmark.config.topic import TopicConfig
from floodmark.host.files import is_disk_full
from floodmark.log.directory import CleanStop, PartitionDir
from floodmark.losses.reporter import LossReporter
from floodmark.metadata.image import Touched
from floodmark.metadata.machines import are_on_one_machine
from floodmark.metadata.model import NO_LEADER, Topic
from floodmark.metadata.topics import INTERNAL_TOPICS, find_partition, find_topic
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.replication.alter_partition import Proposer
from floodmark.replication.context import Context
from floodmark.replication.fetcher import Fetcher
from floodmark.replication.leader import Leader
from floodmark.replication.missing_records import MissingRecords
from floodmark.replication.partition import NOTHING_COMMITTED, Partition
from floodmark.replication.repair import Repairs
from floodmark.storage.cleaner import Upkeep
from floodmark.storage.deleted_topics import ErasureReporter
from floodmark.storage.disk_monitor import SpaceWatch
from floodmark.storage.folders import Folders, failure_of
from floodmark.storage.loading import LoadedLogs
from floodmark.storage.log_dirs import LogDir
from floodmark.storage.log_manager import Storage

MAX_CHECK_INTERVAL_MS = 500
RECOVERY_INTERVAL_MS = 1000
MAX_EXPIRY_INTERVAL_MS = 600_000


class ReplicaManager:
    def __init__(
        self,
        context: Context,
        storage: Storage,
        found: LoadedLogs,
        on_coordinator: Callable[[], None],
    ) -> None:
        """`on_coordinator` says that this broker may have come to lead an internal partition."""
        self._on_coordinator = on_coordinator
        self.by_topic: dict[bytes, dict[int, Partition]] = {}
        self.volumes = storage.volumes
        self.volumes.on_failure = self._fail_volume
        self.repairs = Repairs(context)
        self._missing_records = MissingRecords(context)
        self._folders = Folders(context, storage)
        self._erasures = ErasureReporter(context, self._folders)
        self.wait_for_folders = self._folders.wait
        self._context = context
        self._bookkeeper = LossReporter(context, storage, self.replica_of, self.wait_for_folders)
        self._storage = storage
        self._found = found
        self._proposer = Proposer(context)
        self._fetchers: dict[int, Fetcher] = {}
        self._fetching: dict[Partition, Fetcher] = {}
        self._offline: dict[Partition, None] = {}
        self._ailing: dict[Partition, None] = {}
        self._is_starting = True
        self._final_ends: list[tuple[bytes, int, int]] = []
        self._halted = False

    def start(self) -> None:
        """Call once registered: what the image said of this broker before that no longer holds."""
        found, spawn = self._found, self._context.host.tasks.spawn
        topics, me = self._context.metadata_log.image.topics, self._context.config.broker_id
        restore_epoch_base = self._context.metadata_log.image.restore_epoch_base
        for key in [*(found.logs | found.unopened)]:
            if key[0] not in topics or me not in topics[key[0]].partitions[key[1]].replicas:
                log = found.logs.get(key)
                # Metadata from a backup may not know of a move to this broker.
                if log is None:
                    self._folders.clear(found.unopened[key], has_moved=not restore_epoch_base)
                elif not restore_epoch_base or log.epochs.last_epoch >= restore_epoch_base:
                    self._folders.clear(PartitionDir(log.directory, *key), log, has_moved=True)
                    del found.logs[key]
        for folder in found.unknown:
            self._folders.clear(folder, has_moved=False)
        self.update(dict.fromkeys(topics))
        self._is_starting = False
        for duty in (self._proposer.run, self._check_leaders, self._expire):
            spawn(duty())
        for duty in (
            self._bookkeeper.run,
            self.repairs.run,
            self._missing_records.run,
            self._recover,
        ):
            spawn(duty())
        spawn(self._erasures.run())
        spawn(self._storage.watermarks.run())
        for key in found.committed:  # Those of its replicas have been taken out by now.
            self._storage.watermarks.forget(key)
        if self._context.config.scrub_bytes_per_second:
            spawn(self.repairs.scrub(self.replicas))
        SpaceWatch(self._context).start(each.path for each in self.volumes.directories)
        upkeep = Upkeep(self._context, self._storage, self.replicas)
        spawn(upkeep.enforce_retention())
        if self._context.config.cleaner_enable:
            spawn(upkeep.compact())

    def replicas(self) -> list[Partition]:
        return [replica for topic in self.by_topic.values() for replica in topic.values()]

    def replica_of(self, key: tuple[bytes, int]) -> Partition | None:
        return self.by_topic.get(key[0], {}).get(key[1])

    def leaders(self) -> list[Leader]:
        return [replica.leader for replica in self.replicas() if replica.leader]

    def leader(self, name_or_id: str | bytes, index: int, epoch: int = -1) -> Leader:
        """`epoch` is the leader epoch that the asker believes in; -1 skips the check."""
        topic = find_topic(self._context.metadata_log.image, name_or_id)
        state = find_partition(topic, index)
        replica = self.replica_of((topic.id, index))
        if replica is not None:
            check_epoch(epoch, state.leader_epoch)
        if replica is None or replica.leader is None:
            raise ApiError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        return replica.leader

    def update(self, touched: Touched) -> None:
        if self._halted:
            return
        image = self._context.metadata_log.image
        for topic_id in touched:
            if topic_id not in image.topics:
                for replica in self.by_topic.pop(topic_id, {}).values():
                    self._give_up(replica)
        for topic_id in touched:
            if topic := image.topics.get(topic_id):
                self._update_topic(topic)
        # Any change can end a wait: a broker that has not reported may have been fenced.
        for replica in self._offline:
            self._proposer.wish(replica)
        self._set_aside_unexpected()
        self._bookkeeper.notice()
        self._erasures.notice()

    def _set_aside_unexpected(self) -> None:
        """Only once the election after a restore has shown what the others lack."""
        image = self._context.metadata_log.image
        for key, log in list(self._found.logs.items()):
            topic = image.topics.get(key[0])
            if topic is None or topic.partitions[key[1]].leader != NO_LEADER:
                self._folders.set_aside(
                    PartitionDir(log.directory, *key), self._found.logs.pop(key)
                )

    def _update_topic(self, topic: Topic) -> None:
        image, broker = self._context.metadata_log.image, self._context.config
        usual = TopicConfig.resolve(*image.config_layers(topic), broker.topic_defaults)
        # On one machine followers fsync too, or a leader's crash could leave no durable copy in
        # the ISR. Switching to this also fsyncs at once what was committed before.
        on_one_machine = replace(usual, flush_messages=1) if usual.flush_on_one_machine else usual
        replicas = self.by_topic.setdefault(topic.id, {})
        for index, state in enumerate(topic.partitions):
            replica = replicas.get(index)
            config = on_one_machine if are_on_one_machine(state.isr, image.brokers) else usual
            if broker.broker_id not in state.replicas:
                if replica is not None:
                    self._give_up(replicas.pop(index))
            elif replica is None:
                replicas[index] = self._add(topic, index, config)
            elif replica.state is not state or replica.config != config:
                replica.update(state, config, image.min_isr(topic, state))

    def _add(self, topic: Topic, index: int, config: TopicConfig) -> Partition:
        key, state = (topic.id, index), topic.partitions[index]
        log = self._found.logs.pop(key, None)
        volume = self.volumes[log.directory.parent] if log else self._volume_for(key)
        self._folders.load[volume.path] += 1
        replica = Partition(
            self._context,
            self._storage,
            PartitionDir(volume.path / f"{topic.name}-{index}", *key),
            key,
            self._found.committed.pop(key, NOTHING_COMMITTED),
            on_wish=self._proposer.wish,
            on_change=self._route,
            on_damage=self.repairs.suspect,
        )
        replica.update(state, config, self._context.metadata_log.image.min_isr(topic, state))
        if volume.trouble:
            replica.fail(failure_of(volume))
        if log:
            replica.attach(log, replica.remembered_high_watermark(log))
        elif reason := self._found.unusable.pop(key, None):
            replica.wait_for_operator(reason)
        else:
            self._folders.create(replica)
        return replica

    def _volume_for(self, key: tuple[bytes, int]) -> LogDir:
        if folder := self._found.unopened.pop(key, None):
            return self._storage.volume_of(folder)
        # Its log may lie in a directory that cannot be read. An empty one must not take its place.
        dead = (each for each in self.volumes if each.is_dead and self._is_starting)
        return next(dead, None) or self._folders.choose_volume()

    def _give_up(self, replica: Partition) -> None:
        replica.halt()
        self._storage.watermarks.forget(replica.key)
        self._folders.load[replica.folder.path.parent] -= 1
        self._folders.remove(replica)

    def _fail_volume(self, volume: LogDir) -> None:
        self._storage.watermarks.disown_failed_directories()
        for replica in self.replicas():
            if replica.folder.path.parent == volume.path:
                replica.fail(failure_of(volume))

    async def _recover(self) -> None:
        while True:
            await self._context.host.clock.sleep(RECOVERY_INTERVAL_MS)
            for volume in self.volumes:
                if (
                    volume.is_only_full
                    and not self._halted
                    and await self.volumes.has_recovered(volume)
                ):
                    self._folders.clear_unwanted()
                    self._storage.tails_changed.ring()
            for replica in self._ailing:
                if not replica.is_known_failed:
                    self._proposer.wish(replica)
                elif not self._storage.volume_of(replica.folder).trouble:
                    self._folders.reopen(replica)
            if self._ailing:
                await self.wait_for_folders()

    def _route(self, replica: Partition) -> None:
        self._missing_records.notice(replica)
        source = replica.source
        fetcher = None if source is None else self._fetcher(source)
        if (old := self._fetching.pop(replica, None)) and old is not fetcher:
            old.drop(replica)
        if fetcher:
            self._fetching[replica] = fetcher
            fetcher.follow(replica)
        if replica.leader and replica.name.startswith(INTERNAL_TOPICS):
            self._on_coordinator()
        if replica.is_offline:
            self._offline[replica] = None
            self._proposer.wish(replica)
        else:
            self._offline.pop(replica, None)
        if replica.is_ailing:
            self._ailing[replica] = None
            self._proposer.wish(replica)
        else:
            self._ailing.pop(replica, None)

    def _fetcher(self, leader: int) -> Fetcher:
        if leader not in self._fetchers:
            self._fetchers[leader] = Fetcher(self._context, leader)
            self._context.host.tasks.spawn(self._fetchers[leader].run())
        return self._fetchers[leader]

    async def _check_leaders(self) -> None:
        clock = self._context.host.clock
        lag_ms = self._context.config.replica_lag_time_max_ms
        interval_ms = max(min(MAX_CHECK_INTERVAL_MS, lag_ms // 4), 1)
        while True:
            due_ms = clock.monotonic_ms() + interval_ms
            await clock.sleep(interval_ms)
            now_ms = clock.monotonic_ms()
            for leader in self.leaders():
                if now_ms - due_ms > interval_ms:
                    leader.progress.forgive(now_ms - due_ms, now_ms)
                leader.check()
                leader.age_appends()

    async def _expire(self) -> None:
        limit_ms = self._context.config.producer_id_expiration_ms
        interval_ms = min(limit_ms, MAX_EXPIRY_INTERVAL_MS)
        while True:
            await self._storage.expire_tails()
            await self._context.host.clock.sleep(interval_ms)
            for replica in self.replicas():
                if log := replica.log:
                    log.producers.age(interval_ms, limit_ms=limit_ms, spared=log.transactions.open)

    def halt(self) -> None:
        self._halted = self._folders.halted = True
        self._storage.watermarks.disown_failed_directories()
        for replica in self.replicas():
            replica.halt()

    async def close_logs(self) -> None:
        """Call after `halt`."""
        await self.wait_for_folders()
        await self._storage.watermarks.sync()
        for replica in self.replicas():
            if log := await replica.close(flush=True):
                self._final_ends.append((*replica.key, log.end_offset))

    async def mark_clean_stop(self, incarnation: str) -> bool:
        """Call after `close_logs`. After a disk error nothing may be vouched for."""
        # A replica that the cluster already distrusts need not cast doubt on the others.
        is_any_in_doubt = any(
            each.failure and (each.failure.intact or not each.is_known_failed)
            for each in self.replicas()
        )
        if not self.volumes.are_all_usable or is_any_in_doubt:
            return False
        marker = CleanStop(incarnation, self._final_ends)
        try:
            for directory in self.volumes.directories:
                await self._context.host.workers.run(partial(directory.write_clean_stop, marker))
        except OSError as error:
            if not is_disk_full(error):
                raise
            return False  # The next start is then as after a crash, which loses nothing.
        return True


def check_epoch(believed: int, actual: int) -> None:
    if believed != -1 and believed != actual:
        stale = believed < actual
        raise ApiError(ErrorCode.FENCED_LEADER_EPOCH if stale else ErrorCode.UNKNOWN_LEADER_EPOCH)
