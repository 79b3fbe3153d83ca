"""Keeps the loss ledger in step with the tails on this broker's disk.

It works from the disk, not from what this process remembers, so a crash between a cut and its
report loses nothing. Every record that it appends may safely land twice.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from floodmark.log.log import Log
from floodmark.log.tails import COMMITTED, SavedTails, Tail
from floodmark.losses.outcomes import Outcome, Outcomes, span_of
from floodmark.metadata.elections import MAX_PARTITIONS_PER_ENTRY
from floodmark.metadata.ledger import (
    Election,
    Loss,
    SavedRange,
    Span,
    election_that_lost,
    first_lost_offset,
    loss_id,
)
from floodmark.metadata.metadata_log import OutcomeUnknownError
from floodmark.metadata.records import ConfirmLossReported, DropTails, FileSavedRange, Record
from floodmark.protocol.batch import BatchHeader, is_intact
from floodmark.protocol.ids import TopicIdPartition, id_from_text
from floodmark.protocol.markers import read_marker
from floodmark.replication.context import Context
from floodmark.replication.partition import Partition
from floodmark.storage.log_dirs import LogDir
from floodmark.storage.log_manager import Storage

RECHECK_MS = 1000


class LossReporter:
    def __init__(
        self,
        context: Context,
        storage: Storage,
        replica_of: Callable[[TopicIdPartition], Partition | None],
        await_folders: Callable[[], Awaitable[None]],
    ) -> None:
        self._metadata_log = context.metadata_log
        self._clock = context.host.clock
        self._in_worker = context.host.workers.run
        self._me = context.config.broker_id
        self._storage = storage
        self._volumes = storage.volumes
        self._replica_of = replica_of
        self._await_folders = await_folders
        self._illegible: set[TopicIdPartition] = set()  # Partitions with a tail that is damaged.

    def notice(self) -> None:
        """Call when the image has changed."""
        if self._metadata_log.image.ledger.awaiting(self._me):
            self._storage.tails_changed.ring()

    async def run(self) -> None:
        while True:
            await self._report()
            is_awaited = bool(self._metadata_log.image.ledger.awaiting(self._me))
            await self._storage.tails_changed.wait(RECHECK_MS if is_awaited else None)

    async def _report(self) -> None:
        ledger = self._metadata_log.image.ledger
        # In this order: what has left a log by now is among the tails that are listed next.
        settled = [
            (loss, self._volumes_for(loss))
            for loss in ledger.awaiting(self._me)
            if self._is_rid_of(loss)
        ]
        listed = ledger.tails_of(self._me)
        await self._await_folders()
        surveyed = {volume: await self._survey(volume) for volume in self._volumes}
        filed = [
            ConfirmLossReported(loss.id, self._me, self._has_filed_all_under(loss))
            for loss, among in settled
            if all(surveyed[v] is not None for v in among)
        ]
        is_gone = [
            name
            for name in listed
            if all(names is not None and name not in names for names in surveyed.values())
        ]
        await self._append([*(DropTails(self._me, (name,)) for name in is_gone), *filed])

    def _has_filed_all_under(self, loss: Loss) -> bool:
        """If not, an entry without records is no proof that the election was harmless."""
        is_legible = (loss.topic_id, loss.partition) not in self._illegible
        return is_legible and not self._metadata_log.image.ledger.was_lost_again_by(loss)

    async def _survey(self, volume: LogDir) -> frozenset[str] | None:
        """Files its new tails, and names all. None if the directory cannot tell."""
        if not volume.trouble:
            with self._volumes.guard(volume):
                names, unfiled = await self._in_worker(volume.directory.tails.survey)
                for name, tail in unfiled.items():
                    await self._file(volume.directory.tails, name, tail)
                if unfiled:
                    await self._storage.expire_tails()
                return None if volume.trouble else names
        return None

    def _volumes_for(self, loss: Loss) -> list[LogDir]:
        replica = self._replica_of((loss.topic_id, loss.partition))
        return [self._storage.volume_of(replica.folder)] if replica else list(self._volumes)

    def _is_rid_of(self, loss: Loss) -> bool:
        key = loss.topic_id, loss.partition
        replica = self._replica_of(key)
        if replica is None:
            return self._volumes.are_all_usable
        log: Log | None = replica.log
        # A log that has rejoined the ISR matches the leader's, even if the winner had lost the
        # epochs of its deleted records, and so reported none for those that this log still has.
        if log is None or (
            self._me not in replica.state.isr
            and self._storage.first_lost_offset(key, log) is not None
        ):
            return False
        return loss.election is None or not _may_be_lost_again(log, loss.election, replica)

    async def _file(self, tails: SavedTails, name: str, tail: Tail) -> None:
        topic, _, partition = tail.folder.rpartition("-")
        key = id_from_text(tail.topic_id), int(partition)
        elections = self._metadata_log.image.ledger.elections(key)
        sort = partial(_sort_out, tails, name, tail, key, elections, self._me)
        now_ms = self._clock.wall_ms()
        pieces = await self._in_worker(sort)
        if sum(piece.size for _, piece in pieces) < tail.size:
            self._illegible.add(key)
        if tail.cause == COMMITTED and self._metadata_log.image.format >= 3:
            pieces = [(id, replace(piece, committed=True)) for id, piece in pieces]
        await self._append(
            [FileSavedRange(Loss(id, key[0], topic, key[1], now_ms), piece) for id, piece in pieces]
        )
        await self._in_worker(partial(tails.mark_filed, name))

    async def _append(self, records: Sequence[Record]) -> None:
        while some := records[:MAX_PARTITIONS_PER_ENTRY]:
            try:
                await self._metadata_log.propose(lambda _: some)
            except OutcomeUnknownError:
                continue
            records = records[len(some) :]


def _may_be_lost_again(log: Log, election: Election, replica: Partition) -> bool:
    """True if a later election brought back what this one gave up, and it cannot commit again yet.

    Until then a candidate may lack it, and would still pass for complete.
    """
    stretches = log.epochs.stretches(log.start_offset, log.end_offset)
    brought_back = first_lost_offset([election], (Span(*each) for each in stretches))
    return brought_back is not None and replica.is_below_min_isr


def _sort_out(
    tails: SavedTails,
    name: str,
    tail: Tail,
    key: TopicIdPartition,
    elections: Sequence[Election],
    broker: int,
) -> list[tuple[str, SavedRange]]:
    """Each stretch of a tail, with the entry that it belongs to. Blocking."""

    def origin(batch: tuple[int, BatchHeader]) -> tuple[int, int | None]:
        _, header = batch
        culprit = election_that_lost(elections, header.leader_epoch, header.last_offset)
        return header.leader_epoch, culprit.leader_epoch if culprit else None

    found = []
    outcomes: defaultdict[str, Outcomes] = defaultdict(Outcomes)
    for (epoch, lost_in), batches in groupby(tails.headers(name, tail), origin):
        id = loss_id(key, epoch if lost_in is None else lost_in, of_election=lost_in is not None)
        piece, in_transactions = None, []
        for position, header in batches:
            piece = _extended(
                piece or SavedRange(broker, name, position, 0, span_of(header), 0), header
            )
            marker = tails.read(name, position, header.size) if header.is_control else b""
            is_legible = len(marker) == header.size and is_intact(memoryview(marker), header)
            outcomes[id].note(header, commit=is_legible and read_marker(marker).commit)
            in_transactions += [header] if header.is_transactional else []
        assert piece is not None
        found.append((id, piece, in_transactions))
    return [(id, _judged(piece, headers, outcomes[id])) for id, piece, headers in found]


def _extended(piece: SavedRange, header: BatchHeader) -> SavedRange:
    return replace(
        piece,
        size=piece.size + header.size,
        span=piece.span._replace(end_offset=header.next_offset),
        records=piece.records + (0 if header.is_control else header.record_count),
    )


def _judged(piece: SavedRange, headers: list[BatchHeader], outcomes: Outcomes) -> SavedRange:
    def count(outcome: Outcome) -> int:
        return sum(each.record_count for each in headers if outcomes.of(each) == outcome)

    return replace(piece, aborted=count("aborted"), undecided=count("undecided"))
