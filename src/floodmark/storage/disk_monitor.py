"""Watching this broker's disks for space, and telling the cluster when one is full.

A leader on a full disk hands over only to a broker that has room. Without that knowledge, brokers
whose disks fill together would pass every partition around for ever.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from floodmark.events import DiskFull, DiskHasRoom
from floodmark.host.tasks import Wakeup
from floodmark.metadata.image import Image
from floodmark.metadata.machines import are_on_one_machine
from floodmark.metadata.metadata_log import OutcomeUnknownError
from floodmark.metadata.model import PartitionState
from floodmark.metadata.records import Record, SetDiskFull
from floodmark.metadata.topics import INTERNAL_TOPICS
from floodmark.protocol.ids import TopicIdPartition
from floodmark.replication.context import Context
from floodmark.storage.disk_space import DiskSpace

CHECK_INTERVAL_MS = 500


class SpaceWatch:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._news = Wakeup(context.host.clock)

    def start(self, claimed: Iterable[PurePath]) -> None:
        # A store or a disk that hangs must not hold up the checks of the others.
        self._context.host.tasks.spawn(self._publish())
        for path in claimed:
            self._context.host.tasks.spawn(self._watch(self._context.disk_space[path]))

    async def _watch(self, space: DiskSpace) -> None:
        was_full = False
        while True:
            await space.check()
            if space.is_full != was_full:
                was_full, path = space.is_full, str(space.path)
                event = DiskFull(path, space.describe()) if was_full else DiskHasRoom(path)
                self._context.host.emit(event)
            if self._decide(self._context.metadata_log.image):
                self._news.ring()
            await self._context.host.clock.sleep(CHECK_INTERVAL_MS)

    async def _publish(self) -> None:
        while True:
            await self._news.wait()
            with suppress(OutcomeUnknownError):
                await self._context.metadata_log.propose(self._decide)

    def _decide(self, image: Image) -> list[Record]:
        me = self._context.config.broker_id
        is_full = any(space.is_full for space in self._context.disk_space.values())
        is_news = image.is_running(me) and image.brokers[me].has_full_disk != is_full
        return [SetDiskFull(me, is_full)] if is_news and image.format >= 3 else []


def successors_with_room(
    image: Image, key: TopicIdPartition, state: PartitionState, space: DiskSpace
) -> list[int]:
    """To whom a leader on a full disk may hand over. Empty until the cluster knows of that disk."""
    brokers, topic = image.brokers, image.topics.get(key[0])
    if topic is None or not brokers[state.leader].has_full_disk:
        return []
    found = [b for b in state.isr if not (brokers[b].has_full_disk or brokers[b].stopping)]
    if topic.name in INTERNAL_TOPICS:
        # A neighbour may only be silent because the store shares the full disk. The handover could
        # then not be stored either, and a coordinator answers nobody while one is in doubt.
        found = [b for b in found if not are_on_one_machine((b, state.leader), brokers)]
    if found:
        space.measure_now()  # A broker on the same disk may have seen new room first.
    return found if space.is_full else []


def describe_full_disks(context: Context) -> str:
    """Empty if all have room. It names no path, since any client may read it."""
    spaces = context.disk_space.values()
    full = [space for space in spaces if space.is_full]
    if not full:
        return ""
    which = "its disk is" if len(spaces) == 1 else f"{len(full)} of its {len(spaces)} disks are"
    return f"{which} full ({full[0].describe()})"
