"""Keeps the loss ledger in step with the truncated tails on this broker's disks.

It works from the disks, and not from what this process remembers, so a crash between a truncation
and its report loses nothing. Every record that it appends may safely be stored twice.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from floodmark.host.broker_host import BrokerHost
from floodmark.log.log import Log
from floodmark.log.tails import COMMITTED, SavedTails, Tail
from floodmark.losses.saved_ranges import divide_tail
from floodmark.metadata.elections import MAX_PARTITIONS_PER_ENTRY
from floodmark.metadata.ledger import (
    Election,
    Loss,
    Span,
    first_lost_offset,
)
from floodmark.metadata.metadata_log import MetadataLog, OutcomeUnknownError
from floodmark.metadata.records import (
    ConfirmLossReported,
    DropTails,
    FileSavedRange,
    MetadataRecord,
)
from floodmark.protocol.ids import TopicIdPartition, id_from_text
from floodmark.replication.manager import ReplicaManager
from floodmark.replication.partition import Partition
from floodmark.replication.rules.min_isr import is_under_min_isr
from floodmark.storage.log_dirs import LogDir
from floodmark.storage.log_manager import LogManager

RECHECK_MS = 1000


class LossReporter:
    def __init__(
        self,
        broker_id: int,
        host: BrokerHost,
        metadata_log: MetadataLog,
        logs: LogManager,
        replicas: ReplicaManager,
    ) -> None:
        self._me = broker_id
        self._host = host
        self._metadata_log = metadata_log
        self._logs = logs
        self._files = logs.files
        self._replicas = replicas
        self._unreadable: set[TopicIdPartition] = set()  # These partitions have a damaged tail.

    def notice(self) -> None:
        """Call when the image has changed."""
        if self._metadata_log.image.ledger.awaiting(self._me):
            self._files.tails_changed.ring()

    async def run(self) -> None:
        while True:
            await self._report()
            is_awaited = bool(self._metadata_log.image.ledger.awaiting(self._me))
            await self._files.tails_changed.wait(RECHECK_MS if is_awaited else None)

    async def _report(self) -> None:
        ledger = self._metadata_log.image.ledger
        # The logs are checked before the tails are listed, so what has left a log is in that list.
        truncated = [
            (loss, self._log_dirs_for(loss))
            for loss in ledger.awaiting(self._me)
            if self._has_truncated_all_of(loss)
        ]
        in_ledger = ledger.tails_of(self._me)
        await self._logs.wait_for_directories()
        on_disk = {each: await self._report_new_tails(each) for each in self._logs.log_dirs}
        confirmed = [
            ConfirmLossReported(loss.id, self._me, self._is_report_complete(loss))
            for loss, log_dirs in truncated
            if all(on_disk[each] is not None for each in log_dirs)
        ]
        expired = [
            DropTails(self._me, (name,))
            for name in in_ledger
            if all(names is not None and name not in names for names in on_disk.values())
        ]
        await self._append([*expired, *confirmed])

    def _is_report_complete(self, loss: Loss) -> bool:
        """If not, an entry without records is no proof that the election was harmless."""
        is_readable = (loss.topic_id, loss.partition) not in self._unreadable
        return is_readable and not self._metadata_log.image.ledger.was_lost_again_by(loss)

    async def _report_new_tails(self, log_dir: LogDir) -> frozenset[str] | None:
        """Return the names of all the directory's tails, or None if it cannot be read."""
        if not log_dir.trouble:
            with self._logs.log_dirs.catching_errors(log_dir):
                names, new = await self._host.workers.run(log_dir.directory.tails.scan)
                for name, tail in new.items():
                    await self._report_tail(log_dir.directory.tails, name, tail)
                if new:
                    await self._files.expire_tails()
                return None if log_dir.trouble else names
        return None

    def _log_dirs_for(self, loss: Loss) -> list[LogDir]:
        partition = self._replicas.get((loss.topic_id, loss.partition))
        return [partition.replica_log.log_dir] if partition else list(self._logs.log_dirs)

    def _has_truncated_all_of(self, loss: Loss) -> bool:
        partition = self._replicas.get((loss.topic_id, loss.partition))
        if partition is None:
            return self._logs.log_dirs.are_all_usable
        log = partition.replica_log.log
        if log is None or (
            not self._matches_leader(partition)
            and self._files.first_lost_offset(partition.key, log) is not None
        ):
            return False
        return loss.election is None or not _may_be_lost_again(log, loss.election, partition)

    def _matches_leader(self, partition: Partition) -> bool:
        """A replica in the ISR holds no lost record, even where the ledger seems to say so.

        The winner may have reported no epochs for deleted records that this log still has.
        """
        return self._me in partition.state.isr

    async def _report_tail(self, tails: SavedTails, name: str, tail: Tail) -> None:
        image, run = self._metadata_log.image, self._host.workers.run
        topic, _, index = tail.folder.rpartition("-")
        key, now_ms = (id_from_text(tail.topic_id), int(index)), self._host.clock.wall_ms()
        elections = image.ledger.elections(key)
        ranges = await run(partial(divide_tail, tails, name, tail, key, elections, self._me))
        if sum(saved.size for _, saved in ranges) < tail.size:
            self._unreadable.add(key)
        if tail.cause == COMMITTED and image.format >= 3:
            ranges = [(id, replace(saved, committed=True)) for id, saved in ranges]
        await self._append(
            [FileSavedRange(Loss(id, key[0], topic, key[1], now_ms), saved) for id, saved in ranges]
        )
        await run(partial(tails.mark_reported, name))

    async def _append(self, records: Sequence[MetadataRecord]) -> None:
        while some := records[:MAX_PARTITIONS_PER_ENTRY]:
            try:
                await self._metadata_log.propose(lambda _: some)
            except OutcomeUnknownError:
                continue
            records = records[len(some) :]


def _may_be_lost_again(log: Log, election: Election, partition: Partition) -> bool:
    """True if a later election brought back what this one lost, and it cannot commit again yet.

    Until then a replica in the last known ELR may lack those records, and still pass for complete.
    """
    stretches = log.epochs.ranges(log.start_offset, log.end_offset)
    brought_back = first_lost_offset([election], (Span(*each) for each in stretches))
    return brought_back is not None and is_under_min_isr(partition.state.isr, partition.min_isr)
