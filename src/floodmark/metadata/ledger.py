"""The loss ledger: elections that may have lost committed records, and the tails that were cut.

It is part of the image, and so of the stored format. The records themselves stay on the disks of
the replicas that cut them.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from floodmark.metadata.model import Committed, LogReport, LossMark, PartitionState, Topic
from floodmark.protocol.ids import TopicIdPartition

MAX_ENTRIES = 10_000
MAX_REPLAYS = 100  # Of one entry.


class Span(NamedTuple):
    """Records of one leader epoch. The epoch and an offset name one record for ever."""

    epoch: int
    first_offset: int
    end_offset: int


class SavedRange(msgspec.Struct, frozen=True):
    """A stretch of a tail that one broker saved."""

    broker: int
    tail: str
    position: int
    size: int
    span: Span
    records: int  # Without markers.
    kept: bool = True
    aborted: int = 0
    undecided: int = 0
    committed: bool = False  # Format 3: its broker knew it to be committed, whatever elections say.


class Election(msgspec.Struct, frozen=True):
    leader_epoch: int
    winner: LogReport
    unclean: bool
    # False if a replica that was complete is known to have kept its page cache and its disk.
    suspect: bool
    # Format 3: the first and the end offset of what a replica knew to be committed, and the winner
    # lacked. This is a loss even if no copy of it is ever found.
    lost: tuple[int, int] | None = None


class Replay(msgspec.Struct, frozen=True):
    """Written before its records, so that a second attempt can find those of the first."""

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
    election: Election | None = None  # None: a tail that was never committed.
    awaiting: tuple[int, ...] = ()  # Brokers that may still hold some of it in their logs.
    # Those of them that were complete. If one returns intact and cuts nothing, nothing was lost.
    witnesses: tuple[int, ...] = ()
    pieces: tuple[SavedRange, ...] = ()
    replays: tuple[Replay, ...] = ()

    @property
    def is_serious(self) -> bool:
        if self.election is None:
            return any(piece.committed for piece in self.pieces)
        return self.election.suspect or bool(self.election.lost or self.pieces)


def loss_id(key: TopicIdPartition, epoch: int, *, of_election: bool) -> str:
    """The same on every broker, so that all who cut the same records name the same entry."""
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
    complete = [
        r for r in (*before.elr, *before.last_known_elr) if r not in before.possibly_lost_data
    ]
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
    missed = [r.committed for r in reports if r.committed and not holds(winner, r.committed)]
    if not missed:
        return None
    epoch, end, log_start = max(missed)
    shared = max((last for each, last in winner.epoch_ends if each <= epoch), default=0)
    first = max(shared, log_start)
    return (first, end) if first < end else None


def holds(log: LogReport, committed: Committed) -> bool:
    return committed.high_watermark <= lacks_from(log, committed.epoch)


def lacks_from(winner: LogReport, epoch: int) -> int:
    """The offset from which the winner certainly lacked the records of this epoch."""
    if _is_unreported(winner, epoch):
        return winner.known_from
    return dict(winner.epoch_ends).get(epoch, 0)


def _is_unreported(winner: LogReport, epoch: int) -> bool:
    return bool(winner.epoch_ends) and epoch < winner.epoch_ends[0][0]


def election_that_lost(elections: Sequence[Election], epoch: int, offset: int) -> Election | None:
    """The election that lost a record which was cut. None: it was never committed."""
    # Not only the election that the cut was made under: a clean one may have followed.
    later = [each for each in elections if each.leader_epoch > epoch]
    certain = (each for each in later if offset >= lacks_from(each.winner, epoch))
    possible = (each for each in later if _is_unreported(each.winner, epoch))
    return next(certain, None) or next(possible, None)


def first_lost_offset(elections: Sequence[Election], log: Iterable[Span]) -> int | None:
    """Where a log begins to hold records that an election gave up and none brought back."""
    for epoch, first, end in log:
        disowned = end
        for each in elections:
            if each.leader_epoch > epoch:
                lacking = max(lacks_from(each.winner, epoch), first)
                disowned = min(disowned, lacking) if _is_unreported(each.winner, epoch) else lacking
        if disowned < end:
            return disowned
    return None


class Ledger:
    def __init__(self, losses: Iterable[Loss] = ()) -> None:
        self._fill(losses)

    def _fill(self, losses: Iterable[Loss]) -> None:
        self.losses: dict[str, Loss] = {}  # Oldest first.
        self._elections: dict[TopicIdPartition, tuple[Election, ...]] = {}
        self._unsettled: dict[str, None] = {}
        for loss in losses:
            self._insert(loss)

    def elections(self, key: TopicIdPartition) -> tuple[Election, ...]:
        return self._elections.get(key, ())

    def awaiting(self, broker: int) -> list[Loss]:
        return [self.losses[id] for id in self._unsettled if broker in self.losses[id].awaiting]

    def was_lost_again_by(self, loss: Loss) -> bool:
        """True if its election gave up records that had come back, and an earlier entry has."""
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
            max(first, lacks_from(election.winner, epoch))
            < min(end, lacks_from(earlier[-1].winner, epoch))
            for entry in entries
            for epoch, first, end in (piece.span for piece in entry.pieces)
        )

    def tails_of(self, broker: int) -> list[str]:
        pieces = (piece for loss in self.losses.values() for piece in loss.pieces)
        return list(dict.fromkeys(p.tail for p in pieces if p.broker == broker and p.kept))

    def add(self, loss: Loss) -> None:
        self._insert(loss)
        if len(self.losses) > MAX_ENTRIES:
            # A tenth at once, or a full ledger would be sorted for every entry.
            by_worth = sorted(self.losses.values(), key=lambda each: each.is_serious)
            dropped = dict.fromkeys(each.id for each in by_worth[: MAX_ENTRIES // 10])
            self._fill([each for each in self.losses.values() if each.id not in dropped])

    def _insert(self, loss: Loss) -> None:
        self.losses[loss.id] = loss
        if loss.election:
            key = loss.topic_id, loss.partition
            self._elections[key] = (*self.elections(key), loss.election)
        if loss.awaiting:
            self._unsettled[loss.id] = None

    def file(self, blank: Loss, piece: SavedRange) -> None:
        """`blank` becomes the entry if there is none of its id. A repeat changes nothing."""
        loss = self.losses.get(blank.id)
        if loss is None:
            self.add(replace(blank, pieces=(piece,)))
        elif piece not in loss.pieces:
            self.losses[loss.id] = replace(loss, pieces=(*loss.pieces, piece))

    def doubt(self, broker: int) -> None:
        """It may have lost data, so its silence no longer proves anything."""
        for loss in self.awaiting(broker):
            witnesses = tuple(each for each in loss.witnesses if each != broker)
            self.losses[loss.id] = replace(loss, witnesses=witnesses)

    def hear_from(self, id: str, broker: int, *, sure: bool) -> None:
        loss = self.losses.get(id)
        if sure and loss and loss.election and broker in loss.witnesses:
            self.losses[id] = replace(loss, election=replace(loss.election, suspect=False))
        self._stop_awaiting(id, broker)

    def _stop_awaiting(self, id: str, *brokers: int) -> None:
        if loss := self.losses.get(id):
            awaiting = tuple(each for each in loss.awaiting if each not in brokers)
            self.losses[id] = replace(loss, awaiting=awaiting)
            if not awaiting:
                self._unsettled.pop(id, None)

    def drop_tails(self, broker: int, tails: Iterable[str]) -> None:
        gone = frozenset(tails)
        for loss in self.losses.values():
            pieces = tuple(
                replace(p, kept=False) if p.broker == broker and p.tail in gone else p
                for p in loss.pieces
            )
            if pieces != loss.pieces:
                self.losses[loss.id] = replace(loss, pieces=pieces)

    def note_replay(self, id: str, replay: Replay) -> None:
        loss = self.losses[id]
        others = (each for each in loss.replays if each.producer_id != replay.producer_id)
        self.losses[id] = replace(loss, replays=(*others, replay))

    def forget_broker(self, broker: int) -> None:
        for loss in self.awaiting(broker):
            self._stop_awaiting(loss.id, broker)
        self.drop_tails(broker, self.tails_of(broker))

    def forget_topic(self, topic_id: bytes) -> None:
        """Its logs are erased, so no more of its tails will come. Saved ones stay."""
        for loss in [self.losses[id] for id in self._unsettled]:
            if loss.topic_id == topic_id:
                self._stop_awaiting(loss.id, *loss.awaiting)
