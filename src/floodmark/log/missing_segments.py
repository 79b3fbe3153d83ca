"""Recovering a log from which somebody has removed segments, or the file with its start state.

If the oldest segments are gone, the log starts later. If later ones are gone, empty batches take
their offsets. The start state records both cases, so that the log can be copied again from a
replica that has the records. Everything here blocks, so use a worker.

A power loss can also leave a gap, and then the log must end there. A checkpoint or a clean shutdown
beyond the gap rules that out, because each follows an fsync of everything before it.
"""

from contextlib import closing
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from floodmark.errors import FloodmarkError
from floodmark.host.interface import Disk
from floodmark.log.checkpoint import Checkpoint
from floodmark.log.epochs import NO_EPOCH, LeaderEpochCache
from floodmark.log.log import MAX_OFFSETS_PER_SEGMENT, Log
from floodmark.log.segment import segment_path
from floodmark.log.side_files import replace_side_file
from floodmark.log.start_state import LogStartState, save_start_state
from floodmark.protocol.batch import HEADER_BYTES, MAGIC, BatchHeader, gap_batch, read_header


class UnusableLogError(FloodmarkError):
    """One partition's directory needs an operator. The message names the cause and the fix."""


class FoundFiles(NamedTuple):
    """What recovery finds in a log's directory before it reads any batch."""

    disk: Disk
    directory: PurePath
    sizes: dict[int, int]  # This maps each segment's base offset to its file's size.
    checkpoint: Checkpoint | None  # This is the newest readable checkpoint.
    fsynced_offset: int  # Every record below this offset is known to have been fsynced.


def contradicts_segments(state: LogStartState, sizes: dict[int, int]) -> bool:
    """True if the state's first segment is absent, while older segments are still there."""
    return state.first_base not in sizes and any(base < state.first_base for base in sizes)


def fit_start_to_segments(state: LogStartState, found: FoundFiles) -> LogStartState:
    """Move the log's start to its oldest segment, after segments were removed or put back."""
    wanted_start = state.start_offset if state.missing_from is None else state.missing_from
    base, checkpoint = _first_base(state, found.sizes, found.fsynced_offset), found.checkpoint
    if base == state.first_base:
        return state
    if checkpoint and checkpoint.end_offset >= base:
        epochs = [each for each in checkpoint.epochs if each[1] < base]
    else:
        epochs = [each for each in state.epochs if each[1] < base]
        # Where this epoch began is unknown. If it is taken to begin too early, a follower truncates
        # more than it had to. If too late, a follower could keep records that were never committed.
        epoch = _first_epoch(found, base)
        if base > state.first_base and epoch > LeaderEpochCache(epochs).last_epoch:
            epochs.append((epoch, state.first_base))
    return replace(
        state,
        start_offset=max(wanted_start, base),
        first_base=base,
        epochs=tuple(epochs),
        producers={},  # Their state was for another offset, so its sequences would not fit.
        missing_from=wanted_start if base > wanted_start else None,
    )


def _first_base(state: LogStartState, sizes: dict[int, int], fsynced_offset: int) -> int:
    floor = state.first_base
    if state.missing_from is not None:
        # The removed segments may have been put back.
        floor = min(floor, max((base for base in sizes if base <= state.missing_from), default=0))
    bases = sorted(base for base in sizes if base >= floor)
    for base, following in pairwise(bases):
        was_emptied = not sizes[base] and following <= fsynced_offset
        if not was_emptied:
            return base
    return bases[-1] if bases else state.first_base


def _first_epoch(found: FoundFiles, base: int) -> int:
    with closing(found.disk.open(segment_path(found.directory, base))) as file:
        data = file.read(0, HEADER_BYTES)
    header = read_header(data) if len(data) == HEADER_BYTES else None
    is_batch = header and header.magic == MAGIC and header.base_offset == base
    return header.leader_epoch if header and is_batch else NO_EPOCH


def find_gap_end(log: Log, found: FoundFiles) -> int | None:
    """Return the offset where the log resumes, if fsynced segments after its end are missing."""
    following = min((base for base in found.sizes if base > log.end_offset), default=None)
    return following if following and following <= found.fsynced_offset else None


def fill_gap(log: Log, gap_end: int, found: FoundFiles) -> int:
    """Write a segment of empty batches at the log's end, and return its size."""
    first, path = log.end_offset, segment_path(log.directory, log.end_offset)
    if log.transactions.open:
        raise UnusableLogError(
            f"{path} is missing, and offsets {first} to {gap_end - 1} may say whether an earlier "
            "transaction was aborted. Put the file back, or copy it from another replica; to give "
            "those records up, remove the older segments too"
        )
    if found.checkpoint and found.checkpoint.end_offset >= gap_end:
        epochs = LeaderEpochCache(found.checkpoint.epochs)
    else:
        # As at the start of a log, it is safer to take the next epoch to begin too early.
        following = _first_epoch(found, gap_end)
        epochs = LeaderEpochCache([(max(following, log.epochs.last_epoch, 0), first)])
    end = min(gap_end, first + MAX_OFFSETS_PER_SEGMENT)
    batches = b"".join(
        _gap_batch(start, min(stop, end), epoch)
        for epoch, start, stop in epochs.ranges(first, end)
        if start < end
    )
    # Record the gap first, or a crash could leave empty batches that pass for compacted ones.
    gaps = tuple(sorted({*log.start_state.gaps, (first, end)}))
    log.start_state = replace(log.start_state, gaps=gaps)
    save_start_state(log.disk, log.directory, log.start_state)
    replace_side_file(log.disk, path, batches)
    return len(batches)


def _gap_batch(first: int, end: int, epoch: int) -> bytearray:
    return gap_batch(
        BatchHeader(first, HEADER_BYTES, epoch, MAGIC, 0, 0, end - first - 1, -1, -1, -1, -1, -1, 0)
    )
