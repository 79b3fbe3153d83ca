"""Random runs and scenarios damage a broker's files here, as operators and failing disks do.

Each function tells the checks exactly what it destroys. The checks excuse no other loss.
"""

import asyncio
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import PurePath

from floodmark.host.files import write_file
from floodmark.log.directory import LAST_KNOWN
from floodmark.log.start_state import ORIGIN_FILE
from floodmark.protocol.records import split_batches
from floodmark.sim.checks.copies import TOPIC_ID_FILE, segment_files
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.cluster import SimCluster
from floodmark.sim.world.disk import FileSystem, Inode, ProcessDisk
from floodmark.sim.world.machine import DiskLoss, Machine
from floodmark.sim.world.scheduler import MS, SECOND

SPOILINGS = ("garbage", "empty", "missing")
# Some of these names look like a partition's folder. A name that ends in a slash is a folder.
FOREIGN_NAMES = ("notes-2026", "backup-1/", "t-0.bak/", "t-99", "lost+found/", "core.4711")
STOP_TIMEOUT = 8 * SECOND
_SPARE_IDENTITY = "floodmark.json.copy"
_LEADER_EPOCH_BYTES = range(12, 16)  # The checksum of a batch does not cover these bytes.


def while_stopped(
    cluster: SimCluster, machines: Sequence[Machine], act: Callable[[], object]
) -> None:
    """Stop the brokers, call `act`, and start them again. A broker that is slow to stop is killed.

    If `act` returns a task, the brokers stay stopped until that task ends.
    """
    deadline = cluster.scheduler.now + STOP_TIMEOUT

    def act_once_stopped() -> None:
        if any(each.run for each in machines) and cluster.scheduler.now < deadline:
            cluster.scheduler.after(100 * MS, act_once_stopped)
            return
        for machine in machines:
            machine.crash()
        if isinstance(task := act(), asyncio.Task):
            task.add_done_callback(lambda _: start_all())
        else:
            start_all()

    def start_all() -> None:
        for machine in machines:
            cluster.scheduler.after(cluster.rng.randint(1, 2 * SECOND), release, machine)

    def release(machine: Machine) -> None:
        machine.holds -= 1
        machine.start()

    for machine in machines:
        machine.holds += 1
        machine.stop()
    act_once_stopped()


def remove(cluster: SimCluster, machine: Machine, path: PurePath) -> None:
    """Remove a partition's folder, or a whole log directory."""

    def act() -> None:
        ProcessDisk(machine.files).remove(path)
        machine.files.write_back()

    cluster.apply_disk_loss(machine, act, DiskLoss.LOST_FILES)


def removable_segment(machine: Machine, model: PartitionModel) -> PurePath | None:
    """Return the oldest segment, if it is fully committed and a later segment follows it."""
    copy = model.copies.get(machine.id)
    if copy is None:
        return None
    names = [name for name, data in segment_files(machine.files, copy.folder).items() if data]
    if len(names) < 2:
        return None
    removed = copy.below(int(names[1].removesuffix(".log")))
    is_committed = removed and removed == model.committed[: len(removed)]
    return copy.folder / names[0] if is_committed and len(removed) < len(copy.batches) else None


def remove_oldest_segment(machine: Machine, model: PartitionModel) -> PurePath | None:
    """Remove and return the removable segment, if any. Only its records then count as deleted."""
    if path := removable_segment(machine, model):
        ProcessDisk(machine.files).remove(path)
        machine.files.write_back()
        copy = model.copies[machine.id]
        copy.lacks_segment = copy.once_lacked_segment = True
        copy.note_removed_segments(machine.files)
        start = copy.removed_below
        model.deleted_below = max(model.deleted_below, start)
        model.deleted_on_request = max(model.deleted_on_request, start)
    return path


def side_files(machine: Machine, folder: PurePath) -> list[PurePath]:
    return [folder / name for name in machine.files.files_in(folder) if not name.endswith(".log")]


def directory_files(machine: Machine, log_dir: PurePath) -> list[PurePath]:
    """List the broker's files outside partitions, except the identity that it needs to start."""
    paths = (*side_files(machine, log_dir), *side_files(machine, log_dir / LAST_KNOWN))
    has_spare = machine.files.find(log_dir / _SPARE_IDENTITY) is not None
    needed = _SPARE_IDENTITY if has_spare else _SPARE_IDENTITY.removesuffix(".copy")
    return [path for path in paths if path.name != needed]


def spoil(cluster: SimCluster, machine: Machine, path: PurePath, how: str) -> None:
    """Do one of the `SPOILINGS` to a file other than a segment."""
    disk = ProcessDisk(machine.files)
    disk.remove(path)
    if path.parent.name == LAST_KNOWN:
        machine.known_sequence = 0
    for _, model in cluster.checker.live_partitions():
        if copy := model.copies.get(machine.id):
            copy.lacks_topic_id |= path == copy.folder / TOPIC_ID_FILE
            copy.lacks_start_state |= path == copy.folder / ORIGIN_FILE
    if how != "missing":
        write_file(disk, path, cluster.rng.randbytes(40) if how == "garbage" else b"")
    machine.files.write_back()


def add_foreign_file(machine: Machine, directory: PurePath, name: str) -> None:
    disk = ProcessDisk(machine.files)
    if disk.exists(directory) and not disk.exists(directory / name):
        path = directory / name / "notes" if name.endswith("/") else directory / name
        disk.make_directory(path.parent)
        write_file(disk, path, b"x")
        machine.files.write_back()


def copy_log_dirs(machine: Machine) -> FileSystem:
    copy = deepcopy(machine.files)
    copy.write_back()
    return copy


def put_back_log_dirs(cluster: SimCluster, machine: Machine, copy: FileSystem) -> None:
    """Put the copy back as `cp` would: every file is new, and the machine does not reboot."""
    disk = ProcessDisk(machine.files)

    def copy_tree(path: PurePath) -> None:
        node = copy.find(path)
        if isinstance(node, Inode):
            write_file(disk, path, bytes(node.data))
        elif node:
            disk.make_directory(path)
            for name in node.names:
                copy_tree(path / name)

    def act() -> None:
        for directory in machine.log_dirs:
            disk.remove(directory)
            copy_tree(directory)
        machine.files.corruptions |= copy.corruptions
        for _, model in cluster.checker.live_partitions():
            if (held := model.copies.get(machine.id)) and held.once_lacked_segment:
                held.lacks_segment = True  # The copy may lack it too.
                held.note_removed_segments(machine.files)
        machine.files.write_back()

    cluster.apply_disk_loss(machine, act, DiskLoss.LOST_FILES)


def corruptible_offsets(machine: Machine, model: PartitionModel) -> list[int]:
    """List the committed, fsynced batches, except those that a leader has only just written."""
    copy = model.copies.get(machine.id)
    if copy is None or copy.is_corrupt or (machine.run and not copy.log):
        return []
    limit = copy.log.durable_offset if machine.run and copy.log else copy.end_offset
    if machine.run and copy.replica and copy.replica.leader:
        limit = min(limit, copy.replica.leader.log.recently_appended_from)
    committed = {batch.header.next_offset for batch in copy.batches if batch.was_committed}
    stored = (header for header, _ in copy.stored if header.next_offset in committed)
    return [header.base_offset for header in stored if header.next_offset <= limit]


def corrupt_batch(
    cluster: SimCluster, machine: Machine, model: PartitionModel, offset: int
) -> bool:
    """Flip one bit of the fsynced batch that begins at the offset. False if there is none."""
    copy = model.copies[machine.id]
    for inode in machine.files.files_in(copy.folder, ".log").values():
        data, position = machine.files.without_corruption(bytes(inode.data)), 0
        for header, batch in split_batches(bytes(inode.durable)):
            is_held = (header, bytes(batch)) in copy.stored and data[position:].startswith(batch)
            if header.base_offset == offset and is_held:
                checked = [i for i in range(header.size) if i not in _LEADER_EPOCH_BYTES]
                at = cluster.rng.choice(checked)
                bit = 1 << cluster.rng.randrange(8)
                cluster.trace.note(machine.name, f"  byte {at} of offset {offset} in {model.name}")
                machine.files.flip(inode, position, header.size, at, bit)
                copy.is_corrupt, copy.corrupt_offset = True, offset
                model.budget.spend(machine.id, synced_too=True)
                return True
            position += header.size
    return False
