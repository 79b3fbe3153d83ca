"""What each replica of a partition really holds, read from its disk."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePath

from floodmark.log.log import Log
from floodmark.log.origin import load_origin
from floodmark.log.producers import REMEMBERED_BATCHES
from floodmark.log.segment import Segment
from floodmark.protocol.batch import HEADER_BYTES, BatchHeader, is_intact, read_header
from floodmark.protocol.markers import is_commit
from floodmark.protocol.records import Record, read_records
from floodmark.replication.leader import Leader
from floodmark.replication.replica import Replica
from floodmark.sim.world.disk import Directory, FileSystem, Inode, ProcessDisk


@dataclass(slots=True, eq=False)
class Batch:
    """One object for each batch that a leader ever appended, so equal logs share their last."""

    header: BatchHeader
    data: bytes
    previous: "Batch | None"
    was_committed: bool = False
    lost_in: int | None = None  # The epoch whose election took it out of the committed log.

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


def stored_end(files: FileSystem, folder: PurePath) -> int:
    """Where the whole, consecutive batches in a folder end."""
    origin = load_origin(ProcessDisk(files, lambda: 0), folder)
    contents, end = segment_files(files, folder), origin.first_base
    while not origin.starting_afresh and (data := contents.pop(f"{end:020}.log", b"")):
        position = 0
        while position < len(data):
            if position + HEADER_BYTES > len(data):
                return end
            header = read_header(data, position)
            batch = data[position : position + max(header.size, 0)]
            if header.base_offset != end or not is_intact(batch, header):
                return end
            end, position = header.next_offset, position + header.size
    return end


@lru_cache(4096)
def records_of(batch: bytes) -> tuple[Record, ...]:
    return tuple(read_records(batch))


def outcomes_in(batches: Iterable[Batch]) -> dict[int, bool | None]:
    """Whether each transactional batch, by its end offset, is committed. None if undecided."""
    outcomes: dict[int, bool | None] = {}
    open_by_producer: dict[int, list[int]] = {}
    for batch in (each for each in batches if each.header.is_transactional):
        header = batch.header
        if header.is_control:
            ended = open_by_producer.pop(header.producer_id, ())
            outcomes |= dict.fromkeys(ended, is_commit(records_of(batch.data)[0]))
        else:
            outcomes[header.next_offset] = None
            open_by_producer.setdefault(header.producer_id, []).append(header.next_offset)
    return outcomes


def key_map(batches: Iterable[bytes], start: int) -> dict[bytes | None, bytes]:
    """What a consumer that reads from the start ends up with."""
    latest = {r.key: r.value for batch in batches for r in records_of(batch) if r.offset >= start}
    return {key: value for key, value in latest.items() if value is not None}


@dataclass
class Copy:
    folder: PurePath
    # All that it stands for, with what retention and compaction have removed from it.
    batches: list[Batch] = field(default_factory=list)
    stored: list[tuple[BatchHeader, bytes]] = field(default_factory=list)  # As in its files.
    log: Log | None = None  # That these were read from...
    segments: list[Segment] = field(default_factory=list)  # ...when it had these.
    leader: Leader | None = None
    replica: Replica | None = None
    dropping_in: int = -1  # The newest epoch that it knew of when it last chose to drop records.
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

    def lost_records(self) -> list[Batch]:
        """Those in its files that were committed once, as far as it could know."""
        present = {header.next_offset for header, _ in self.stored if header.record_count}
        return [
            batch
            for batch in self.batches
            if batch.lost_in is not None
            and batch.lost_in <= self.dropping_in
            and batch.header.next_offset in present
        ]

    def has_only_grown(self, log: Log) -> bool:
        return log is self.log and log.segments[: len(self.segments)] == self.segments

    def unread(self, files: FileSystem, log: Log) -> bytes:
        skip, data = sum(len(content) for _, content in self.stored), b""
        for segment in log.segments:
            size = segment.summary.size
            if skip < size and isinstance(inode := files.find(segment.path), Inode):
                data += inode.data[skip:size]
            skip = max(skip - size, 0)
        self.log, self.segments = log, list(log.segments)
        return data

    def forget_what_is_gone(self, files: FileSystem) -> bool:
        end, had = stored_end(files, self.folder), self.end_offset
        self.batches = self.below(end)
        return self.end_offset < had

    def wrong_derived_state(self, log: Log, *, producers_expire: bool) -> str:
        last_epoch = self.batches[-1].header.leader_epoch if self.batches else -1
        if log.epochs.last_epoch != last_epoch or any(
            log.epochs.epoch_at(offset) != header.leader_epoch
            for header, _ in self.stored
            for offset in (header.base_offset, header.last_offset)
        ):
            return f"its epoch table, {log.epochs.starts}, disagrees with its log"
        written: dict[int, list[int]] = {}
        headers = [batch.header for batch in self.batches if batch.header.producer_id >= 0]
        epochs = {header.producer_id: header.producer_epoch for header in headers}
        visible = {header.producer_id: header.producer_epoch for header, _ in self.stored}
        for id, producer in log.producers.by_id.items():
            # Copying a compacted log, it cannot learn of epochs whose batches are all gone.
            if id in epochs and producer.epoch == visible.get(id):
                epochs[id] = producer.epoch
        for header in headers:
            if header.base_sequence >= 0 and header.producer_epoch == epochs[header.producer_id]:
                written.setdefault(header.producer_id, []).append(header.base_offset)
        present = {header.base_offset for header, _ in self.stored if header.producer_id >= 0}
        known = {id: [at for *_, at in each.batches] for id, each in log.producers.by_id.items()}
        for id in {**known, **written}:
            offsets, got = written.get(id, []), set(known.get(id, []))
            needed = (
                set() if producers_expire else present.intersection(offsets[-REMEMBERED_BATCHES:])
            )
            if not needed <= got <= set(offsets):
                return f"it has producer {id} at offsets {sorted(got)}, and its log says {offsets}"
        return ""

    def wrong_index(self, log: Log) -> str:
        for header, content in self.stored:
            found = log.locate(
                header.last_offset, below=log.end_offset, max_bytes=1, at_least_one=True
            )
            if log.read(found, header.last_offset) != content:
                return f"its index does not find offset {header.last_offset}"
        return ""

    def wrong_keys(self, log: Log) -> str:
        outcomes = outcomes_in(self.batches)

        def counts(header: BatchHeader) -> bool:
            return not header.is_control and outcomes.get(header.next_offset) is not False

        found = key_map((data for header, data in self.stored if counts(header)), log.start_offset)
        wanted = key_map((b.data for b in self.batches if counts(b.header)), log.start_offset)
        return "" if found == wanted else f"its keys read as {found}, not {wanted}"
