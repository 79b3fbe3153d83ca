"""What a starting broker finds on its disk, and how far it can vouch for it."""

from dataclasses import dataclass, field

from floodmark.config.topic import TopicConfig
from floodmark.log.directory import CleanStop, Folder, HighWatermark
from floodmark.log.log import Log
from floodmark.metadata.model import BrokerInfo
from floodmark.replication.context import Context
from floodmark.replication.storage import Storage

MAX_DAMAGED = 1000  # To list more would outgrow an entry, so then nothing counts as clean.

Key = tuple[bytes, int]


@dataclass
class Found:
    clean_stop: CleanStop | None
    logs: dict[Key, Log] = field(default_factory=dict)
    high_watermarks: dict[Key, int] = field(default_factory=dict)
    unknown: list[Folder] = field(default_factory=list)

    def vouch(self, last: BrokerInfo | None) -> tuple[bool, tuple[Key, ...]]:
        """Whether it holds all that it held under its last registration, and the exceptions."""
        marker = self.clean_stop
        # A marker from any other process may be older than a crash.
        if marker is None or last is None or marker.incarnation != last.incarnation:
            return False, ()
        ends = {key: log.end_offset for key, log in self.logs.items()}
        damaged = tuple(
            (topic_id, index)
            for topic_id, index, end in marker.log_ends
            if ends.get((topic_id, index), 0) != end
        )
        return (True, damaged) if len(damaged) <= MAX_DAMAGED else (False, ())


async def find_logs(context: Context, storage: Storage) -> Found:
    run, directory, config = context.host.workers.run, storage.directory, context.config
    found = Found(await run(directory.read_clean_stop))
    for folder in await run(directory.folders):
        image = context.journal.image
        topic = image.topics.get(folder.topic_id or b"")
        if (
            topic is not None
            and folder.path.name == f"{topic.name}-{folder.partition}"
            and folder.partition < len(topic.partitions)
        ):
            settings = TopicConfig.resolve(*image.config_layers(topic), config.topic_defaults)
            found.logs[topic.id, folder.partition] = await storage.open(folder, settings)
        else:
            found.unknown.append(folder)
    for mark in await run(directory.read_high_watermarks):
        if log := found.logs.get((mark.topic_id, mark.partition)):
            found.high_watermarks[mark.topic_id, mark.partition] = _still_committed(log, mark)
    return found


def _still_committed(log: Log, mark: HighWatermark) -> int:
    # The log may have been cut and refilled since the mark was saved.
    epoch, end = log.epochs.end_of(mark.epoch, log.end_offset)
    return min(mark.offset, end) if epoch == mark.epoch else log.start_offset
