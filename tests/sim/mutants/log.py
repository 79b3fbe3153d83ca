"""Mutants of the rules in `log`."""

from floodmark.log import compaction
from floodmark.log import recovery as log_recovery
from floodmark.log.producers import ProducerStateManager
from floodmark.log.transactions import Transactions
from tests.sim.mutants.mutation import Edit

MUTANTS = {
    "a retry is recognised": [
        Edit(ProducerStateManager.check, "return base_offset", "return None")
    ],
    "recovery checks checksums": [
        Edit(log_recovery._scan_active_segment, "not is_intact(", "False and is_intact("),
    ],
    "a log is fsynced when it is opened or cut": [
        Edit(log_recovery.open_log, "disk.sync(segment.path)", "pass"),
    ],
    "compaction stays below the high watermark": [
        Edit(compaction.plan_cleaning, "min(committed, log.durable_offset)", "log.end_offset"),
    ],
    "compaction keeps a producer's last batches": [
        Edit(
            compaction.Cleaning.build_offset_map,
            "header.producer_id in self._log.producers.by_id",
            "False",
        ),
    ],
    "an uncommitted marker decides nothing": [
        Edit(Transactions.stable_below, "if self.unsettled:", "if False:"),
    ],
    "an older producer epoch is refused": [
        Edit(ProducerStateManager.check, "header.producer_epoch < producer.epoch", "False"),
    ],
}
