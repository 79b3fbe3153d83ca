"""Holds the store to this broker's own copy of the metadata, and keeps that copy current.

Each entry reaches the page cache before the broker acts on it, so the copy lacks nothing after a
crash of the process. It is fsynced a moment later.
"""

from collections.abc import Callable
from functools import partial

from floodmark import events
from floodmark.errors import FloodmarkError
from floodmark.host.tasks import Wakeup
from floodmark.metadata import backup
from floodmark.metadata.local_copy import LOADED_SNAPSHOT, Copy, CopyFiles, line_of
from floodmark.metadata.stores.interface import MetadataStore
from floodmark.protocol.ids import TopicIdPartition
from floodmark.replication.context import Context
from floodmark.storage.log_dirs import LogDirs

SYNC_DELAY_MS = 500
RESTORE_POLL_MS = 250
# The snapshot is renewed once the entries outgrow both this and the snapshot itself.
MIN_ENTRY_BYTES = 256 * 1024


class MetadataCopy:
    def __init__(self, context: Context, store: MetadataStore, volumes: LogDirs) -> None:
        self._context = context
        self._metadata_log = context.metadata_log
        self._store = store
        self._volumes = volumes
        self._in_worker = context.host.workers.run
        self._files = {volume: CopyFiles(context.host.disk, volume.path) for volume in volumes}
        self._changed = Wakeup(context.host.clock)
        self._since_snapshot = bytearray()
        self._snapshot_bytes = 0
        self._needs_snapshot = False

    async def check_store(self) -> None:
        """Read the store, and refuse it if it is older. Call before anything is written to it."""
        copy = await self._newest_copy()
        await self._metadata_log.catch_up()
        for directory in self._volumes.directories:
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

    async def _newest_copy(self) -> Copy | None:
        copies = []
        for volume in self._volumes.readable():
            with self._volumes.guard(volume):
                copy = await self._in_worker(self._files[volume].read)
                if copy and copy.image.cluster_id == volume.directory.identity.cluster_id:
                    copies.append(copy)
        return max(copies, key=lambda each: each.image.sequence, default=None)

    async def _set_aside(self, partitions: frozenset[TopicIdPartition]) -> None:
        """An error here stops the broker, since only its old copy can tell which logs these are."""
        for directory in self._volumes.directories:
            for folder in await self._in_worker(directory.folders):
                if folder.key in partitions:
                    path = await self._in_worker(partial(directory.set_aside, folder))
                    self._context.host.emit(events.LogOfOtherHistory(folder.path.name, str(path)))

    async def _take_part_in_restore(self, copy: Copy | None) -> None:
        context, announced = self._context, None
        while self._metadata_log.image.open_restore:
            host, me = context.host, context.config.broker_id
            await backup.compare_copy(host, self._store, self._metadata_log.image, me, copy)
            await self._metadata_log.read_afresh()
            if not (awaited := backup.awaited_brokers(self._metadata_log.image)):
                return
            if awaited != announced:
                context.host.emit(events.AwaitingCopies(tuple(announced := awaited)))
            await host.clock.sleep(RESTORE_POLL_MS)
            await self._metadata_log.read_afresh()

    async def start(self) -> None:
        self._metadata_log.observer = self
        await self._save_snapshot()

    def entry_applied(self, data: bytes) -> None:
        self._append(line_of(self._metadata_log.image.sequence, data))

    def snapshot_loaded(self) -> None:
        # Renewing the snapshot's own file takes an fsync, and the broker acts on the image at once.
        self._append(line_of(LOADED_SNAPSHOT, self._metadata_log.image.to_snapshot()))
        self._renew_snapshot_soon()

    def _append(self, line: bytes) -> None:
        self._since_snapshot += line
        for volume in self._volumes.readable():
            self._write_now(self._files[volume].append_entry, line)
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
            await self._context.host.clock.sleep(SYNC_DELAY_MS)
            await self.sync()

    async def sync(self) -> None:
        for volume in self._volumes.readable():
            await self._volumes.write_unless_full(volume, self._files[volume].sync_entries)

    async def _save_snapshot(self) -> None:
        snapshot, me = self._metadata_log.image.to_snapshot(), self._context.config.broker_id
        self._needs_snapshot, self._snapshot_bytes = False, len(snapshot)
        self._since_snapshot = bytearray()
        for volume in self._volumes.readable():
            files = self._files[volume]
            # The old entries are dropped only once the snapshot that covers them is durable.
            save = partial(files.write_snapshot, me, snapshot)
            if await self._volumes.write_unless_full(volume, save):
                self._write_now(files.replace_entries, bytes(self._since_snapshot))
            else:
                self._renew_snapshot_soon()

    def _write_now(self, write: Callable[[bytes], None], lines: bytes) -> None:
        try:
            write(lines)
        except OSError:
            # A new snapshot either fills the gap, or shows that the disk has failed.
            self._renew_snapshot_soon()
