"""Mutants of the rules in `log`."""

from unittest.mock import Mock

from msgspec.structs import replace

from floodmark.log import compaction
from floodmark.log import recovery as log_recovery
from floodmark.log.producers import ProducerStateManager
from floodmark.log.transactions import TransactionIndex
from tests.sim.mutants.mutation import Instead, always


def append_duplicates(real, *arguments, **keywords):
    real(*arguments, **keywords)


def accept_older_epochs(real, producers, header, **keywords):
    if known := producers.by_id.get(header.producer_id):
        header = replace(header, producer_epoch=max(header.producer_epoch, known.epoch))
    return real(producers, header, **keywords)


def clean_up_to_the_log_end(real, log, *, committed, **keywords):
    return real(log, committed=log.end_offset, **keywords)


MUTANTS = {
    "a retry is recognised": [Instead(ProducerStateManager.check, append_duplicates)],
    "recovery checks checksums": [always(log_recovery._is_torn, False)],
    "a log is fsynced when it is opened or truncated": [
        Instead(log_recovery._sync_recovered, lambda real, disk, *rest: real(Mock(), *rest)),
    ],
    "compaction stays below the high watermark": [
        Instead(compaction.plan_cleaning, clean_up_to_the_log_end),
    ],
    "compaction keeps a producer's last batches": [always(compaction.CleanerPass._track_producer)],
    "an uncommitted marker decides nothing": [
        Instead(
            TransactionIndex.first_unstable_offset,
            lambda real, index, high_watermark: real(TransactionIndex(index.open), high_watermark),
        ),
    ],
    "an older producer epoch is refused": [
        Instead(ProducerStateManager.check, accept_older_epochs),
    ],
}
