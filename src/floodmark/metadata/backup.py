"""A copy of the image, and how it becomes a store again when the logs have moved on since.

Nothing that the copy says of leaders and ISRs can be trusted by then. So every replica becomes a
candidate, and the most complete log is elected as after a crash of them all. Epochs continue from a
new era, above any that the lost store can have issued.
"""

import msgspec
from msgspec.structs import replace

from floodmark.errors import FloodmarkError
from floodmark.host.interface import Host
from floodmark.metadata.image import Image
from floodmark.metadata.journal import Journal
from floodmark.metadata.model import NO_LEADER, PartitionState
from floodmark.metadata.records import FORMAT_VERSION, Entry
from floodmark.metadata.stores.interface import MetadataStore, Snapshot

# An era is the seconds since 2026, since no cluster raises an epoch once a second for long.
_FIRST_SECOND = 1_767_225_600
_LEAST_LEAP = 100_000  # In case this clock is wrong.
_UNFINISHED = "whose-restore-did-not-finish"
_CAUSE = "the metadata was restored from a backup"


async def read_image(host: Host, store: MetadataStore) -> Image:
    """Opens the store."""
    journal = Journal(host, store, lambda _: None, snapshot_entries=1, on_change=lambda _: None)
    await journal.open()
    await journal.catch_up()
    return journal.image


async def restore(host: Host, store: MetadataStore, image: Image) -> None:
    present = await read_image(host, store)
    if present.position and (present.position, present.cluster_id) != (1, _UNFINISHED):
        raise FloodmarkError(
            f"The {store.location} holds cluster {present.cluster_id}, and is never overwritten. "
            "Restore into an empty store: a new file, or a new path in zookeeper.connect."
        )
    _begin_era(image, host.clock.wall_ms() // 1000 - _FIRST_SECOND)
    # A snapshot needs an entry to stand for. Until that is trimmed, brokers refuse the store.
    await store.append(1, msgspec.json.encode(Entry(FORMAT_VERSION, _UNFINISHED, "", [])))
    await store.save_snapshot(Snapshot(1, image.to_snapshot()), trim_through=1)


def _begin_era(image: Image, seconds: int) -> None:
    epochs = (state.leader_epoch for *_, state in image.partitions())
    image.era = max(max([image.era + image.position, *epochs]) + _LEAST_LEAP, seconds)
    image.position = 1
    image.brokers = {id: replace(info, fenced=_CAUSE) for id, info in image.brokers.items()}
    for topic in image.topics.values():
        topic.partitions = [
            PartitionState(
                state.replicas,
                NO_LEADER,
                image.era,
                isr=(),
                candidates=state.replicas,
                loss_marks=state.loss_marks,
                cause=_CAUSE,
                move=state.move,
                deletion=state.deletion,
            )
            for state in topic.partitions
        ]
