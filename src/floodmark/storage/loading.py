"""What a starting broker finds on its disk, and how far it can vouch for it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from floodmark.config.topic import TopicConfig
from floodmark.events import LogFilesChanged
from floodmark.log.directory import CleanStop, PartitionDir
from floodmark.log.log import Log
from floodmark.log.missing_segments import UnusableLogError
from floodmark.metadata.model import BrokerInfo, Committed
from floodmark.protocol.ids import TopicIdPartition
from floodmark.replication.context import Context
from floodmark.storage.high_watermarks import HighWatermarks
from floodmark.storage.log_manager import Storage


@dataclass
class LoadedLogs:
    watermarks: HighWatermarks
    directory_ids: dict[PurePath, str]
    assigned: list[TopicIdPartition]  # The replicas that the image gives this broker.
    clean_stops: list[CleanStop] = field(default_factory=list)  # One from each directory.
    logs: dict[TopicIdPartition, Log] = field(default_factory=dict)
    committed: dict[TopicIdPartition, Committed] = field(
        default_factory=dict
    )  # As this broker remembers.
    unknown: list[PartitionDir] = field(default_factory=list)
    unopened: dict[TopicIdPartition, PartitionDir] = field(
        default_factory=dict
    )  # Unusable, or on a failed disk.
    unusable: dict[TopicIdPartition, str] = field(
        default_factory=dict
    )  # Why they wait for an operator.

    def had_clean_shutdown(
        self, last: BrokerInfo | None
    ) -> tuple[bool, tuple[TopicIdPartition, ...]]:
        """Whether it stopped cleanly under its last registration, and which logs have lost data.

        A mere crash loses nothing that had reached the page cache.
        """
        if last is None:
            return False, ()
        # A marker from any other process may be older than a crash.
        for marker in (each for each in self.clean_stops if each.incarnation == last.incarnation):
            ends = {key: log.end_offset for key, log in self.logs.items()}
            return True, tuple(
                (topic_id, index)
                for topic_id, index, end in marker.log_ends
                if ends.get((topic_id, index), 0) != end
            )
        replaced = self._replaced_directories(last)
        return False, tuple(key for key in self.assigned if self._has_lost_data(key, replaced))

    def _replaced_directories(self, last: BrokerInfo) -> list[PurePath]:
        """Those that are copies, and so may lack anything that was written after the copying."""
        if last.reads_format < 3:
            return []  # That process left nothing to tell by.
        return [
            path
            for path, file in self.watermarks.files.items()
            if self.directory_ids[path] in last.directories
            and not file.was_last_written_by(last.incarnation)
        ]

    def _has_lost_data(self, key: TopicIdPartition, replaced: list[PurePath]) -> bool:
        log, committed = self.logs.get(key), self.committed.get(key)
        if log is None:
            may_have_held = committed is not None or any(
                file.has_torn_slot for file in self.watermarks.files.values()
            )
            is_gone = may_have_held and key not in self.unopened
            return is_gone or key in self.unusable or bool(replaced)
        if log.was_cut_short or log.has_new_gap or log.directory.parent in replaced:
            return True
        return (
            committed is not None
            and log.end_offset < committed.high_watermark
            and log.epochs.last_epoch <= committed.epoch
        )


async def find_logs(context: Context, storage: Storage) -> LoadedLogs:
    run, volumes, me = context.host.workers.run, storage.volumes, context.config.broker_id
    partitions = context.metadata_log.image.partitions()
    found = LoadedLogs(
        storage.watermarks,
        {each.path: each.identity.directory_id for each in volumes.directories},
        [(topic.id, index) for topic, index, state in partitions if me in state.replicas],
    )
    await storage.watermarks.load()
    for volume in volumes.usable():
        with volumes.guard(volume):
            found.clean_stops += filter(None, [await run(volume.directory.read_clean_stop)])
            file = storage.watermarks.files.get(volume.path)
            held = set(file.found if file else ())
            if len(context.config.log_dirs) == 1:  # A marker lists the logs of all directories.
                held |= {each[:2] for marker in found.clean_stops for each in marker.log_ends}
            clean_ends = _ends_at_clean_stop(context, found.clean_stops)
            for folder in await run(volume.directory.folders):
                if identified := await _identify(context, storage, folder, held):
                    fsynced_offset = clean_ends.get(identified.key, 0)
                    await _take_folder(context, storage, identified, found, fsynced_offset)
    for key in [key for key in found.unusable if key in found.logs]:
        del found.unusable[key]  # Another directory has this replica's log.
        found.unknown.append(found.unopened.pop(key)._replace(topic_id=None))
    for file in storage.watermarks.files.values():
        for key, committed in file.found.items():
            found.committed[key] = max(committed, found.committed.get(key, committed))
    return found


def _ends_at_clean_stop(context: Context, markers: list[CleanStop]) -> dict[TopicIdPartition, int]:
    """Empty unless the broker's last registered process is the one that stopped cleanly."""
    last = context.metadata_log.image.brokers.get(context.config.broker_id)
    return {
        (topic_id, index): end
        for marker in markers
        if last and last.incarnation == marker.incarnation
        for topic_id, index, end in marker.log_ends
    }


async def _identify(
    context: Context, storage: Storage, folder: PartitionDir, held: set[TopicIdPartition]
) -> PartitionDir | None:
    """The folder with the id of the topic that it is taken for, or None if it is no log at all.

    `held` has the partitions that the directory's own files say that it holds.
    """
    image, run = context.metadata_log.image, context.host.workers.run
    directory = storage.volume_of(folder).directory
    topic = image.topics_by_name.get(folder.path.name.removesuffix(f"-{folder.partition}"))
    if topic and folder.topic_id == topic.id:
        return folder
    expected = folder._replace(topic_id=topic.id if topic else None)
    if folder.topic_id is not None:
        # If the ids disagree, opening the log fails, and neither erases it nor replaces it.
        return expected if expected.key in held else folder
    if not await run(partial(directory.may_hold_records, folder)):
        return None
    # An earlier topic of this name would have left a folder that looks the same.
    is_first_of_its_name = not (image.deleted_topics or image.restore_epoch_base)
    if topic and (expected.key in held or is_first_of_its_name):
        with suppress(PermissionError):
            await run(partial(directory.write_topic_id, expected))
            finding = "partition.metadata was missing or damaged, and has been rebuilt"
            context.host.emit(LogFilesChanged(folder.path.name, finding))
    return expected


async def _take_folder(
    context: Context, storage: Storage, folder: PartitionDir, found: LoadedLogs, fsynced_offset: int
) -> None:
    image, volume = context.metadata_log.image, storage.volume_of(folder)
    topic = image.topics.get(folder.topic_id or b"")
    if (
        topic is None
        or folder.path.name != f"{topic.name}-{folder.partition}"
        or folder.partition >= len(topic.partitions)
    ):
        found.unknown.append(folder)
        return
    settings = TopicConfig.resolve(*image.config_layers(topic), context.config.topic_defaults)
    if not volume.trouble:
        with storage.volumes.guard(volume):
            try:
                log = await storage.open(folder, settings, fsynced_offset)
                _keep_newer(log, folder, found)
            except UnusableLogError as error:
                found.unopened[folder.key], found.unusable[folder.key] = folder, str(error)
    if volume.trouble and folder.key not in found.logs:
        found.unopened[folder.key] = folder


def _keep_newer(log: Log, folder: PartitionDir, found: LoadedLogs) -> None:
    """A replica has two logs if it was made anew while the directory of the first was away."""
    if rival := found.logs.get(folder.key):
        older, log = sorted(
            [log, rival], key=lambda each: (each.epochs.last_epoch, each.end_offset)
        )
        found.unknown.append(folder._replace(path=older.directory))
    found.logs[folder.key] = log
