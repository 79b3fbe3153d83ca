"""What a starting broker finds on its disk, and how far it can vouch for it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from floodmark.config.topic import TopicConfig
from floodmark.events import LogFilesChanged
from floodmark.log.directory import CleanStop, Folder, HighWatermark
from floodmark.log.log import Log
from floodmark.log.missing_segments import UnusableLogError
from floodmark.metadata.ledger import Key
from floodmark.metadata.model import BrokerInfo
from floodmark.replication.context import Context
from floodmark.replication.storage import Storage

MAX_DAMAGED = 1000  # To list more would outgrow an entry, so then nothing counts as clean.


@dataclass
class Found:
    clean_stops: list[CleanStop] = field(default_factory=list)  # One from each directory.
    logs: dict[Key, Log] = field(default_factory=dict)
    high_watermarks: dict[Key, int] = field(default_factory=dict)
    unknown: list[Folder] = field(default_factory=list)
    unopened: dict[Key, Folder] = field(default_factory=dict)  # Their directory failed, or:
    unusable: dict[Key, str] = field(default_factory=dict)  # Why they wait for an operator.
    shortened: dict[Key, None] = field(default_factory=dict)  # A mere crash does not explain it.

    def vouch(self, last: BrokerInfo | None) -> tuple[bool, tuple[Key, ...]]:
        """Whether it holds all that it held under its last registration, and the exceptions."""
        markers = sorted(
            self.clean_stops, key=lambda m: not last or m.incarnation != last.incarnation
        )
        marker = markers[0] if markers else None
        # A marker from any other process may be older than a crash.
        if marker is None or last is None or marker.incarnation != last.incarnation:
            return False, tuple(self.shortened)[:MAX_DAMAGED]
        ends = {key: log.end_offset for key, log in self.logs.items()}
        damaged = tuple(
            (topic_id, index)
            for topic_id, index, end in marker.log_ends
            if ends.get((topic_id, index), 0) != end
        )
        return (True, damaged) if len(damaged) <= MAX_DAMAGED else (False, ())


async def find_logs(context: Context, storage: Storage) -> Found:
    found, run, volumes = Found(), context.host.workers.run, storage.volumes
    for volume in volumes.usable():
        with volumes.guard(volume):
            found.clean_stops += filter(None, [await run(volume.directory.read_clean_stop)])
            marks = await run(volume.directory.read_high_watermarks)
            held = {(mark.topic_id, mark.partition) for mark in marks}
            if len(context.config.log_dirs) == 1:  # A marker lists the logs of all directories.
                held |= {each[:2] for marker in found.clean_stops for each in marker.log_ends}
            for folder in await run(volume.directory.folders):
                if identified := await _identify(context, storage, folder, held):
                    await _take_folder(context, storage, identified, found)
            for mark in marks:
                log = found.logs.get(key := (mark.topic_id, mark.partition))
                if log and log.directory.parent == volume.path:
                    found.high_watermarks[key] = _still_committed(log, mark)
                    if log.end_offset < mark.offset and log.epochs.last_epoch <= mark.epoch:
                        found.shortened[key] = None
    for key in [key for key in found.unusable if key in found.logs]:
        del found.unusable[key]  # Another directory has this replica's log.
        found.unknown.append(found.unopened.pop(key)._replace(topic_id=None))
    found.shortened |= dict.fromkeys(found.unusable)
    found.shortened |= {
        key: None for key, log in found.logs.items() if log.was_cut_short or log.has_new_gap
    }
    return found


async def _identify(
    context: Context, storage: Storage, folder: Folder, held: set[Key]
) -> Folder | None:
    """The folder with the id of the topic that it is taken for, or None if it is no log at all.

    `held` has the partitions that the directory's own files say that it holds.
    """
    image, run = context.journal.image, context.host.workers.run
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
    is_first_of_its_name = not (image.deleted_topics or image.era)
    if topic and (expected.key in held or is_first_of_its_name):
        with suppress(PermissionError):
            await run(partial(directory.write_topic_id, expected))
            finding = "partition.metadata was missing or damaged, and has been rebuilt"
            context.emit(LogFilesChanged(folder.path.name, finding))
    return expected


async def _take_folder(context: Context, storage: Storage, folder: Folder, found: Found) -> None:
    image, volume = context.journal.image, storage.volume_of(folder)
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
                _keep_newer(await storage.open(folder, settings), folder, found)
            except UnusableLogError as error:
                found.unopened[folder.key], found.unusable[folder.key] = folder, str(error)
    if volume.trouble and folder.key not in found.logs:
        found.unopened[folder.key] = folder


def _keep_newer(log: Log, folder: Folder, found: Found) -> None:
    """A replica has two logs if it was made anew while the directory of the first was away."""
    if rival := found.logs.get(folder.key):
        older, log = sorted(
            [log, rival], key=lambda each: (each.epochs.last_epoch, each.end_offset)
        )
        found.unknown.append(folder._replace(path=older.directory))
        found.high_watermarks.pop(folder.key, None)
    found.logs[folder.key] = log


def _still_committed(log: Log, mark: HighWatermark) -> int:
    # The log may have been cut and refilled since the mark was saved.
    epoch, end = log.epochs.end_of(mark.epoch, log.end_offset)
    return min(mark.offset, end) if epoch == mark.epoch else log.start_offset
