"""What each replica of a partition really holds, read from its disk."""

from dataclasses import dataclass, field
from pathlib import PurePath

from floodmark.log.log import Log
from floodmark.log.producers import REMEMBERED_BATCHES
from floodmark.protocol.batch import BatchHeader
from floodmark.replication.leader import Leader
from floodmark.sim.world.disk import Directory, FileSystem, Inode


@dataclass(slots=True, eq=False)
class Batch:
    """One object for each batch that a leader ever appended, so equal logs share their last."""

    header: BatchHeader
    data: bytes
    previous: "Batch | None"
    was_committed: bool = False

    def __str__(self) -> str:
        return f"offset {self.header.base_offset} of epoch {self.header.leader_epoch}"


def shared_length(one: list[Batch], other: list[Batch]) -> int:
    length = min(len(one), len(other))
    while length and one[length - 1] is not other[length - 1]:
        length -= 1
    return length


def segment_files(files: FileSystem, folder: PurePath) -> dict[str, bytes]:
    directory = files.find(folder)
    names = directory.names if isinstance(directory, Directory) else {}
    return {
        name: bytes(node.data)
        for name, node in sorted(names.items())
        if name.endswith(".log") and isinstance(node, Inode)
    }


@dataclass
class Copy:
    folder: PurePath
    batches: list[Batch] = field(default_factory=list)
    log: Log | None = None  # That the batches were read from.
    leader: Leader | None = None
    # How much of what was committed a cut that is under way must leave.
    cut_must_keep: list[Batch] = field(default_factory=list)

    @property
    def end_offset(self) -> int:
        return self.batches[-1].header.next_offset if self.batches else 0

    def below(self, offset: int) -> list[Batch]:
        length = len(self.batches)
        while length and self.batches[length - 1].header.base_offset >= offset:
            length -= 1
        return self.batches[:length]

    def unread(self, files: FileSystem, log: Log) -> bytes:
        skip, data = sum(len(batch.data) for batch in self.batches), b""
        for segment in log.segments:
            size = segment.summary.size
            if skip < size and isinstance(inode := files.find(segment.path), Inode):
                data += inode.data[skip:size]
            skip = max(skip - size, 0)
        return data

    def forget_what_is_gone(self, files: FileSystem) -> bool:
        stored, position = b"".join(segment_files(files, self.folder).values()), 0
        for index, batch in enumerate(self.batches):
            if not stored.startswith(batch.data, position):
                del self.batches[index:]
                return True
            position += len(batch.data)
        return False

    def wrong_derived_state(self, log: Log, *, producers_expire: bool) -> str:
        starts: dict[int, int] = {}
        offsets: dict[int, list[int]] = {}
        for header in (batch.header for batch in self.batches):
            starts.setdefault(header.leader_epoch, header.base_offset)
            if header.producer_id >= 0:
                offsets.setdefault(header.producer_id, []).append(header.base_offset)
        if log.epochs.starts != list(starts.items()):
            return f"its epoch table is {log.epochs.starts}, and its log says {starts}"
        known = {id: [at for *_, at in each.batches] for id, each in log.producers.by_id.items()}
        for id in {**known, **offsets}:
            wanted, got = offsets.get(id, [])[-REMEMBERED_BATCHES:], known.get(id, [])
            if got != (wanted[len(wanted) - len(got) :] if producers_expire else wanted):
                return f"it has producer {id} at offsets {got}, and its log says {wanted}"
        return ""

    def wrong_index(self, log: Log) -> str:
        for batch in self.batches:
            offset = batch.header.last_offset
            found = log.locate(offset, below=log.end_offset, max_bytes=1, at_least_one=True)
            if found.read() != batch.data:
                return f"its index does not find offset {offset}"
        return ""
