"""Check a replica's epoch cache, producer state, index and compacted keys against its batches."""

from floodmark.log.log import Log
from floodmark.log.producers import REMEMBERED_BATCHES
from floodmark.protocol.batch import BatchHeader
from floodmark.sim.checks.copies import key_map, outcomes_in, records_of
from floodmark.sim.checks.losses import keys_decided_by
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.checks.verdicts import Excuse, Guarantee


def check_epochs(model: PartitionModel, broker: int, log: Log) -> None:
    copy = model.copies[broker]
    last_epoch = copy.batches[-1].header.leader_epoch if copy.batches else -1
    if not copy.stored and model.batch_at(log.epochs.last_epoch, log.end_offset):
        # A leader without its oldest segments and `origin.json` sends its first batch's epoch.
        last_epoch = log.epochs.last_epoch
    model.checking(Guarantee.DERIVED_STATE)
    if log.epochs.last_epoch != last_epoch or any(
        log.epochs.epoch_at(offset) != header.leader_epoch
        for header, _ in copy.stored
        for offset in (header.base_offset, header.last_offset)
    ):
        detail = f"on broker {broker}, the epoch table, {log.epochs.starts}, disagrees with the log"
        # Only `origin.json` knows the epoch of a log whose batches have all been deleted.
        is_unknown = model.has_lost_start_state and not log.epochs.starts
        model.broke(Guarantee.DERIVED_STATE, detail, Excuse.DELETED_RECORD if is_unknown else None)


def check_producers(model: PartitionModel, broker: int, log: Log, *, may_expire: bool) -> None:
    copy = model.copies[broker]
    written: dict[int, list[BatchHeader]] = {id: [] for id in log.producers.by_id}
    for batch in copy.batches:
        if batch.header.producer_id >= 0:
            written.setdefault(batch.header.producer_id, []).append(batch.header)
    present = {header.base_offset for header, _ in copy.stored if header.producer_id >= 0}
    stored_epochs = {header.producer_id: header.producer_epoch for header, _ in copy.stored}

    def fits(remembered: set[int], headers: list[BatchHeader], epoch: int) -> bool:
        offsets = [
            h.base_offset for h in headers if h.producer_epoch == epoch and h.base_sequence >= 0
        ]
        return present.intersection(offsets[-REMEMBERED_BATCHES:]) <= remembered <= set(offsets)

    for id, headers in written.items():
        producer = log.producers.by_id.get(id)
        remembered = {offset for *_, offset in producer.batches} if producer else set()
        model.checking(Guarantee.DERIVED_STATE)
        if fits(remembered, headers, headers[-1].producer_epoch if headers else -1):
            continue
        excuse = None
        if may_expire and remembered <= {header.base_offset for header in headers}:
            excuse = Excuse.EXPIRED_PRODUCER
        elif id in stored_epochs and fits(remembered, headers, stored_epochs[id]):
            # A replica cannot learn a producer epoch whose batches were compacted before it copied.
            excuse = Excuse.COMPACTED_BEFORE_COPY
        model.broke(
            Guarantee.DERIVED_STATE,
            f"broker {broker} has producer {id} at offsets {sorted(remembered)}, and its log says "
            f"{[header.base_offset for header in headers]}",
            excuse,
        )


def check_index(model: PartitionModel, broker: int, log: Log) -> None:
    model.checking(Guarantee.DERIVED_STATE)
    for header, content in model.copies[broker].stored:
        found = log.locate(header.last_offset, below=log.end_offset, max_bytes=1, at_least_one=True)
        if log.read(found, header.last_offset) != content:
            detail = f"broker {broker}'s index does not find offset {header.last_offset}"
            model.broke(Guarantee.DERIVED_STATE, detail)


def check_keys(model: PartitionModel, broker: int, log: Log) -> None:
    """A consumer of the compacted log must end up with what the whole log would give."""
    copy = model.copies[broker]
    outcomes = outcomes_in(copy.batches)

    def counts(header: BatchHeader) -> bool:
        return not header.is_control and outcomes.get(header.next_offset) is not False

    whole = [batch for batch in copy.batches if counts(batch.header)]
    found = key_map((data for header, data in copy.stored if counts(header)), log.start_offset)
    wanted = key_map((batch.data for batch in whole), log.start_offset)
    model.checking(Guarantee.COMPACTION)
    if found == wanted:
        return
    held = set(copy.batches)
    lacking = (batch for batch in model.committed if batch not in held)
    still_to_copy = set[bytes | None]().union(*map(keys_decided_by, lacking))
    last_batch = {record.key: batch for batch in whole for record in records_of(batch.data)}
    for key in wanted | found:
        if found.get(key) == wanted.get(key):
            continue
        excuse = None
        if key in still_to_copy:
            excuse = Excuse.COMPACTED_BEFORE_COPY
        elif key in last_batch and model.losses.displaced_key(last_batch[key], key):
            excuse = Excuse.COMPACTED_FOR_LOST_RECORD
        detail = f"on broker {broker}, {key!r} reads as {found.get(key)!r}, not {wanted.get(key)!r}"
        model.broke(Guarantee.COMPACTION, detail, excuse)
