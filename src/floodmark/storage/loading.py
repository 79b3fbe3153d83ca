"""What a starting broker finds in its log directories, and whether any log has lost data."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from floodmark.config.broker import BrokerConfig
from floodmark.events import LogFilesChanged
from floodmark.host.broker_host import BrokerHost
from floodmark.log.directory import CleanShutdownMarker, PartitionDir
from floodmark.log.log import Log
from floodmark.log.missing_segments import UnusableLogError
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.model import BrokerInfo, HighWatermarkCheckpoint
from floodmark.protocol.ids import TopicIdPartition
from floodmark.storage.high_watermarks import HighWatermarks
from floodmark.storage.log_dirs import LogDir
from floodmark.storage.log_files import LogFiles
from floodmark.storage.topic_configs import configs_of


@dataclass
class LoadedLogs:
    high_watermarks: HighWatermarks
    directory_ids: dict[PurePath, str]
    assigned: list[TopicIdPartition]  # The image gives this broker these replicas.
    clean_stops: list[CleanShutdownMarker] = field(
        default_factory=list
    )  # Each log directory has a marker.
    logs: dict[TopicIdPartition, Log] = field(default_factory=dict)
    committed: dict[TopicIdPartition, HighWatermarkCheckpoint] = field(default_factory=dict)
    unknown: list[PartitionDir] = field(default_factory=list)  # These are of no known partition.
    # These are on a failed disk, or wait for an operator for the reason that `unusable` gives.
    unopened: dict[TopicIdPartition, PartitionDir] = field(default_factory=dict)
    unusable: dict[TopicIdPartition, str] = field(default_factory=dict)

    def had_clean_shutdown(
        self, last: BrokerInfo | None
    ) -> tuple[bool, tuple[TopicIdPartition, ...]]:
        """Tell whether the last registered process stopped cleanly, and which logs have lost data.

        A mere crash loses nothing that had reached the page cache.
        """
        if last is None:
            return False, ()
        if marker := self.marker_of(last):
            return True, self._changed_since(marker)
        replaced = self._replaced_directories(last)
        return False, tuple(key for key in self.assigned if self._has_lost_data(key, replaced))

    def marker_of(self, last: BrokerInfo | None) -> CleanShutdownMarker | None:
        """A clean-shutdown marker from any other process may be older than a crash."""
        own = (each for each in self.clean_stops if last and each.incarnation == last.incarnation)
        return next(own, None)

    def _changed_since(self, marker: CleanShutdownMarker) -> tuple[TopicIdPartition, ...]:
        """The marker says where each log ended, so it does not cover one that was replaced."""
        ends = {key: log.end_offset for key, log in self.logs.items()}
        return tuple((id, i) for id, i, end in marker.log_ends if ends.get((id, i), 0) != end)

    def _replaced_directories(self, last: BrokerInfo) -> list[PurePath]:
        """A directory that was put back from a copy lacks what was written after the copying."""
        if last.reads_format < 3:
            return []  # That release left nothing to tell a copy by.
        return [
            path
            for path, file in self.high_watermarks.files.items()
            if self.directory_ids[path] in last.directories
            and not file.was_last_written_by(last.incarnation)
        ]

    def _has_lost_data(self, key: TopicIdPartition, replaced: list[PurePath]) -> bool:
        log, committed = self.logs.get(key), self.committed.get(key)
        if log is None:
            may_have_held = committed is not None or any(
                file.has_torn_slot for file in self.high_watermarks.files.values()
            )
            is_gone = may_have_held and key not in self.unopened
            return is_gone or key in self.unusable or bool(replaced)
        if log.recovery_truncated or log.has_new_gap or log.directory.parent in replaced:
            return True
        return (
            committed is not None
            and log.end_offset < committed.high_watermark
            and log.epochs.last_epoch <= committed.epoch
        )


class LogLoader:
    def __init__(
        self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog, files: LogFiles
    ) -> None:
        self._config = config
        self._host = host
        self._metadata_log = metadata_log
        self._files = files
        partitions, me = metadata_log.image.partitions(), config.broker_id
        self._loaded = LoadedLogs(
            files.high_watermarks,
            {each.path: each.identity.directory_id for each in files.log_dirs.directories},
            [(topic.id, index) for topic, index, state in partitions if me in state.replicas],
        )

    async def load(self) -> LoadedLogs:
        loaded, log_dirs = self._loaded, self._files.log_dirs
        await loaded.high_watermarks.load()
        for log_dir in log_dirs.usable():
            with log_dirs.catching_errors(log_dir):
                await self._load_directory(log_dir)
        for key in [key for key in loaded.unusable if key in loaded.logs]:
            del loaded.unusable[key]  # Another log directory has this replica's log.
            loaded.unknown.append(loaded.unopened.pop(key)._replace(topic_id=None))
        for file in loaded.high_watermarks.files.values():
            for key, committed in file.found.items():
                loaded.committed[key] = max(committed, loaded.committed.get(key, committed))
        return loaded

    async def _load_directory(self, log_dir: LogDir) -> None:
        loaded, run = self._loaded, self._host.workers.run
        loaded.clean_stops += filter(None, [await run(log_dir.directory.read_clean_shutdown)])
        file = loaded.high_watermarks.files.get(log_dir.path)
        held = set(file.found if file else ())
        if len(self._config.log_dirs) == 1:  # A marker lists the logs of all directories.
            held |= {each[:2] for marker in loaded.clean_stops for each in marker.log_ends}
        marker = loaded.marker_of(self._metadata_log.image.brokers.get(self._config.broker_id))
        fsynced = {(id, index): end for id, index, end in marker.log_ends} if marker else {}
        for directory in await run(log_dir.directory.partition_dirs):
            if identified := await self._identify(log_dir, directory, held):
                await self._open(log_dir, identified, fsynced.get(identified.key, 0))

    async def _identify(
        self, log_dir: LogDir, directory: PartitionDir, held: set[TopicIdPartition]
    ) -> PartitionDir | None:
        """Return the directory with the id of the topic that it is taken for, if it is a log.

        `held` has the partitions that the log directory's own files say that it holds.
        """
        image, run, name = self._metadata_log.image, self._host.workers.run, directory.path.name
        topic = image.topics_by_name.get(name.removesuffix(f"-{directory.partition}"))
        if topic and directory.topic_id == topic.id:
            return directory
        expected = directory._replace(topic_id=topic.id if topic else None)
        if directory.topic_id is not None:
            # If the ids disagree, opening the log fails, and neither erases it nor replaces it.
            return expected if expected.key in held else directory
        if not await run(partial(log_dir.directory.may_hold_records, directory)):
            return None
        # An earlier topic of this name would have left a directory that looks the same.
        is_first_of_its_name = not (image.deleted_topics or image.restore_epoch_base)
        if topic and (expected.key in held or is_first_of_its_name):
            with suppress(PermissionError):
                await run(partial(log_dir.directory.write_topic_id, expected))
                finding = "partition.metadata was missing or damaged, and has been rebuilt"
                self._host.emit(LogFilesChanged(name, finding))
        return expected

    async def _open(self, log_dir: LogDir, directory: PartitionDir, fsynced_offset: int) -> None:
        image, loaded, key = self._metadata_log.image, self._loaded, directory.key
        topic = image.topics.get(directory.topic_id or b"")
        if (
            topic is None
            or directory.path.name != f"{topic.name}-{directory.partition}"
            or directory.partition >= len(topic.partitions)
        ):
            loaded.unknown.append(directory)
            return
        config = configs_of(topic, image, self._config).usual
        if not log_dir.trouble:
            with self._files.log_dirs.catching_errors(log_dir):
                try:
                    self._keep(await self._files.open(directory, config, fsynced_offset), directory)
                except UnusableLogError as error:
                    loaded.unopened[key], loaded.unusable[key] = directory, str(error)
        if log_dir.trouble and key not in loaded.logs:
            loaded.unopened[key] = directory

    def _keep(self, log: Log, directory: PartitionDir) -> None:
        """A replica has two logs if it was created again while the first one's disk was away."""
        if other := self._loaded.logs.get(directory.key):
            older, log = sorted([log, other], key=lambda x: (x.epochs.last_epoch, x.end_offset))
            self._loaded.unknown.append(directory._replace(path=older.directory))
        self._loaded.logs[directory.key] = log
