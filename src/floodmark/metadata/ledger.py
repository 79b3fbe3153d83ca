"""The loss ledger: elections that may have lost committed records, and the truncated tails.

It is part of the image, and so of the stored format. The records themselves stay on the disks of
the replicas that truncated them.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from floodmark.metadata.model import LogReport, LossMark, PartitionState, Topic
from floodmark.protocol.ids import TopicIdPartition
from floodmark.replication.rules.trust import may_be_complete

MAX_ENTRIES = 10_000
MAX_REPLAYS = 100  # One entry may be replayed this often.


class Span(NamedTuple):
    """Records of one leader epoch. The epoch and an offset name one record for ever."""

    epoch: int
    first_offset: int
    end_offset: int


class SavedRange(msgspec.Struct, frozen=True):
    """The records of one leader epoch, in a truncated tail that one broker saved."""

    broker: int
    tail: str
    position: int
    size: int
    span: Span
    records: int  # Transaction markers are not counted.
    kept: bool = True  # This is false once the saved tail has expired.
    aborted: int = 0
    undecided: int = 0
    committed: bool = False  # The broker knew that they were committed. Format 3 added this.


class Election(msgspec.Struct, frozen=True):
    leader_epoch: int
    winner: LogReport
    unclean: bool
    # The election may have lost records. This is false once the winner is known to hold all of a
    # replica that was complete, and that has kept its page cache and its disk.
    suspect: bool
    # A replica knew the records between these offsets to be committed, and the winner lacked them.
    # That is a loss even if no copy of them is ever found. Format 3 added this.
    lost: tuple[int, int] | None = None


class Replay(msgspec.Struct, frozen=True):
    """Lost records are being produced again. This is stored first, so a retry can find them."""

    topic_id: bytes
    partition: int
    producer_id: int
    from_offset: int
    spans: tuple[Span, ...]
    skipped: tuple[Span, ...] = ()  # The partition has these already.
    done: bool = False


class Loss(msgspec.Struct, frozen=True):
    id: str
    topic_id: bytes
    topic: str
    partition: int
    time_ms: int
    election: Election | None = None  # This is None if no election explains the truncation.
    awaiting: tuple[int, ...] = ()  # These brokers may still have lost records in their logs.
    # A witness is an awaited broker that held every committed record before the election. If one
    # returns with its data and truncates nothing, the election has lost nothing.
    witnesses: tuple[int, ...] = ()
    saved_ranges: tuple[SavedRange, ...] = msgspec.field(default=(), name="pieces")
    replays: tuple[Replay, ...] = ()

    @property
    def is_serious(self) -> bool:
        if self.election is None:
            return any(saved.committed for saved in self.saved_ranges)
        return self.election.suspect or bool(self.election.lost or self.saved_ranges)


def loss_id(key: TopicIdPartition, epoch: int, *, of_election: bool) -> str:
    """Every broker that truncates the same records computes the same id for their entry."""
    topic_id, partition = key
    text = b"%d %d %d" % (partition, epoch, of_election)
    return hashlib.sha256(topic_id + text).hexdigest()[:12]


def of_election(topic: Topic, index: int, before: PartitionState, mark: LossMark) -> Loss:
    """`before` is the leaderless state that the election ended."""
    reports = {report.broker: report for report in before.reports}
    # A snapshot of format 1 has only the mark.
    winner = reports.get(mark.leader) or LogReport(
        mark.leader, ((mark.leader_epoch, mark.end_offset),), mark.end_offset
    )
    awaiting = tuple(
        r for r in before.replicas if not (r in reports and winner.contains(reports[r]))
    )
    complete = [r for r in (*before.elr, *before.last_known_elr) if may_be_complete(before, r)]
    suspect = not any(r in reports and winner.contains(reports[r]) for r in complete)
    return Loss(
        loss_id((topic.id, index), mark.leader_epoch, of_election=True),
        topic.id,
        topic.name,
        index,
        mark.time_ms,
        Election(
            mark.leader_epoch, winner, mark.unclean, suspect, _lost_by(winner, before.reports)
        ),
        awaiting,
        tuple(r for r in complete if r in awaiting) if reports else (),
    )


def _lost_by(winner: LogReport, reports: Iterable[LogReport]) -> tuple[int, int] | None:
    missed = [r.committed for r in reports if r.committed and not winner.holds(r.committed)]
    if not missed:
        return None
    epoch, end, log_start = max(missed)
    shared = max((last for each, last in winner.epoch_ends if each <= epoch), default=0)
    first = max(shared, log_start)
    return (first, end) if first < end else None


def election_that_lost(elections: Sequence[Election], epoch: int, offset: int) -> Election | None:
    """Return the election that lost a truncated record, or None if it was never committed."""
    # Every later election counts, since others may have followed before the replica truncated.
    later = [each for each in elections if each.leader_epoch > epoch]
    certain = (each for each in later if offset >= each.winner.lacks_from(epoch))
    possible = (each for each in later if each.winner.omits(epoch))
    return next(certain, None) or next(possible, None)


def first_lost_offset(elections: Sequence[Election], log: Iterable[Span]) -> int | None:
    """Return where a log begins to hold records that an election lost, and none brought back."""
    for epoch, first, end in log:
        lost_from = end
        for each in elections:
            if each.leader_epoch > epoch:
                lacking = max(each.winner.lacks_from(epoch), first)
                lost_from = min(lost_from, lacking) if each.winner.omits(epoch) else lacking
        if lost_from < end:
            return lost_from
    return None


class Ledger:
    def __init__(self, losses: Iterable[Loss] = ()) -> None:
        self._fill(losses)

    def _fill(self, losses: Iterable[Loss]) -> None:
        self.losses: dict[str, Loss] = {}  # The oldest entry comes first.
        self._elections: dict[TopicIdPartition, tuple[Election, ...]] = {}
        self._awaited: dict[str, None] = {}
        for loss in losses:
            self._insert(loss)

    def elections(self, key: TopicIdPartition) -> tuple[Election, ...]:
        return self._elections.get(key, ())

    def awaiting(self, broker: int) -> list[Loss]:
        return [self.losses[id] for id in self._awaited if broker in self.losses[id].awaiting]

    def was_lost_again_by(self, loss: Loss) -> bool:
        """True if its election lost records of an earlier entry, which had come back since."""
        key, election = (loss.topic_id, loss.partition), loss.election
        if election is None:
            return False
        earlier = [
            each for each in self.elections(key) if each.leader_epoch < election.leader_epoch
        ]
        entries = (
            self.losses[loss_id(key, each.leader_epoch, of_election=True)] for each in earlier
        )
        return any(
            max(first, election.winner.lacks_from(epoch))
            < min(end, earlier[-1].winner.lacks_from(epoch))
            for entry in entries
            for epoch, first, end in (saved.span for saved in entry.saved_ranges)
        )

    def tails_of(self, broker: int) -> list[str]:
        saved_ranges = (saved for loss in self.losses.values() for saved in loss.saved_ranges)
        return list(dict.fromkeys(p.tail for p in saved_ranges if p.broker == broker and p.kept))

    def add(self, loss: Loss) -> None:
        self._insert(loss)
        if len(self.losses) > MAX_ENTRIES:
            # A tenth goes at once, or a full ledger would be sorted for every entry.
            by_worth = sorted(self.losses.values(), key=lambda each: each.is_serious)
            dropped = dict.fromkeys(each.id for each in by_worth[: MAX_ENTRIES // 10])
            self._fill([each for each in self.losses.values() if each.id not in dropped])

    def _insert(self, loss: Loss) -> None:
        self.losses[loss.id] = loss
        if loss.election:
            key = loss.topic_id, loss.partition
            self._elections[key] = (*self.elections(key), loss.election)
        if loss.awaiting:
            self._awaited[loss.id] = None

    def file(self, blank: Loss, saved: SavedRange) -> None:
        """`blank` becomes the entry if there is none of its id. A repeat changes nothing."""
        loss = self.losses.get(blank.id)
        if loss is None:
            self.add(replace(blank, saved_ranges=(saved,)))
        elif saved not in loss.saved_ranges:
            self.losses[loss.id] = replace(loss, saved_ranges=(*loss.saved_ranges, saved))

    def drop_witness(self, broker: int) -> None:
        """The broker may have lost data, so it proves nothing by truncating no records."""
        for loss in self.awaiting(broker):
            witnesses = tuple(each for each in loss.witnesses if each != broker)
            self.losses[loss.id] = replace(loss, witnesses=witnesses)

    def confirm_reported(self, id: str, broker: int, *, sure: bool) -> None:
        """`sure` says that the broker could read, and so has reported, all that it truncated."""
        loss = self.losses.get(id)
        if sure and loss and loss.election and broker in loss.witnesses:
            self.losses[id] = replace(loss, election=replace(loss.election, suspect=False))
        self._stop_awaiting(id, broker)

    def _stop_awaiting(self, id: str, *brokers: int) -> None:
        if loss := self.losses.get(id):
            awaiting = tuple(each for each in loss.awaiting if each not in brokers)
            self.losses[id] = replace(loss, awaiting=awaiting)
            if not awaiting:
                self._awaited.pop(id, None)

    def drop_tails(self, broker: int, tails: Iterable[str]) -> None:
        gone = frozenset(tails)
        for loss in self.losses.values():
            saved_ranges = tuple(
                replace(p, kept=False) if p.broker == broker and p.tail in gone else p
                for p in loss.saved_ranges
            )
            if saved_ranges != loss.saved_ranges:
                self.losses[loss.id] = replace(loss, saved_ranges=saved_ranges)

    def note_replay(self, id: str, replay: Replay) -> None:
        loss = self.losses[id]
        others = (each for each in loss.replays if each.producer_id != replay.producer_id)
        self.losses[id] = replace(loss, replays=(*others, replay))

    def forget_broker(self, broker: int) -> None:
        for loss in self.awaiting(broker):
            self._stop_awaiting(loss.id, broker)
        self.drop_tails(broker, self.tails_of(broker))

    def forget_topic(self, topic_id: bytes) -> None:
        """The topic's logs are erased, so no more tails will come. Saved ones stay."""
        for loss in [self.losses[id] for id in self._awaited]:
            if loss.topic_id == topic_id:
                self._stop_awaiting(loss.id, *loss.awaiting)
