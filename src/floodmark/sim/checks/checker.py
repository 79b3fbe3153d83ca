"""Follows the metadata log and every replica, and holds them to each partition's truth."""

from collections.abc import Callable, Iterator
from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.config.topic import TopicConfig
from floodmark.log.log import Log
from floodmark.log.recovery import cut_empties
from floodmark.metadata.image import Image, Touched
from floodmark.metadata.ledger import Key
from floodmark.metadata.records import Entry, RegisterBroker, decode_stored
from floodmark.replication.leader import Leader
from floodmark.replication.replica import Replica
from floodmark.sim.checks import derived
from floodmark.sim.checks.copies import Copy, segment_files, shared_length
from floodmark.sim.checks.guarantees import Guarantee
from floodmark.sim.checks.ledger import omissions
from floodmark.sim.checks.partition import PartitionTruth
from floodmark.sim.checks.verdicts import Excuse, Verdicts
from floodmark.sim.world.machine import Harm, Machine, Run
from floodmark.sim.world.scheduler import MS, Scheduler
from floodmark.sim.world.trace import Trace


class Checker:
    def __init__(
        self, machines: dict[int, Machine], scheduler: Scheduler, trace: Trace, verdicts: Verdicts
    ) -> None:
        self.image = Image()  # As of the store's last entry, whatever the brokers have read.
        self.partitions: dict[Key, PartitionTruth] = {}
        self.asked_to_stop: dict[str, None] = {}  # Incarnations.
        self._machines = machines
        self._scheduler = scheduler
        self._trace = trace
        self._verdicts = verdicts
        self._leading_runs: dict[tuple[Key, int], str] = {}

    def is_registered(self, broker: int) -> bool:
        """Whether the process that the metadata knows by this id is alive."""
        run = self._machines[broker].run
        return run is not None and run.incarnation == self.image.brokers[broker].incarnation

    def live_partitions(self) -> list[tuple[Key, PartitionTruth]]:
        return [(key, truth) for key, truth in self.partitions.items() if not truth.is_deleted]

    def only_partition(self, topic: str) -> PartitionTruth:
        return self.partitions[self.image.topics_by_name[topic].id, 0]

    # The metadata log

    def saw_entry(self, data: bytes) -> None:
        entry, image = decode_stored(data, Entry), self.image
        crashed = [
            r.broker for r in entry.records if isinstance(r, RegisterBroker) and self._crashed(r)
        ]
        touched: Touched = {}
        image.apply(entry, touched)
        for (topic_id, _), truth in self.partitions.items():
            truth.is_deleted = topic_id not in image.topics
        for topic, index, state in image.partitions():
            min_isr = image.min_isr(topic, state)
            if is_new := (topic.id, index) not in self.partitions:
                self.partitions[topic.id, index] = PartitionTruth(
                    f"{topic.name}-{index}",
                    state,
                    min_isr,
                    verdicts=self._verdicts,
                    trace=self._trace,
                    is_registered=self.is_registered,
                )
            truth = self.partitions[topic.id, index]
            own = (
                BrokerConfig.parse(next(iter(self._machines.values())).settings).topic_defaults
                if is_new
                else {}
            )
            config = TopicConfig.resolve(*image.config_layers(topic), own)
            truth.is_compacted |= config.compact
            truth.store(state, min_isr=min_isr, flushes=config.flush_messages == 1)
            for broker in crashed:
                truth.checking(Guarantee.UNCLEAN_RESTART)
                if broker in (*state.isr, *state.eligible):
                    truth.broke(
                        Guarantee.UNCLEAN_RESTART, f"broker {broker} crashed and is trusted"
                    )

    def _crashed(self, record: RegisterBroker) -> bool:
        last = self.image.brokers.get(record.broker)
        return (
            last is not None
            and last.incarnation != record.incarnation
            and last.incarnation not in self.asked_to_stop
        )

    # The replicas

    def look_at(self, machine: Machine) -> None:
        run = machine.run
        if run is None or self._machines[machine.id] is not machine:
            return
        for replica in run.replicas:
            truth = self.partitions[replica.key]
            copy = truth.copies.get(machine.id)
            if copy is None:
                copy = truth.copies[machine.id] = Copy(replica.folder.path)
            if copy.replica is not replica:
                copy.replica, copy.log, copy.cut_must_keep = replica, None, []
            if replica.log is None:
                self._note_cut(truth, copy, replica)
                continue
            self._read(machine, run, truth, replica.log)
            visible = copy.below(replica.high_watermark)
            if not replica.log.start_offset <= replica.high_watermark <= copy.end_offset:
                truth.broke(
                    Guarantee.COMMITTED_READS,
                    f"broker {machine.id}'s high watermark is outside its log",
                )
            if leader := replica.leader:
                start = replica.log.start_offset
                truth.check_start(machine.id, leader.epoch, start, replica.high_watermark)
            if replica.leader and replica.leader is not copy.leader:
                copy.leader = replica.leader
                self._watch(machine, run, replica.key, replica.leader)
            elif not replica.leader and visible and not visible[-1].was_committed:
                truth.broke(
                    Guarantee.LOG_MATCHING, f"broker {machine.id} takes {visible[-1]} as committed"
                )

    def _note_cut(self, truth: PartitionTruth, copy: Copy, replica: Replica) -> None:
        if copy.log:
            copy.cut_must_keep = copy.batches[: shared_length(copy.batches, truth.committed)]
            copy.dropping_in = replica.state.leader_epoch
            # A follower of a deposed leader may cut what others commit later, which does no harm.
            if replica.state.leader_epoch != truth.stored.leader_epoch:
                copy.cut_excuse = Excuse.DEPOSED_LEADER
            # What it deleted or compacted for the sake of lost records can only be copied again.
            elif any(
                batch.lost_in is not None and cut_empties(copy.log, batch.header.base_offset)
                for batch in copy.batches
            ):
                copy.cut_excuse = Excuse.COMPACTED_FOR_LOST_RECORD
        copy.log = None

    def saw_full_truncation(self, machine: Machine, name: str) -> None:
        """Only a replica that lacks records which have been deleted may drop its whole log."""
        for truth in self.partitions.values():
            if truth.name == name and (copy := truth.copies.get(machine.id)):
                is_behind = truth.missing(machine.id) or any(
                    lost not in copy.batches for lost in truth.losses
                )
                if is_behind and (truth.is_compacted or truth.deleted_below):
                    copy.cut_excuse = Excuse.FULL_TRUNCATION

    def saw_retirement(self, machine: Machine, name: str) -> None:
        assert machine.run is not None
        for topic, index, state in machine.run.broker.services.image.partitions():
            copy = self.partitions[topic.id, index].copies.get(machine.id)
            if copy and name == f"{topic.name}-{index}":
                copy.dropping_in = state.leader_epoch

    def _read(self, machine: Machine, run: Run, truth: PartitionTruth, log: Log) -> None:
        copy = truth.copies[machine.id]
        truth.deleted_below = max(truth.deleted_below, log.start_offset)
        if copy.has_only_grown(log):
            if log.end_offset != copy.end_offset:
                truth.extend(machine.id, copy.unread(machine.files, log))
            return
        must_keep, copy.cut_must_keep = copy.cut_must_keep, []
        excuse, copy.cut_excuse = copy.cut_excuse, None
        base, lost = log.segments[0].base_offset, copy.lost_records()
        copy.batches, copy.stored = truth.history_through(log.epochs.epoch_at(base - 1), base), []
        if copy.end_offset != base or (base and not copy.batches[-1].was_committed):
            truth.broke(
                Guarantee.COMMITTED_READS, f"broker {machine.id} deleted uncommitted records"
            )
        truth.extend(machine.id, copy.unread(machine.files, log))
        truth.note_dropped(machine.id, lost)
        if must_keep:
            truth.checking(Guarantee.SAFE_TRUNCATION)
        if (length := shared_length(copy.batches, must_keep)) < len(must_keep):
            truth.broke(
                Guarantee.SAFE_TRUNCATION,
                f"broker {machine.id} cut the committed {must_keep[length]}",
                excuse,
            )
        self._check_derived(machine.id, run, truth, log)
        truth.check_candidates()

    def _check_derived(self, broker: int, run: Run, truth: PartitionTruth, log: Log) -> None:
        expiry = run.broker.services.config.producer_id_expiration_ms * MS
        derived.check_epochs(truth, broker, log)
        derived.check_producers(truth, broker, log, may_expire=expiry < 2 * self._scheduler.now)
        if truth.is_compacted:
            derived.check_keys(truth, broker, log)

    def _watch(self, machine: Machine, run: Run, key: Key, leader: Leader) -> None:
        truth = self.partitions[key]
        if self._leading_runs.setdefault((key, leader.epoch), run.incarnation) != run.incarnation:
            truth.broke(Guarantee.ONE_LEADER, f"two processes led in epoch {leader.epoch}")
        truth.commit(machine.id, leader.epoch, leader.progress.high_watermark)
        leader.commit_watchers[partial(self._saw_commit, machine, run, key, leader)] = None

    def _saw_commit(self, machine: Machine, run: Run, key: Key, leader: Leader) -> None:
        if leader.resigned or machine.run is not run:
            return
        truth, image = self.partitions[key], run.broker.services.image
        self._read(machine, run, truth, leader.log)
        truth.commit(machine.id, leader.epoch, leader.progress.high_watermark)
        if truth.is_deleted:
            return
        if leader.epoch != truth.stored.leader_epoch:
            self._trace.count("commit by a deposed leader")
            return
        isr = leader.state.isr
        if len(isr) < image.min_isr(image.topics[key[0]], leader.state):
            truth.broke(Guarantee.COMMIT_SET, f"broker {machine.id} committed with the ISR {isr}")
        truth.check_commit_set(machine.id)

    def harm_disk(self, machine: Machine, act: Callable[[], object], harm: Harm) -> None:
        if self._machines[machine.id] is not machine:
            return
        held = [(t, c) for t in self.partitions.values() if (c := t.copies.get(machine.id))]
        for truth, copy in held:
            self._note_what_is_gone(machine, truth)  # By a cut that the process did not finish.
            if harm is Harm.LOST_FILES:  # Tails that it had yet to report are gone too.
                truth.thrown_away |= {
                    cut: True for cut in truth.thrown_away if cut[1] == machine.id
                }
            copy.log, copy.cut_must_keep = None, []
        act()
        for truth, copy in held:
            had = copy.batches
            if copy.forget_what_is_gone(machine.files):
                truth.budget.spend(machine.id, synced_too=harm is Harm.LOST_FILES)
                if harm is Harm.FAILED_FSYNC:
                    truth.dropped_by_fsync.update(had[len(copy.batches) :])

    def _note_what_is_gone(self, machine: Machine, truth: PartitionTruth) -> None:
        copy = truth.copies[machine.id]
        lost = copy.lost_records()
        copy.forget_what_is_gone(machine.files)
        truth.note_dropped(machine.id, lost)

    # After the faults

    def ledger_omissions(self) -> Iterator[tuple[PartitionTruth, str, Excuse | None]]:
        for key, truth in self.live_partitions():
            for broker in [b for b in truth.copies if b not in truth.stored.replicas]:
                self._note_what_is_gone(self._machines[broker], truth)
            for detail, excuse in omissions(self.image.ledger, key, truth):
                yield truth, detail, excuse

    def check_ledger(self) -> None:
        for _, truth in self.live_partitions():
            for _ in (*truth.thrown_away, *truth.given_up):
                truth.checking(Guarantee.LEDGER)
            if not all(truth.thrown_away.values()):
                self._trace.count("lost records found in the ledger")
        for truth, detail, excuse in self.ledger_omissions():
            truth.broke(Guarantee.LEDGER, detail, excuse)

    def unhealed(self) -> str:
        """What still keeps the cluster from being whole."""
        for broker, machine in self._machines.items():
            if not (machine.run and self.image.is_running(broker) and self.is_registered(broker)):
                return f"broker {broker} is not running"
        for _, truth in self.live_partitions():
            state = truth.stored
            if state.isr != state.replicas:
                return f"{truth.name} has leader {state.leader} and the ISR {state.isr}"
            if state.move:
                return f"{truth.name} is still moving to {state.destination}"
            for broker, left in truth.copies.items():
                if broker not in state.replicas and self._machines[broker].files.find(left.folder):
                    return f"{truth.name} has moved, and broker {broker} keeps its copy"
            for broker in state.replicas:
                copy = truth.copies.get(broker)
                if copy is None or copy.log is None or copy.batches != truth.committed:
                    return f"{truth.name} on broker {broker} is not what was committed"
        return ""

    def check_files(self) -> None:
        for _, truth in self.live_partitions():
            contents = []
            for broker in truth.stored.replicas:
                machine, copy = self._machines[broker], truth.copies[broker]
                assert machine.run is not None and copy.log is not None
                self._read(machine, machine.run, truth, copy.log)
                self._check_derived(broker, machine.run, truth, copy.log)
                derived.check_index(truth, broker, copy.log)
                contents.append(segment_files(machine.files, copy.folder))
            # Each replica compacts by itself, and one that has deleted everything rolls early.
            has_deletions = truth.is_compacted or truth.deleted_below
            truth.checking(Guarantee.LOG_MATCHING)
            if any(content != contents[0] for content in contents):
                truth.broke(
                    Guarantee.LOG_MATCHING,
                    "its replicas' files are not identical",
                    Excuse.OWN_SEGMENTS if has_deletions else None,
                )
