"""Mutants of the rules in `metadata`."""

from floodmark.metadata import ledger
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.sim.world.store import Store
from tests.sim.mutants.mutation import Edit

MUTANTS = {
    "registering ends the old incarnation's roles": [
        Edit(Image._register, "self.is_running(broker)", "False"),
    ],
    "an append that timed out may still land": [
        Edit(MetadataLog._fill, "await self._host.clock.sleep(RETRY_MS)", "return True"),
    ],
    "a trimmed position cannot be used again": [
        Edit(Store.append, "position != self.head + 1", "position in self.entries"),
    ],
    "a reader behind the snapshot loads it": [
        Edit(MetadataLog._read_to_end, "self._adopt(await self._store.load_snapshot())", "return"),
    ],
    "the image knows when replicas have stopped fsyncing": [
        Edit(Image._with_flushing, "if flushes else None", "if flushes else state.flushes_since"),
    ],
    "a tail is filed under the election that lost it": [
        Edit(
            ledger.election_that_lost, "each.leader_epoch > epoch", "each.leader_epoch == epoch + 1"
        ),
    ],
    "an election that loses records a second time is not harmless": [
        Edit(ledger.Ledger.was_lost_again_by, "election is None", "True"),
    ],
    "a newer copy may replace an open restore": [
        Edit(MetadataLog._adopt, "old.open_restore or ", "")
    ],
    "an entry of a newer restore needs its snapshot": [
        Edit(MetadataLog._apply, "self.image.open_restore and", "False and"),
    ],
}
