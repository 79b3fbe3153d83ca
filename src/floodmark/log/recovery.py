"""Opening a log after any kind of stop, and cutting one. Blocking: use it from a worker.

A cut ends by opening the log afresh, so derived state cannot remember a record that is gone. A
crash at any step leaves a prefix of the old log.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from copy import deepcopy
from itertools import chain, islice
from pathlib import PurePath

from msgspec.structs import replace

from floodmark.config.topic import TopicConfig
from floodmark.host.files import file_size
from floodmark.host.interface import Disk
from floodmark.log import checkpoint
from floodmark.log.checkpoint import Checkpoint, load_checkpoint, numbered_files, remove_checkpoints
from floodmark.log.log import Log
from floodmark.log.missing_segments import (
    UnusableLogError,
    contradicts_segments,
    fill_gap,
    find_gap_end,
    fit_origin_to_segments,
)
from floodmark.log.segment import DamageError, SegmentSummary, remove_segments, segment_path
from floodmark.log.side_files import move_out_of_the_way
from floodmark.log.start_state import ORIGIN_FILE, LogStartState, read_origin, save_origin
from floodmark.protocol.batch import HEADER_BYTES, is_intact, read_header

_READ_BYTES = 1 << 20

# Is given the first offset to be cut, and the files with the positions from which they go.
SaveTail = Callable[[int, list[tuple[PurePath, int]]], None]


def open_log(
    disk: Disk,
    directory: PurePath,
    config: TopicConfig,
    save_damaged: SaveTail,
    *,
    can_fetch_again: bool = False,
    fsynced_offset: int = 0,
) -> Log:
    """Keep the longest run of whole, consecutive batches. All of it is durable on return.

    Raises `UnusableLogError`, unless `can_fetch_again` says that a leader has what is cut instead.
    `fsynced_offset` is where the log ended at a clean stop, if the last stop was one.
    """
    stored = read_origin(disk, directory)
    if stored and stored.starting_afresh:
        stored = _clear(disk, directory, stored)
    sizes = _segment_sizes(disk, directory)
    newest = next(_checkpoints(disk, directory), None)
    fsynced_offset = max(fsynced_offset, newest.end_offset if newest else 0)
    origin, findings = _recover_origin(disk, directory, stored, sizes, newest, fsynced_offset)
    if origin.first_base not in sizes:
        disk.open(segment_path(directory, origin.first_base), create=True).close()
        sizes[origin.first_base] = 0
    # Without an origin, only the batches can tell how far compaction has come.
    has_origin = bool(stored or (newest and newest.origin))
    must_scan = config.compact and not has_origin
    start = None if must_scan else _usable_checkpoint(disk, directory, origin, sizes, newest)
    log = Log(disk, directory, config, start or _empty_checkpoint(origin), origin)
    log.findings, checked_from = findings, len(log.segments) - 1
    try:
        _scan(log, sizes, newest, fsynced_offset)
    except DamageError:
        # An index had to be rebuilt, and met damage in what the checkpoint vouched for.
        return _check_whole(log, save_damaged)
    except UnusableLogError:
        if not can_fetch_again:
            raise
    finally:
        log.close()
    # Once the log has grown again, a checkpoint that does not fit it now would seem to.
    _remove_checkpoints_after(disk, directory, start.end_offset if start else -1)
    if log.compacted_through and not has_origin:
        _assume_compacted(log)
    bases = sorted(sizes)
    if len(log.segments) > 1 and log.segments[-1].summary.size == 0:
        log.segments.pop().release()  # Other replicas may not roll here.
    last, used = log.segments[-1].summary, {segment.base_offset for segment in log.segments}
    # Left by retention or compaction that a crash interrupted.
    remove_segments(disk, directory, (b for b in bases if b < log.end_offset and b not in used))
    later = [base for base in bases if base >= log.end_offset and base not in used]
    rest = [(last.base_offset, last.size), *((base, 0) for base in later)]
    log.was_cut_short = any(sizes[base] > position for base, position in rest)
    if log.was_cut_short:
        save_damaged(log.end_offset, _with_paths(directory, rest))
    _drop(disk, directory, rest)
    # What a killed process wrote or cut may still be in the page cache only.
    for segment in log.segments[checked_from:]:
        disk.sync(segment.path)
        segment.synced_size = segment.summary.size
    disk.sync(directory)
    _fit_origin(log)
    log.durable_offset = log.fresh_from = log.end_offset
    log.close()
    return log


def _segment_sizes(disk: Disk, directory: PurePath) -> dict[int, int]:
    sizes = {}
    for base in numbered_files(disk, directory, ".log"):
        try:
            sizes[base] = file_size(disk, segment_path(directory, base))
        except IsADirectoryError:
            move_out_of_the_way(disk, segment_path(directory, base))
    return sizes


def _recover_origin(
    disk: Disk,
    directory: PurePath,
    stored: LogStartState | None,
    sizes: dict[int, int],
    newest: Checkpoint | None,
    fsynced_offset: int,
) -> tuple[LogStartState, list[str]]:
    """The origin, which is on disk on return, and what an operator should be told of it."""
    copies = (stored, newest.origin if newest else None)
    known = next((o for o in copies if o and not contradicts_segments(o, sizes)), LogStartState())
    origin = fit_origin_to_segments(disk, directory, known, sizes, newest, fsynced_offset)
    findings = []
    if known is not stored and (known != LogStartState() or disk.exists(directory / ORIGIN_FILE)):
        findings.append(f"{ORIGIN_FILE} was missing or damaged, and has been rebuilt")
    if origin.first_base != known.first_base:
        change = "are gone" if origin.first_base > known.first_base else "are back"
        findings.append(f"its oldest segments {change}, so it starts at {origin.start_offset}")
    if findings:
        save_origin(disk, directory, origin)
    return origin, findings


def _assume_compacted(log: Log) -> None:
    """For a log whose origin is lost: any record that is gone may have been a tombstone."""
    through = log.compacted_through
    displaced = max(log.origin.displaced_through, through)
    log.origin = replace(log.origin, purged_through=through, displaced_through=displaced)
    save_origin(log.disk, log.directory, log.origin)


def _with_paths(directory: PurePath, rest: list[tuple[int, int]]) -> list[tuple[PurePath, int]]:
    return [(segment_path(directory, base), position) for base, position in rest]


def _check_whole(log: Log, save_damaged: SaveTail) -> Log:
    log.close()
    remove_checkpoints(log.disk, log.directory)
    return open_log(log.disk, log.directory, log.config, save_damaged)


def _tail_from(log: Log, offset: int) -> tuple[int, list[tuple[int, int]]]:
    """Where the batch with that offset begins, and each segment's position from there on."""
    number = log.segment_number(offset)
    segment = log.segments[number]
    position, _ = segment.find(offset)
    _, header = next(segment.headers(position))
    later = [(each.base_offset, 0) for each in log.segments[number + 1 :]]
    return header.base_offset, [(segment.base_offset, position), *later]


def copy_tail(log: Log, offset: int, save: SaveTail) -> Log:
    first, rest = _tail_from(log, offset)
    save(first, _with_paths(log.directory, rest))
    return log


def cut_empties(log: Log, offset: int) -> bool:
    # What was deleted there was deleted for the sake of records that the cut takes back.
    return offset < max(log.start_offset, log.origin.displaced_through, log.origin.purged_through)


def truncate_log(log: Log, offset: int, save: SaveTail) -> Log:
    """Remove the batch that holds `offset` and all after it. `log` must not be used again."""
    disk, directory = log.disk, log.directory
    is_too_deep = cut_empties(log, offset)
    offset = max(offset, log.segments[0].base_offset)
    if offset >= log.end_offset:
        return truncate_fully(log, LogStartState(), save)
    try:
        first, rest = _tail_from(log, offset)
    except DamageError:  # It hides the place, so the cut is made where it begins.
        log = _check_whole(log, save)
        return truncate_log(log, offset, save) if offset < log.end_offset else log
    log.close()
    save(first, _with_paths(directory, rest))
    if is_too_deep:
        return truncate_fully(log, LogStartState(), save)
    _remove_checkpoints_after(disk, directory, first)
    _drop(disk, directory, rest)
    return open_log(disk, directory, log.config, save)


def truncate_fully(log: Log, origin: LogStartState, save: SaveTail) -> Log:
    """Replace it with an empty log that begins at the origin. `log` must not be used again."""
    log.close()
    save_origin(log.disk, log.directory, replace(origin, starting_afresh=True))
    return open_log(log.disk, log.directory, log.config, save)


def _clear(disk: Disk, directory: PurePath, origin: LogStartState) -> LogStartState:
    remove_segments(disk, directory, numbered_files(disk, directory, ".log"))
    remove_checkpoints(disk, directory)
    save_origin(disk, directory, origin := replace(origin, starting_afresh=False))
    return origin


def _fit_origin(log: Log) -> None:
    """Power loss or damage can leave a log shorter than its origin assumes."""
    origin, end = log.origin, log.end_offset
    marks = (origin.start_offset, origin.cleaned_through, origin.displaced_through)
    if max(*marks, *(gap_end for _, gap_end in origin.gaps)) > end:
        log.start_offset = min(origin.start_offset, end)
        log.origin = replace(
            origin,
            start_offset=log.start_offset,
            cleaned_through=min(origin.cleaned_through, end),
            displaced_through=min(origin.displaced_through, end),
            tombstones_seen=tuple((min(at, end), since) for at, since in origin.tombstones_seen),
            gaps=tuple((first, min(at, end)) for first, at in origin.gaps if first < end),
        )
        save_origin(log.disk, log.directory, log.origin)


def _checkpoints(disk: Disk, directory: PurePath) -> Iterator[Checkpoint]:
    """Those that can be read, newest first."""
    for offset in reversed(numbered_files(disk, directory, checkpoint.SUFFIX)):
        if (found := load_checkpoint(disk, directory, offset)) and found.end_offset == offset:
            yield found


def _usable_checkpoint(
    disk: Disk,
    directory: PurePath,
    origin: LogStartState,
    sizes: dict[int, int],
    newest: Checkpoint | None,
) -> Checkpoint | None:
    older = islice(_checkpoints(disk, directory), 1, None)
    for found in chain([newest], older) if newest else ():
        kept = [each for each in found.segments if each.base_offset >= origin.first_base]
        if kept and kept[0].base_offset == origin.first_base and _fits(kept, sizes):
            return replace(found, segments=kept, epochs=list(found.epochs))
    return None


def _empty_checkpoint(origin: LogStartState) -> Checkpoint:
    base = origin.first_base
    return Checkpoint(base, [SegmentSummary(base)], list(origin.epochs), deepcopy(origin.producers))


def _remove_checkpoints_after(disk: Disk, directory: PurePath, offset: int) -> None:
    later = [each for each in numbered_files(disk, directory, checkpoint.SUFFIX) if each > offset]
    for each in later:
        disk.remove(segment_path(directory, each, checkpoint.SUFFIX))
    if later:
        # If one came back after a power loss, a half-done cut would look like a removed segment.
        disk.sync(directory)


def _fits(segments: list[SegmentSummary], sizes: dict[int, int]) -> bool:
    *closed, active = segments
    return (
        all(sizes.get(summary.base_offset) == summary.size for summary in closed)
        and sizes.get(active.base_offset, -1) >= active.size
    )


def _scan(log: Log, sizes: dict[int, int], newest: Checkpoint | None, fsynced_offset: int) -> None:
    while _scan_active_segment(log, sizes[log.segments[-1].base_offset]):
        first = log.end_offset
        if not sizes.get(first) and (gap_end := find_gap_end(log, sizes, fsynced_offset)):
            log.segments[-1].release()
            sizes[first] = fill_gap(log, gap_end, newest)
            log.has_new_gap = True
            log.findings.append(f"the segments with offsets {first} to {gap_end - 1} are gone")
        elif first == log.segments[-1].base_offset or first not in sizes:
            return
        if first != log.segments[-1].base_offset:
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
        log.note(read(position, header.size), header)
        if header.record_count <= header.last_offset_delta:
            log.compacted_through = header.next_offset
    return True


def _drop(disk: Disk, directory: PurePath, rest: list[tuple[int, int]]) -> None:
    (kept_base, kept_size), *later = rest
    remove_segments(disk, directory, (base for base, _ in reversed(later)))
    with closing(disk.open(segment_path(directory, kept_base))) as file:
        if file.size() > kept_size:
            file.truncate(kept_size)
