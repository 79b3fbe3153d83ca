"""Reading a partition for a fetch. It takes only a log and its high watermark, and no role."""

from msgspec import Struct

from floodmark.host.interface import Bytes
from floodmark.log.empty_batches import EmptyBatches, first_shown, without_hidden
from floodmark.log.log import Log, Slice
from floodmark.log.transactions import CompletedTxn
from floodmark.protocol.records import split_batches
from floodmark.replication.rules.truncation import LogStart


class FetchParams(Struct, frozen=True):
    is_follower: bool
    read_committed: bool
    empty_batches: EmptyBatches  # This says which batches without records a consumer is sent.


class Located(Struct):
    """The batches that a fetch will get, if it is answered now."""

    slice: Slice
    offset: int  # This is past the fetch offset if a consumer's read starts in a compacted gap.
    filter_by: EmptyBatches | None = None  # This is set if the slice may hold batches to hide.
    is_only_gap: bool = False  # Compaction has left no record up to the readable end.


def readable_start(log: Log, params: FetchParams) -> int:
    """A follower copies whole segments, even the deleted records at the start of the first."""
    return log.segments[0].base_offset if params.is_follower else log.start_offset


def readable_end(log: Log, high_watermark: int, params: FetchParams) -> int:
    """A follower reads all. A consumer reads what is committed, or what is also decided."""
    if params.is_follower:
        return log.end_offset
    return log.last_stable_offset(high_watermark) if params.read_committed else high_watermark


def locate(
    log: Log, offset: int, end: int, params: FetchParams, max_bytes: int, is_first: bool
) -> Located:
    """The first partition with records gets one batch even if that exceeds the limit (KIP-74)."""
    filter_by, is_only_gap = None, False
    # What producers have just appended to the active segment cannot have been compacted.
    if not params.is_follower and offset < min(
        end, max(log.recently_appended_from, log.segments[-1].base_offset)
    ):
        offset, is_only_gap = first_shown(log, offset, below=end, shown=params.empty_batches)
        filter_by = None if is_only_gap else params.empty_batches
    found = log.locate(offset, below=end, max_bytes=max_bytes, at_least_one=is_first)
    return Located(found, offset, filter_by, is_only_gap)


def read(log: Log, located: Located) -> bytes:
    batches = log.read(located.slice, located.offset)
    return batches if located.filter_by is None else without_hidden(log, batches, located.filter_by)


def aborted_transactions(log: Log, offset: int, records: Bytes) -> list[CompletedTxn]:
    """A `read_committed` consumer drops the records of these transactions itself."""
    if not (records and log.transactions.aborted):
        return []
    end = max(header.next_offset for header, _ in split_batches(records))
    return list(log.transactions.aborted_within(offset, end))


def start_for_follower(log: Log, offset: int) -> LogStart | None:
    """What a follower must know until it has passed the records and tombstones that are gone."""
    base, purged = log.segments[0].base_offset, log.start_state.purged_through
    if offset >= base and offset >= purged:
        return None
    return LogStart(base, log.epochs.epoch_at(base - 1), purged)
