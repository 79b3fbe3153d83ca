"""Check a group's offset commits against the committed log of its offsets partition."""

from floodmark.coordinator.group.records import Commit, StoredGroup, decode
from floodmark.protocol.records import BatchRecord
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.copies import Batch, records_of
from floodmark.sim.checks.verdicts import Excuse, Guarantee


def signature(generation: int, member_id: str) -> str:
    """Return a commit's metadata string, from which the check learns who made the commit."""
    return f"{generation} {member_id}"


class CommitChecker:
    """This checks one group, which commits unique offsets for one partition."""

    def __init__(self, checker: Checker, group: str) -> None:
        self._group = group
        self._checker = checker
        self._lossy_epoch = -1
        self._read = 0
        self._stored: StoredGroup | None = None
        self._batches: dict[int, Batch] = {}  # Each committed offset has the batch that holds it.
        # A batch may hold several commits, so each also has its own record.
        self._records: dict[int, BatchRecord] = {}
        self._acknowledged: list[int] = []

    def _catch_up(self) -> None:
        model = self._checker.offsets_log
        if model.lossy_epoch != self._lossy_epoch:
            self._lossy_epoch, self._read, self._stored = model.lossy_epoch, 0, None
            self._batches, self._records = {}, {}
        for batch in model.committed[self._read :]:
            for record in () if batch.header.is_control else records_of(batch.data):
                key, value = decode(record.key or b"", record.value)
                if key.group != self._group:
                    continue
                if isinstance(value, Commit):
                    self._check_author(value)
                    self._batches[value.offset], self._records[value.offset] = batch, record
                elif isinstance(value, StoredGroup):
                    self._stored = value
        self._read = len(model.committed)

    def _check_author(self, commit: Commit) -> None:
        text, member_id = commit.metadata.split()
        generation, stored = int(text), self._stored
        if stored is None:
            return
        self._checker.offsets_log.checking(Guarantee.GROUPS)
        is_member = any(member.id == member_id for member in stored.members)
        if generation < stored.generation or (generation == stored.generation and not is_member):
            detail = f"{member_id} committed for generation {generation} in {stored.generation}"
            self._checker.offsets_log.broke(Guarantee.GROUPS, detail)

    def _was_lost(self, offset: int) -> bool:
        losses = self._checker.offsets_log.losses
        lost = (decode(r.key or b"", r.value) for _, r in losses.records())
        return any(
            key.group == self._group and isinstance(value, Commit) and value.offset == offset
            for key, value in lost
        )

    def acknowledged(self, offset: int) -> None:
        self._catch_up()
        self._acknowledged.append(offset)
        self._checker.offsets_log.checking(Guarantee.GROUPS)
        if offset not in self._batches:
            detail = f"the commit of {offset} is not in the committed log"
            excuse = Excuse.LOST_RECORD if self._was_lost(offset) else None
            self._checker.offsets_log.broke(Guarantee.GROUPS, detail, excuse)

    def _position(self, offset: int) -> tuple[int, int]:
        """Return where the commit of this offset lies in the log."""
        if offset not in self._batches:
            return -1, -1
        return self._batches[offset].header.base_offset, self._records[offset].offset

    def before_fetch(self) -> int:
        """Return how many commits have been acknowledged so far."""
        return len(self._acknowledged)

    def fetched(self, offset: int, before: int) -> None:
        self._catch_up()
        model, batches = self._checker.offsets_log, self._batches
        model.checking(Guarantee.GROUPS)
        position = self._position(offset)
        missed = [o for o in self._acknowledged[:before] if self._position(o) > position]
        if not missed and (offset == -1 or offset in batches):
            return
        excuse = None
        if self._was_lost(offset) or (missed and all(batches[o] in model.losses for o in missed)):
            excuse = Excuse.LOST_RECORD
        elif missed and all(
            model.losses.displaced_key(batches[o], self._records[o].key) for o in missed
        ):
            excuse = Excuse.COMPACTED_FOR_LOST_RECORD
        model.broke(Guarantee.GROUPS, f"the group's offset was read as {offset}", excuse)
