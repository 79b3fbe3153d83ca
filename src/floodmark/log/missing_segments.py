"""Opening a log from which somebody has removed segments, or the record of where it starts.

The segments that are there decide. If the oldest are gone, the log starts later. If later ones are
gone, empty batches take their offsets. The origin notes both, so that the replica can be copied
again from one that has the records.

A power loss can also leave a hole, and then the log must end there. A checkpoint beyond the hole
tells the two apart, because it is written only once everything before it is fsynced. So does a
clean stop.

Blocking: use it from a worker.
"""

from contextlib import closing
from itertools import pairwise
from pathlib import PurePath

from msgspec.structs import replace

from floodmark.errors import FloodmarkError
from floodmark.host.interface import Disk
from floodmark.log.checkpoint import Checkpoint
from floodmark.log.epochs import NO_EPOCH, LeaderEpochCache
from floodmark.log.log import MAX_OFFSETS_PER_SEGMENT, Log
from floodmark.log.segment import segment_path
from floodmark.log.side_files import replace_side_file
from floodmark.log.start_state import LogStartState, save_origin
from floodmark.protocol.batch import HEADER_BYTES, MAGIC, BatchHeader, gap_batch, read_header


class UnusableLogError(FloodmarkError):
    """One partition's folder needs an operator. The message names the cause and the cure."""


def contradicts_segments(origin: LogStartState, sizes: dict[int, int]) -> bool:
    """True if the origin calls segments leftovers, though the one that it starts at is absent."""
    return origin.first_base not in sizes and any(base < origin.first_base for base in sizes)


def fit_origin_to_segments(
    disk: Disk,
    directory: PurePath,
    origin: LogStartState,
    sizes: dict[int, int],
    checkpoint: Checkpoint | None,
    fsynced_offset: int,
) -> LogStartState:
    """The origin of a log that begins with the oldest segment that it still has, or has again."""
    wanted_start = origin.start_offset if origin.missing_from is None else origin.missing_from
    base = _first_base(origin, sizes, fsynced_offset)
    if base == origin.first_base:
        return origin
    if checkpoint and checkpoint.end_offset >= base:
        epochs = [each for each in checkpoint.epochs if each[1] < base]
    else:
        epochs = [each for each in origin.epochs if each[1] < base]
        # Where this epoch began is unknown. If it is taken to begin too early, a follower truncates
        # more than it had to. If too late, a follower could keep records that were never committed.
        epoch = _first_epoch(disk, segment_path(directory, base))
        if base > origin.first_base and epoch > LeaderEpochCache(epochs).last_epoch:
            epochs.append((epoch, origin.first_base))
    return replace(
        origin,
        start_offset=max(wanted_start, base),
        first_base=base,
        epochs=tuple(epochs),
        producers={},  # They described another offset, so their sequence numbers would not fit.
        missing_from=wanted_start if base > wanted_start else None,
    )


def _first_base(origin: LogStartState, sizes: dict[int, int], fsynced_offset: int) -> int:
    floor = origin.first_base
    if origin.missing_from is not None:
        # The removed segments may have been put back.
        floor = min(floor, max((base for base in sizes if base <= origin.missing_from), default=0))
    bases = sorted(base for base in sizes if base >= floor)
    for base, following in pairwise(bases):
        was_emptied = not sizes[base] and following <= fsynced_offset
        if not was_emptied:
            return base
    return bases[-1] if bases else origin.first_base


def _first_epoch(disk: Disk, path: PurePath) -> int:
    with closing(disk.open(path)) as file:
        data = file.read(0, HEADER_BYTES)
    header = read_header(data) if len(data) == HEADER_BYTES else None
    is_batch = header and header.magic == MAGIC and header.base_offset == int(path.stem)
    return header.leader_epoch if header and is_batch else NO_EPOCH


def find_gap_end(log: Log, sizes: dict[int, int], fsynced_offset: int) -> int | None:
    """Where the log goes on, if the fsynced segments that should follow its end are gone."""
    following = min((base for base in sizes if base > log.end_offset), default=None)
    return following if following and following <= fsynced_offset else None


def fill_gap(log: Log, gap_end: int, checkpoint: Checkpoint | None) -> int:
    """Write a segment of empty batches at the log's end, and return its size."""
    first, path = log.end_offset, segment_path(log.directory, log.end_offset)
    if log.transactions.open:
        raise UnusableLogError(
            f"{path} is missing, and offsets {first} to {gap_end - 1} may say whether an earlier "
            "transaction was aborted. Put the file back, or copy it from another replica; to give "
            "those records up, remove the older segments too"
        )
    if checkpoint and checkpoint.end_offset >= gap_end:
        epochs = LeaderEpochCache(checkpoint.epochs)
    else:
        # As at the start of a log, it is safer to take the next epoch to begin too early.
        following = _first_epoch(log.disk, segment_path(log.directory, gap_end))
        epochs = LeaderEpochCache([(max(following, log.epochs.last_epoch, 0), first)])
    end = min(gap_end, first + MAX_OFFSETS_PER_SEGMENT)
    batches = b"".join(
        _gap_batch(start, min(stop, end), epoch)
        for epoch, start, stop in epochs.stretches(first, end)
        if start < end
    )
    # The note comes first, or a crash could leave empty batches that pass for compacted ones.
    log.origin = replace(log.origin, gaps=tuple(sorted({*log.origin.gaps, (first, end)})))
    save_origin(log.disk, log.directory, log.origin)
    replace_side_file(log.disk, path, batches)
    return len(batches)


def _gap_batch(first: int, end: int, epoch: int) -> bytearray:
    return gap_batch(
        BatchHeader(first, HEADER_BYTES, epoch, MAGIC, 0, 0, end - first - 1, -1, -1, -1, -1, -1, 0)
    )
