"""The groups of one partition of `__consumer_offsets`, for one leader epoch.

Offsets in memory are always those of the committed log: a write shows only once the high watermark
has passed it, and then shows even if its client was told that it timed out.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from floodmark.groups import records
from floodmark.groups.group import Done, Group, State
from floodmark.groups.offsets import Entry, expired, is_of_live_topic
from floodmark.groups.records import Commit, GroupKey, Key, OffsetKey, StoredGroup, Value
from floodmark.host.interface import Timer
from floodmark.protocol.batch import read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import Record, build_batch, read_records, split_batches
from floodmark.replication.context import Context
from floodmark.replication.leader import ALL, Leader

LOAD_BYTES_PER_TURN = 64 * 1024
MAX_UNSETTLED_WRITES = 10_000
DELETIONS_PER_BATCH = 20  # Even with the longest names, a batch stays below the default limit.

Change = tuple[Key, Value]


@dataclass(slots=True)
class _Write:
    end_offset: int
    changes: Sequence[Change]
    done: Done | None
    timer: Timer | None = None

    def answer(self, error: ErrorCode) -> None:
        done, self.done = self.done, None
        if self.timer:
            self.timer.cancel()
        if done:
            done(error)


class Shard:
    def __init__(self, context: Context, leader: Leader) -> None:
        self.leader = leader
        self.entries: dict[str, Entry] = {}
        self.is_loaded = False
        self._context = context
        self._clock = context.host.clock
        self._writes: deque[_Write] = deque()
        self._stored: dict[str, StoredGroup] = {}  # While loading.
        self._loaded_to = leader.log.start_offset
        self._purged_through = leader.log.origin.purged_through
        leader.commit_watchers[self._advance] = None
        self._advance()

    def _advance(self) -> None:
        if self.leader.resigned:
            self._close()
        elif not self.is_loaded:
            self._load()
        else:
            while (
                self._writes and self._writes[0].end_offset <= self.leader.progress.high_watermark
            ):
                write = self._writes.popleft()
                for key, _ in write.changes:
                    unsettled = self.entries[key.group].unsettled
                    unsettled[key] -= 1
                    if not unsettled[key]:
                        del unsettled[key]
                for change in write.changes:
                    self._apply(*change)
                write.answer(ErrorCode.NONE)

    def _close(self) -> None:
        entries, self.entries = self.entries, {}
        for entry in entries.values():
            entry.group.close()
        while self._writes:
            self._writes.popleft().answer(ErrorCode.NOT_COORDINATOR)

    def _load(self) -> None:
        leader, log = self.leader, self.leader.log
        # The last leader may have acknowledged anything up to the end, so all of it must count.
        if not leader.knows_latest_offset:
            return
        if log.origin.purged_through != self._purged_through:
            # A tombstone for something that was read already may be gone.
            self.entries, self._stored, self._loaded_to = {}, {}, 0
            self._purged_through = log.origin.purged_through
        start = max(self._loaded_to, log.start_offset)
        try:
            data = log.locate(
                start, below=log.end_offset, max_bytes=LOAD_BYTES_PER_TURN, at_least_one=True
            ).read()
        except OSError as error:
            leader.storage_failed(error)
            return
        self._loaded_to = start
        for header, batch in split_batches(data):
            for record in read_records(batch):
                self._apply(*records.decode(record.key or b"", record.value))
            self._loaded_to = header.next_offset
        if self._loaded_to < log.end_offset:
            self._clock.call_later(0, self._advance)
            return
        while self._stored:
            id, stored = self._stored.popitem()
            self.entry(id).group.restore(stored)
        self.is_loaded = True

    def _apply(self, key: Key, value: Value) -> None:
        entry = self.entry(key.group)
        if isinstance(key, GroupKey):
            entry.is_stored = value is not None
            if not self.is_loaded:
                self._stored.pop(key.group, None)
                if isinstance(value, StoredGroup):
                    self._stored[key.group] = value
        elif isinstance(value, Commit):
            entry.offsets[key] = value
        else:
            entry.offsets.pop(key, None)
        if value is None and (isinstance(key, GroupKey) or not self.is_loaded):
            self.forget_if_unused(key.group)

    def entry(self, id: str) -> Entry:
        """Creates the group if need be."""
        if id not in self.entries:
            self.entries[id] = Entry(Group(self._context, id, partial(self._store_group, id)))
        return self.entries[id]

    def forget_if_unused(self, id: str) -> None:
        entry = self.entries.get(id)
        if entry and entry.is_unused and not entry.is_stored:
            del self.entries[id]

    def _store_group(self, id: str, stored: StoredGroup, done: Done) -> None:
        too_large = ErrorCode.INVALID_COMMIT_OFFSET_SIZE
        self.write(
            [(GroupKey(id), stored)],
            lambda error: done(ErrorCode.UNKNOWN_SERVER_ERROR if error == too_large else error),
        )

    def write(self, changes: Sequence[Change], done: Done) -> None:
        """All or none of the changes take effect. Calls `done` once, perhaps at once."""
        leader, wall_ms = self.leader, self._clock.wall_ms()
        if not changes:
            done(ErrorCode.NONE)
            return
        encoded, room = [], leader.log.config.max_message_bytes
        for key, value in changes:
            record = Record(
                0, wall_ms, records.encode(key), records.encode(value) if value else None
            )
            encoded.append(record)
            # Every key repeats the group's name, so a small request can make a huge batch.
            if (room := room - len(record.key or b"") - len(record.value or b"")) < 0:
                break
        batch = build_batch(encoded)
        if error := self._refusal(len(batch)):
            done(error)
            return
        write = _Write(leader.log.end_offset + len(changes), changes, done)
        timeout_ms = self._context.config.offsets_commit_timeout_ms
        gave_up = partial(write.answer, ErrorCode.COORDINATOR_NOT_AVAILABLE)
        write.timer = self._clock.call_later(timeout_ms, gave_up)
        self._writes.append(write)
        for key, _ in changes:
            self.entry(key.group).unsettled[key] += 1
        try:
            leader.append(memoryview(batch), read_header(batch))
        except ApiError:
            write.answer(ErrorCode.NOT_COORDINATOR)  # The disk has failed, and the broker stops.

    def _refusal(self, size: int) -> ErrorCode:
        if size > self.leader.log.config.max_message_bytes:
            return ErrorCode.INVALID_COMMIT_OFFSET_SIZE
        try:
            self.leader.admit(ALL)
        except ApiError as error:
            is_short = error.code == ErrorCode.NOT_ENOUGH_REPLICAS
            return ErrorCode.COORDINATOR_NOT_AVAILABLE if is_short else ErrorCode.NOT_COORDINATOR
        is_full = len(self._writes) >= MAX_UNSETTLED_WRITES
        return ErrorCode.COORDINATOR_NOT_AVAILABLE if is_full else ErrorCode.NONE

    def committed(self, group: str) -> dict[OffsetKey, Commit]:
        image, entry = self._context.journal.image, self.entries.get(group)
        offsets = entry.offsets.items() if entry else ()
        return {key: commit for key, commit in offsets if is_of_live_topic(image, key, commit)}

    def commit_of(self, key: OffsetKey) -> Commit | None:
        entry = self.entries.get(key.group)
        commit = entry.offsets.get(key) if entry else None
        return (
            commit
            if commit and is_of_live_topic(self._context.journal.image, key, commit)
            else None
        )

    def delete(self, keys: Sequence[Key], done: Done) -> None:
        """In order, so the last batch's fate tells of all."""
        failures: list[ErrorCode] = []
        starts = range(0, max(len(keys), 1), DELETIONS_PER_BATCH)
        for start in starts:
            changes = [(key, None) for key in keys[start : start + DELETIONS_PER_BATCH]]
            if start == starts[-1]:
                self.write(changes, lambda error: done(max([error, *failures])))
            else:
                self.write(changes, failures.append)

    def delete_group(self, id: str, done: Done) -> None:
        entry = self.entries.get(id)
        if entry is None:
            done(ErrorCode.GROUP_ID_NOT_FOUND)
        elif entry.group.state != State.EMPTY:
            done(ErrorCode.NON_EMPTY_GROUP)
        else:
            offsets = (
                key for key in (*entry.offsets, *entry.unsettled) if isinstance(key, OffsetKey)
            )
            self.delete([*dict.fromkeys(offsets), GroupKey(id)], done)

    def expire(self, id: str) -> None:
        if entry := self.entries.get(id):
            retention_ms = self._context.config.offsets_retention_minutes * 60_000
            image, wall_ms = self._context.journal.image, self._clock.wall_ms()
            keys = expired(entry, image, wall_ms=wall_ms, retention_ms=retention_ms)
            if entry.is_unused:
                self.delete_group(id, lambda error: None)
            elif keys:
                self.delete(keys, lambda error: self.expire(id) if not error else None)
