"""Mutants of the rules in `metadata`."""

from contextlib import suppress

from floodmark.metadata import metadata_log
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.stores.interface import TrimmedError
from floodmark.sim.world.store import Store
from tests.sim.mutants.mutation import Instead, always


def give_up_after_an_error(real, log, position):
    return real(log, position) and not log.trouble


def append_at_any_free_position(real, store, position, entry):
    if position not in store.entries:
        store.head = position - 1
    return real(store, position, entry)


async def load_no_snapshot(real, log):
    raise TrimmedError


async def stop_at_a_trimmed_entry(real, log):
    with suppress(TrimmedError):
        await real(log)


MUTANTS = {
    "an append that timed out may still land": [
        Instead(MetadataLog._may_still_land, give_up_after_an_error),
    ],
    "a trimmed position cannot be used again": [Instead(Store.append, append_at_any_free_position)],
    "a reader behind the snapshot loads it": [
        Instead(MetadataLog._load_snapshot, load_no_snapshot),
        Instead(MetadataLog._read_to_end, stop_at_a_trimmed_entry),
    ],
    "a newer copy may replace an open restore": [
        Instead(
            metadata_log._may_replace, lambda real, old, new: new.lineage.continues(old.lineage)
        ),
    ],
    "an entry of a newer restore needs its snapshot": [
        always(metadata_log._is_of_newer_restore, False),
    ],
}
