"""This broker's own copy of the metadata, by which it notices a store that has gone back in time.

Each entry reaches the page cache before the broker acts on it, so the copy lacks nothing after a
crash of the process. The entry is fsynced a moment later.
"""

from collections.abc import Callable
from functools import partial

from floodmark import events
from floodmark.broker.broker import Broker
from floodmark.errors import FloodmarkError
from floodmark.host.tasks import Wakeup
from floodmark.metadata import backup
from floodmark.metadata.local_copy import LOADED_SNAPSHOT, ImageCopy, ImageCopyFiles, line_of
from floodmark.metadata.stores.interface import MetadataStore
from floodmark.protocol.ids import TopicIdPartition

SYNC_DELAY_MS = 500
RESTORE_POLL_MS = 250
# The snapshot is renewed once the entries outgrow both this size and the snapshot itself.
MIN_ENTRY_BYTES = 256 * 1024


class MetadataCopy:
    def __init__(self, broker: Broker, store: MetadataStore) -> None:
        self._id = broker.config.broker_id
        self._host = host = broker.host
        self._metadata_log = broker.metadata_log
        self._store = store
        self._log_dirs = log_dirs = broker.log_dirs
        self._in_worker = host.workers.run
        self._files = {log_dir: ImageCopyFiles(host.disk, log_dir.path) for log_dir in log_dirs}
        self._changed = Wakeup(host.clock)
        self._since_snapshot = bytearray()
        self._snapshot_bytes = 0
        self._needs_snapshot = False

    async def check_store(self) -> None:
        """Refuse a store that is older than the copy. Call this before any write to the store."""
        copy = await self._newest_copy()
        await self._metadata_log.catch_up()
        for directory in self._log_dirs.directories:
            directory.check_cluster(self._metadata_log.image.cluster_id, self._store.location)
        await self._take_part_in_restore(copy)
        if copy is None:
            return
        if backup.is_older(self._metadata_log.image.lineage, than=copy.image.lineage):
            raise FloodmarkError(
                f"The {self._store.location} is older than this broker's own copy of the metadata: "
                "it lacks changes that the cluster has acted on, and going on would lose records. "
                "Stop every broker, and put the latest store back. If there is none, run "
                "`floodmark metadata restore`, which rebuilds the store from the brokers' copies."
            )
        if contested := backup.contested_partitions(self._metadata_log.image, copy.image):
            await self._set_aside(frozenset(contested))

    async def _newest_copy(self) -> ImageCopy | None:
        copies = []
        for log_dir in self._log_dirs.readable():
            with self._log_dirs.catching_errors(log_dir):
                copy = await self._in_worker(self._files[log_dir].read)
                if copy and copy.image.cluster_id == log_dir.directory.identity.cluster_id:
                    copies.append(copy)
        return max(copies, key=lambda each: each.image.sequence, default=None)

    async def _set_aside(self, partitions: frozenset[TopicIdPartition]) -> None:
        """Move away the logs that belong to another history than that of the restored store.

        An error here stops the broker, since only its old copy can tell which logs these are.
        """
        for directory in self._log_dirs.directories:
            for folder in await self._in_worker(directory.partition_dirs):
                if folder.key in partitions:
                    path = await self._in_worker(partial(directory.set_aside, folder))
                    self._host.emit(events.LogOfOtherHistory(folder.path.name, str(path)))

    async def _take_part_in_restore(self, copy: ImageCopy | None) -> None:
        host, announced = self._host, None
        while self._metadata_log.image.open_restore:
            await backup.compare_copy(host, self._store, self._metadata_log.image, self._id, copy)
            await self._metadata_log.reload()
            if not (awaited := backup.awaited_brokers(self._metadata_log.image)):
                return
            if awaited != announced:
                host.emit(events.AwaitingCopies(tuple(announced := awaited)))
            await host.clock.sleep(RESTORE_POLL_MS)
            await self._metadata_log.reload()

    async def start(self) -> None:
        self._metadata_log.observer = self
        await self._save_snapshot()

    def entry_applied(self, data: bytes) -> None:
        self._append(line_of(self._metadata_log.image.sequence, data))

    def snapshot_loaded(self) -> None:
        # The broker acts on the new image at once, while a new snapshot file takes an fsync. The
        # image is therefore appended like an entry first.
        self._append(line_of(LOADED_SNAPSHOT, self._metadata_log.image.to_snapshot()))
        self._renew_snapshot_soon()

    def _append(self, line: bytes) -> None:
        self._since_snapshot += line
        for log_dir in self._log_dirs.readable():
            self._write_now(self._files[log_dir].append_entry, line)
        if len(self._since_snapshot) > max(self._snapshot_bytes, MIN_ENTRY_BYTES):
            self._needs_snapshot = True
        self._changed.ring()

    def _renew_snapshot_soon(self) -> None:
        self._needs_snapshot = True
        self._changed.ring()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            if self._needs_snapshot:
                await self._save_snapshot()
            await self._host.clock.sleep(SYNC_DELAY_MS)
            await self.sync()

    async def sync(self) -> None:
        for log_dir in self._log_dirs.readable():
            await self._log_dirs.write_unless_full(log_dir, self._files[log_dir].sync_entries)

    async def _save_snapshot(self) -> None:
        snapshot = self._metadata_log.image.to_snapshot()
        self._needs_snapshot, self._snapshot_bytes = False, len(snapshot)
        self._since_snapshot = bytearray()
        for log_dir in self._log_dirs.readable():
            files = self._files[log_dir]
            # The old entries are dropped only once the snapshot that covers them is durable.
            save = partial(files.write_snapshot, self._id, snapshot)
            if await self._log_dirs.write_unless_full(log_dir, save):
                self._write_now(files.replace_entries, bytes(self._since_snapshot))
            else:
                self._renew_snapshot_soon()

    def _write_now(self, write: Callable[[bytes], None], lines: bytes) -> None:
        try:
            write(lines)
        except OSError:
            # A new snapshot either fills the gap, or shows that the disk has failed.
            self._renew_snapshot_soon()
