"""These faults lose the metadata store or put an older one back, and then restore it."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from floodmark.metadata import backup
from floodmark.metadata.image import Image
from floodmark.metadata.local_copy import ImageCopy, find_copies
from floodmark.metadata.stores.interface import StoreUnavailableError
from floodmark.sim.cluster import SimCluster
from floodmark.sim.mistakes import while_stopped
from floodmark.sim.world.disk import ProcessDisk
from floodmark.sim.world.machine import Machine
from floodmark.sim.world.store import StoreClient, StoreContents

OPERATOR = "operator"
MAX_RESTORES = 2  # A run restores at most this often.
RETRY_MS = 500
REFUSAL_WAIT_MS = 1000
SESSION_TIMEOUT_MS = 6000


def replace_store(cluster: SimCluster, contents: StoreContents) -> None:
    """Put an empty or older store in place. No broker may write to it before a restore."""
    cluster.store.replace(contents)
    cluster.checker.awaits_restore = True


def replace_and_restore(
    cluster: SimCluster, contents: StoreContents, backup_file: bytes | None
) -> None:
    """Stop the brokers, replace the store, let them refuse it, restore it, and restart them."""
    machines, checker = list(cluster.machines.values()), cluster.checker

    def replace() -> asyncio.Task[None] | None:
        # The checks demand every entry back, so some broker must have them all on its disk.
        informed = [each for each in machines if each.known_sequence == checker.image.sequence]
        is_current = contents.is_same_history_as(cluster.store.contents())
        if checker.awaits_restore or not informed or is_current:
            return None
        cluster.trace.note(OPERATOR, f"replaces the store with one of {contents.head} entries")
        replace_store(cluster, contents)
        # The restore reads only these disks. Other brokers compare their copies when they start.
        reachable = [cluster.rng.choice(informed), cluster.rng.choice(machines)]
        return cluster.spawn(start_and_restore(informed, copies_on(reachable, backup_file)))

    async def start_and_restore(informed: list[Machine], copies: list[ImageCopy]) -> None:
        for machine in informed:
            machine.start(despite_holds=1)
        await cluster.clients.clock.sleep(REFUSAL_WAIT_MS)
        for machine in informed:
            machine.crash()
        await restore(cluster, copies)

    # A cluster that is stopped again and again meets too few of the other faults.
    is_due = cluster.trace.counts["metadata restored"] < MAX_RESTORES
    if is_due and not all(machine.holds for machine in machines):
        while_stopped(cluster, machines, replace)


def copies_on(machines: Iterable[Machine], backup_file: bytes | None) -> list[ImageCopy]:
    """Return the copies that `floodmark metadata restore` finds on these brokers' disks."""
    copies = [ImageCopy(None, Image.from_snapshot(backup_file))] if backup_file else []
    for machine in machines:
        copies += find_copies(ProcessDisk(machine.files), machine.log_dirs, [])
    return copies


async def restore(cluster: SimCluster, copies: list[ImageCopy]) -> None:
    """Retry the restore until the store answers. Raise `FloodmarkError` if it is refused."""
    saved = [(each.broker, each.image.to_snapshot()) for each in copies]
    while True:
        client = StoreClient(cluster.store, OPERATOR, cluster.clients.loop, SESSION_TIMEOUT_MS)
        try:
            with suppress(StoreUnavailableError):
                # A restore changes the images that it is given, so each try decodes them again.
                fresh = [ImageCopy(broker, Image.from_snapshot(data)) for broker, data in saved]
                await backup.restore(cluster.clients.host, client, fresh)
                cluster.trace.note(OPERATOR, "has restored the metadata")
                cluster.trace.count("metadata restored")
                return
        finally:
            await client.close()
        await cluster.clients.clock.sleep(RETRY_MS)
