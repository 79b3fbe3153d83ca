"""Opening a log after any kind of stop, and cutting one. Blocking: use it from a worker.

A cut ends by opening the log afresh, so derived state cannot remember a record that is gone. A
crash at any step leaves a prefix of the old log.
"""

from collections.abc import Callable
from contextlib import closing
from pathlib import PurePath

from floodmark.config.topic import TopicConfig
from floodmark.host.files import file_size
from floodmark.host.interface import Disk
from floodmark.log import checkpoint
from floodmark.log.checkpoint import Checkpoint, load_checkpoint, numbered_files
from floodmark.log.log import Log
from floodmark.log.segment import SegmentSummary, segment_path
from floodmark.protocol.batch import HEADER_BYTES, is_intact, read_header

_READ_BYTES = 1 << 20

# Is given the first offset to be cut, and the files with the positions from which they go.
SaveTail = Callable[[int, list[tuple[PurePath, int]]], None]


def open_log(disk: Disk, directory: PurePath, config: TopicConfig, save_damaged: SaveTail) -> Log:
    """Keep the longest run of whole, consecutive batches. All of it is durable on return."""
    disk.open(segment_path(directory, 0), create=True).close()
    bases = numbered_files(disk, directory, ".log")
    sizes = {base: file_size(disk, segment_path(directory, base)) for base in bases}
    log = Log(disk, directory, config, _usable_checkpoint(disk, directory, sizes))
    checked_from = len(log.segments) - 1
    _scan(log, sizes)
    if len(log.segments) > 1 and log.segments[-1].summary.size == 0:
        log.segments.pop().release()  # Other replicas may not roll here.
    last = log.segments[-1].summary
    rest = [(last.base_offset, last.size), *((b, 0) for b in bases if b > last.base_offset)]
    if any(sizes[base] > position for base, position in rest):
        save_damaged(log.end_offset, [(segment_path(directory, b), at) for b, at in rest])
    _drop(disk, directory, rest)
    # What a killed process wrote or cut may still be in the page cache only.
    for segment in log.segments[checked_from:]:
        disk.sync(segment.path)
    disk.sync(directory)
    log.durable_offset = log.end_offset
    log.close()
    return log


def cut_log(log: Log, offset: int, save: SaveTail) -> Log:
    """Remove the batch that holds `offset` and all after it. `log` must not be used again."""
    disk, directory = log.disk, log.directory
    number = log.segment_number(offset)
    segment = log.segments[number]
    position, _ = segment.find(offset)
    _, header = next(segment.headers(position))
    rest = [(segment.base_offset, position)]
    rest += [(later.base_offset, 0) for later in log.segments[number + 1 :]]
    log.close()
    save(header.base_offset, [(segment_path(directory, base), at) for base, at in rest])
    for covered in numbered_files(disk, directory, checkpoint.SUFFIX):
        if covered > header.base_offset:
            disk.remove(segment_path(directory, covered, checkpoint.SUFFIX))
    _drop(disk, directory, rest)
    return open_log(disk, directory, log.config, save)


def _usable_checkpoint(disk: Disk, directory: PurePath, sizes: dict[int, int]) -> Checkpoint:
    for offset in reversed(numbered_files(disk, directory, checkpoint.SUFFIX)):
        found = load_checkpoint(disk, directory, offset)
        if found is not None and _fits(found, sizes):
            return found
        # Once the log has grown again, it would seem to fit.
        disk.remove(segment_path(directory, offset, checkpoint.SUFFIX))
    return Checkpoint(0, [SegmentSummary(0)], [], {})


def _fits(found: Checkpoint, sizes: dict[int, int]) -> bool:
    *closed, active = found.segments
    return (
        all(sizes.get(summary.base_offset) == summary.size for summary in closed)
        and sizes.get(active.base_offset, -1) >= active.size
    )


def _scan(log: Log, sizes: dict[int, int]) -> None:
    while _scan_active_segment(log, sizes[log.segments[-1].base_offset]):
        if log.end_offset == log.segments[-1].base_offset or log.end_offset not in sizes:
            return
        log.add_segment()


def _scan_active_segment(log: Log, size: int) -> bool:
    """False if it holds damage."""
    segment = log.segments[-1]
    window, start = memoryview(b""), 0

    def read(position: int, length: int) -> memoryview:
        nonlocal window, start
        if position + length > start + len(window):
            window = memoryview(segment.file.read(position, max(length, _READ_BYTES)))
            start = position
        return window[position - start : position - start + length]

    while (position := segment.summary.size) < size:
        if size - position < HEADER_BYTES:
            return False
        header = read_header(read(position, HEADER_BYTES))
        # The checksum covers none of these three fields.
        if (
            not HEADER_BYTES <= header.size <= size - position
            or header.base_offset != log.end_offset
            or header.leader_epoch < max(log.epochs.last_epoch, 0)
            or not is_intact(read(position, header.size), header)
        ):
            return False
        log.note(header)
    return True


def _drop(disk: Disk, directory: PurePath, rest: list[tuple[int, int]]) -> None:
    (kept_base, kept_size), *later = rest
    for base, _ in reversed(later):
        for suffix in (".index", ".timeindex", ".log"):
            disk.remove(segment_path(directory, base, suffix))
    with closing(disk.open(segment_path(directory, kept_base))) as file:
        if file.size() > kept_size:
            file.truncate(kept_size)
