"""After the faults, every replica must be in sync, files must match, and the ledger be complete."""

from collections.abc import Iterator

from floodmark.host.files import write_file
from floodmark.metadata.ledger import Loss
from floodmark.protocol.ids import id_text
from floodmark.sim.checks.checker import Checker
from floodmark.sim.checks.copies import TOPIC_ID_FILE, ReplicaCopy, segment_files
from floodmark.sim.checks.partition import PartitionModel
from floodmark.sim.checks.verdicts import Excuse, Guarantee
from floodmark.sim.world.disk import ProcessDisk


class HealedCluster:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._machines = checker.machines

    def _ledger_omissions(self) -> Iterator[tuple[PartitionModel, str, Excuse | None]]:
        for key, model in self._checker.live_partitions():
            for broker in [b for b in model.copies if b not in model.stored.replicas]:
                self._checker.note_what_is_gone(self._machines[broker], model)
            ledger = self._checker.image.ledger.losses.values()
            losses = [each for each in ledger if (each.topic_id, each.partition) == key]
            for detail, excuse in _omissions(losses, model):
                yield model, detail, excuse

    def is_ledger_full(self) -> bool:
        return all(excuse for *_, excuse in self._ledger_omissions())

    def check_ledger(self) -> None:
        for _, model in self._checker.live_partitions():
            for _ in (*model.discarded, *model.lost_by_elections):
                model.checking(Guarantee.LEDGER)
            if not all(model.discarded.values()):
                self._checker.trace.count("lost records found in the ledger")
        for model, detail, excuse in self._ledger_omissions():
            model.broke(Guarantee.LEDGER, detail, excuse)

    def unhealed(self) -> str:
        """Say why the cluster has not recovered yet, or return an empty string if it has."""
        for broker, machine in self._machines.items():
            is_up = self._checker.image.is_running(broker) and self._checker.is_registered(broker)
            if machine.holds or not is_up:
                return f"broker {broker} is not running"
        for _, model in self._checker.live_partitions():
            state = model.stored
            if state.isr != state.replicas:
                return f"{model.name} has leader {state.leader} and the ISR {state.isr}"
            if state.reassignment:
                return f"{model.name} is still moving to {state.target_replicas}"
            for broker, left in model.copies.items():
                if broker not in state.replicas and self._machines[broker].files.find(left.folder):
                    return f"{model.name} has moved, and broker {broker} keeps its copy"
            for broker in state.replicas:
                copy = model.copies.get(broker)
                if copy is None or copy.log is None or copy.batches != model.committed:
                    return f"{model.name} on broker {broker} is not what was committed"
                if copy.is_corrupt and copy.has_corruption(self._machines[broker].files):
                    return f"{model.name} on broker {broker} is still damaged"
        return ""

    def undo_unrepairable_corruption(self) -> None:
        """Undo corruption that no replica in the ISR can repair, as a backup would."""
        for _, model in self._checker.live_partitions():
            files = {broker: self._machines[broker].files for broker in model.copies}
            corrupt = [b for b, copy in model.copies.items() if copy.has_corruption(files[b])]
            others = [model.copies.get(b) for b in model.stored.isr if b not in corrupt]
            if corrupt and all(_is_only_copy(model.copies[b], others) for b in corrupt):
                model.broke(Guarantee.RECOVERY, "it stays damaged", Excuse.NO_VALID_COPY)
                for broker in corrupt:
                    files[broker].undo_corruption(model.copies[broker].folder)

    def write_missing_topic_ids(self) -> None:
        """Write a spoiled `partition.metadata` again, as the broker asks its operator to."""
        for (topic_id, _), model in self._checker.live_partitions():
            for broker, copy in model.copies.items():
                failure = copy.replica.replica_log.failure if copy.replica else None
                if copy.lacks_topic_id and failure and failure.needs_operator:
                    model.broke(Guarantee.RECOVERY, "it stays offline", Excuse.UNKNOWN_TOPIC_ID)
                    files, path = self._machines[broker].files, copy.folder / TOPIC_ID_FILE
                    if files.find(copy.folder):
                        text = f"version: 0\ntopic_id: {id_text(topic_id)}"
                        write_file(ProcessDisk(files), path, text.encode())
                    copy.lacks_topic_id = False

    def remove_unidentified_folders(self) -> None:
        """Remove folders with neither topic id nor records, which a broker takes for foreign."""
        for _, model in self._checker.live_partitions():
            for broker, left in model.copies.items():
                files = self._machines[broker].files
                if (
                    broker not in model.stored.replicas
                    and left.lacks_topic_id
                    and files.find(left.folder)
                    and not any(segment_files(files, left.folder).values())
                ):
                    model.broke(Guarantee.RECOVERY, "its folder stays", Excuse.UNIDENTIFIED_FOLDER)
                    ProcessDisk(files).remove(left.folder)

    def check_files(self) -> None:
        for _, model in self._checker.live_partitions():
            contents = []
            for broker in model.stored.replicas:
                self._checker.check_whole_log(broker, model)
                folder = model.copies[broker].folder
                contents.append(segment_files(self._machines[broker].files, folder))
            # Each replica compacts on its own, and a replica that deleted everything rolls early.
            has_deletions = model.is_compacted or model.deleted_below
            model.checking(Guarantee.LOG_MATCHING)
            if any(content != contents[0] for content in contents):
                detail = "its replicas' files are not identical"
                excuse = Excuse.OWN_SEGMENTS if has_deletions else None
                model.broke(Guarantee.LOG_MATCHING, detail, excuse)


def _omissions(losses: list[Loss], model: PartitionModel) -> Iterator[tuple[str, Excuse | None]]:
    """Yield what a partition's ledger entries lack so far. A broker reports after it truncates."""
    spans = [saved.span for each in losses if each.election for saved in each.saved_ranges]
    for (batch, broker), excuse in model.discarded.items():
        header = batch.header
        if not any(
            epoch == header.leader_epoch
            and first <= header.base_offset
            and header.last_offset < end
            for epoch, first, end in spans
        ):
            detail = f"broker {broker} cut the committed {batch}, and the ledger does not list it"
            yield detail, excuse
    serious = {each.election.leader_epoch for each in losses if each.election and each.is_serious}
    for batch, epochs in model.lost_by_elections.items():
        if batch.lost_in is not None and batch.lost_in not in serious:
            excuse = Excuse.LOST_BEFORE if serious.intersection(epochs) else None
            if batch.header.next_offset <= model.deleted_below:
                excuse = Excuse.DELETED_RECORD
            detail = f"epoch {batch.lost_in} lost the committed {batch}"
            yield f"{detail}, and its entry does not say so", excuse
    for each in losses:
        if each.awaiting:
            yield f"{each.id} still awaits {each.awaiting}", None


def _is_only_copy(damaged: ReplicaCopy, others: list[ReplicaCopy | None]) -> bool:
    """True if the segment with the damaged batch was removed by hand from all the others."""
    offset = damaged.corrupt_offset
    is_served = damaged.log is not None and damaged.log.start_offset <= offset
    return all(
        is_served and other and other.log and offset < other.log.start_offset for other in others
    )
