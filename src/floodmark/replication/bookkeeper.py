"""Keeps the loss ledger in step with the tails on this broker's disk.

It works from the disk, not from what this process remembers, so a crash between a cut and its
report loses nothing. Every record that it appends may safely land twice.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from itertools import groupby

from floodmark.log.log import Log
from floodmark.log.tails import SavedTails, Tail
from floodmark.metadata.elections import MAX_PARTITIONS_PER_ENTRY
from floodmark.metadata.journal import OutcomeUnknownError
from floodmark.metadata.ledger import Election, Key, Loss, Piece, Span, blame, loss_id
from floodmark.metadata.records import DropTails, FilePiece, Record, SettleLoss
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.ids import id_from_text
from floodmark.replication.context import Context
from floodmark.replication.replica import Replica
from floodmark.replication.storage import Storage

RECHECK_MS = 1000


class Bookkeeper:
    def __init__(
        self,
        context: Context,
        storage: Storage,
        replica_of: Callable[[Key], Replica | None],
        await_folders: Callable[[], Awaitable[None]],
    ) -> None:
        self._journal = context.journal
        self._clock = context.host.clock
        self._in_worker = context.host.workers.run
        self._me = context.config.broker_id
        self._storage = storage
        self._tails = storage.directory.tails
        self._replica_of = replica_of
        self._await_folders = await_folders

    def notice(self) -> None:
        """Call when the image has changed."""
        if self._journal.image.ledger.awaiting(self._me):
            self._storage.tails_changed.ring()

    async def run(self) -> None:
        while True:
            await self._report()
            is_awaited = bool(self._journal.image.ledger.awaiting(self._me))
            await self._storage.tails_changed.wait(RECHECK_MS if is_awaited else None)

    async def _report(self) -> None:
        ledger = self._journal.image.ledger
        # In this order: what has left a log by now is among the tails that are listed next.
        settled = [loss.id for loss in ledger.awaiting(self._me) if self._is_rid_of(loss)]
        listed = ledger.tails_of(self._me)
        await self._await_folders()
        names, unfiled = await self._in_worker(self._tails.survey)
        for name, tail in unfiled.items():
            await self._file(name, tail)
        if unfiled:
            await self._storage.expire_tails()
        gone = [DropTails(self._me, (name,)) for name in listed if name not in names]
        await self._append([*gone, *(SettleLoss(id, self._me) for id in settled)])

    def _is_rid_of(self, loss: Loss) -> bool:
        key = loss.topic_id, loss.partition
        replica = self._replica_of(key)
        if replica is None:
            return True
        log: Log | None = replica.log
        return log is not None and self._storage.first_disowned(key, log) is None

    async def _file(self, name: str, tail: Tail) -> None:
        topic, _, partition = tail.folder.rpartition("-")
        key = id_from_text(tail.topic_id), int(partition)
        elections = self._journal.image.ledger.elections(key)
        sort = partial(_sort_out, self._tails, name, tail, key, elections, self._me)
        now_ms = self._clock.wall_ms()
        await self._append(
            [
                FilePiece(Loss(id, key[0], topic, key[1], now_ms), piece)
                for id, piece in await self._in_worker(sort)
            ]
        )
        await self._in_worker(partial(self._tails.mark_filed, name))

    async def _append(self, records: Sequence[Record]) -> None:
        while some := records[:MAX_PARTITIONS_PER_ENTRY]:
            try:
                await self._journal.propose(lambda _: some)
            except OutcomeUnknownError:
                continue
            records = records[len(some) :]


def _sort_out(
    tails: SavedTails, name: str, tail: Tail, key: Key, elections: Sequence[Election], broker: int
) -> list[tuple[str, Piece]]:
    """Each stretch of a tail, with the entry that it belongs to. Blocking."""

    def origin(batch: tuple[int, BatchHeader]) -> tuple[int, int | None]:
        _, header = batch
        culprit = blame(elections, header.leader_epoch, header.last_offset)
        return header.leader_epoch, culprit.leader_epoch if culprit else None

    found = []
    for (epoch, lost_in), batches in groupby(tails.headers(name, tail), origin):
        id = loss_id(key, epoch if lost_in is None else lost_in, of_election=lost_in is not None)
        found.append((id, _piece(broker, name, batches)))
    return found


def _piece(broker: int, tail: str, batches: Iterable[tuple[int, BatchHeader]]) -> Piece:
    rest = iter(batches)
    position, first = next(rest)
    size, records, end = first.size, first.record_count, first.next_offset
    for _, header in rest:
        size, records, end = size + header.size, records + header.record_count, header.next_offset
    span = Span(first.leader_epoch, first.base_offset, end)
    return Piece(broker, tail, position, size, span, records)
