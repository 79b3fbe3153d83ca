"""The groups of one partition of `__consumer_offsets`, for one leader epoch.

Offsets in memory are always those of the committed log. Those of a transaction are held apart until
its marker.
"""

from collections.abc import Sequence
from functools import partial

from floodmark.coordinator.group import migration, records
from floodmark.coordinator.group.classic_group import ClassicGroup, State
from floodmark.coordinator.group.consumer_group import FIRST_EPOCH, ConsumerGroup
from floodmark.coordinator.group.consumers import Consumer
from floodmark.coordinator.group.offsets import Entry, expired, is_of_live_topic
from floodmark.coordinator.group.records import (
    Change,
    Commit,
    ConsumerGroupKey,
    ConsumerKey,
    GroupKey,
    Key,
    OffsetKey,
    StoredConsumer,
    StoredConsumerGroup,
    StoredGroup,
    Value,
)
from floodmark.coordinator.runtime import CoordinatorShard, Done
from floodmark.protocol.batch import TRANSACTIONAL_BIT, BatchHeader
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.markers import Marker, read_marker
from floodmark.protocol.records import Record, build_batch, read_records
from floodmark.replication.context import Context
from floodmark.replication.leader import Leader

_NO_PRODUCER = (-1, -1)


class GroupCoordinatorShard(CoordinatorShard):
    def __init__(self, context: Context, leader: Leader) -> None:
        self.entries: dict[str, Entry] = {}
        self._in_transaction: dict[int, dict[OffsetKey, None]] = {}  # By producer id.
        self._loading: dict[Key, Value] = {}
        super().__init__(context, leader)

    # Reading the log

    def _clear(self) -> None:
        entries, self.entries, self._in_transaction, self._loading = self.entries, {}, {}, {}
        for entry in entries.values():
            entry.group.close()

    def _apply(self, header: BatchHeader, batch: memoryview) -> None:
        if header.is_control:
            self._end_transaction(read_marker(batch))
            return
        for record in read_records(batch):
            key, value = records.decode(record.key or b"", record.value)
            entry = self.entry(key.group)
            if not isinstance(key, OffsetKey):
                entry.note_record(key, is_there=value is not None)
                if not self.is_loaded:
                    self._loading[key] = value
            elif header.is_transactional and isinstance(value, Commit):
                entry.hold(key, header.producer_id, value)
                self._in_transaction.setdefault(header.producer_id, {})[key] = None
            else:
                entry.commit(key, value if isinstance(value, Commit) else None)
            if value is None and not (isinstance(key, OffsetKey) and self.is_loaded):
                self.forget_if_unused(key.group)

    def _end_transaction(self, marker: Marker) -> None:
        for key in self._in_transaction.pop(marker.producer_id, ()):
            if entry := self.entries.get(key.group):
                entry.decide(key, marker.producer_id, commit=marker.commit)

    def _begin(self) -> None:
        stored, self._loading = self._loading, {}
        for id, entry in self.entries.items():
            if isinstance(header := stored.get(ConsumerGroupKey(id)), StoredConsumerGroup):
                members = [
                    Consumer.restored(key.member, value)
                    for key in entry.records
                    if isinstance(key, ConsumerKey)
                    and isinstance(value := stored[key], StoredConsumer)
                ]
                entry.group = self._new_consumer_group(id)
                entry.group.restore(header.epoch, members, is_written=True)
                entry.group.since_ms = header.since_ms
            elif isinstance(classic := stored.get(GroupKey(id)), StoredGroup):
                entry.group = group = self._new_classic_group(id)
                group.restore(classic)

    # Groups, and their protocols

    def entry(self, id: str) -> Entry:
        """Creates the group if need be."""
        if id not in self.entries:
            self.entries[id] = Entry(self._new_classic_group(id))
        return self.entries[id]

    def check_room(self, id: str) -> None:
        if id not in self.entries:
            self._check_room(len(self.entries), "groups")

    def forget_if_unused(self, id: str) -> None:
        entry = self.entries.get(id)
        if entry and entry.is_unused and not entry.records:
            del self.entries[id]

    def _new_classic_group(self, id: str) -> ClassicGroup:
        return ClassicGroup(self._context, id, partial(self._store_classic, id))

    def _new_consumer_group(self, id: str) -> ConsumerGroup:
        return ConsumerGroup(
            self._context, id, self.write_in_order, partial(self._turn_classic, id)
        )

    def _store_classic(self, id: str, stored: StoredGroup, done: Done) -> None:
        # While the log has a header of the other kind, that is what a new coordinator believes.
        leftovers = [
            key
            for key in self.entry(id).known_keys
            if isinstance(key, ConsumerGroupKey | ConsumerKey)
        ]
        leftovers.sort(key=lambda key: isinstance(key, ConsumerKey))
        too_large = ErrorCode.INVALID_COMMIT_OFFSET_SIZE
        self.write_in_order(
            [(GroupKey(id), stored), *((key, None) for key in leftovers)],
            lambda error: done(ErrorCode.UNKNOWN_SERVER_ERROR if error == too_large else error),
        )

    def classic_side(
        self, id: str, *, joining: bool = False
    ) -> ClassicGroup | migration.ClassicMemberAdapter:
        """Whoever answers the group's classic requests."""
        group = self.entry(id).group
        if joining and isinstance(group, ConsumerGroup) and not group.members:
            self.entries[id].group = group = self._new_classic_group(id)
        return (
            migration.ClassicMemberAdapter(self._context, group)
            if isinstance(group, ConsumerGroup)
            else group
        )

    def consumer_side(self, id: str) -> ConsumerGroup:
        """For a member of the consumer protocol that joins. Raises `ApiError`."""
        entry = self.entry(id)
        if isinstance(old := entry.group, ClassicGroup):
            members = migration.as_consumers(old, self._context.metadata_log.image)
            old.close()
            entry.group = self._new_consumer_group(id)
            entry.group.restore(
                old.generation if members else FIRST_EPOCH, members, is_written=False
            )
            entry.group.drop_records(
                key.member for key in entry.known_keys if isinstance(key, ConsumerKey)
            )
        assert isinstance(entry.group, ConsumerGroup)
        return entry.group

    def _turn_classic(self, id: str) -> None:
        entry = self.entries.get(id)
        if entry is None or not isinstance(old := entry.group, ConsumerGroup) or not old.members:
            return
        if stored := migration.as_classic(old, self._context.metadata_log.image):
            old.close()
            entry.group = group = self._new_classic_group(id)
            group.restore(stored)
            group.rebalance("its last member of the consumer protocol left")

    # Writing

    def write(
        self, changes: Sequence[Change], done: Done, *, producer: tuple[int, int] = _NO_PRODUCER
    ) -> bool:
        """All or none of the changes take effect. Calls `done` once, perhaps at once.

        True if they were appended.
        """
        if not changes:
            done(ErrorCode.NONE)
            return True
        batch = self._batch(changes, producer)
        if error := ErrorCode.INVALID_COMMIT_OFFSET_SIZE if batch is None else self._refusal():
            done(error)
            return False
        assert batch is not None
        for key, _ in changes:
            self.entry(key.group).unsettled[key] += 1
        self._append(batch, partial(self._settle, changes), done)
        return True

    def _batch(self, changes: Sequence[Change], producer: tuple[int, int]) -> bytearray | None:
        """None if it would be too large."""
        encoded, wall_ms = [], self._clock.wall_ms()
        room = limit = self.leader.log.config.max_message_bytes
        for key, value in changes:
            body = None if value is None else records.encode(value)
            encoded.append(record := Record(0, wall_ms, records.encode(key), body))
            # Every key repeats the group's name, so a small request can make a huge batch.
            if (room := room - len(record.key or b"") - len(record.value or b"")) < 0:
                return None
        flags = 0 if producer == _NO_PRODUCER else TRANSACTIONAL_BIT
        batch = build_batch(
            encoded, producer_id=producer[0], producer_epoch=producer[1], flags=flags
        )
        return batch if len(batch) <= limit else None

    def _settle(self, changes: Sequence[Change]) -> None:
        for key, _ in changes:
            unsettled = self.entries[key.group].unsettled
            unsettled[key] -= 1
            if not unsettled[key]:
                del unsettled[key]

    def write_in_order(self, changes: Sequence[Change], done: Done) -> bool:
        """In as many batches as it takes. The last one's fate tells of all."""
        if len(changes) < 2 or self._batch(changes, _NO_PRODUCER) is not None:
            return self.write(changes, done)
        errors: list[ErrorCode] = []
        if self.write_in_order(changes[: len(changes) // 2], errors.append):
            return self.write_in_order(changes[len(changes) // 2 :], done)
        done(errors[-1])
        return False

    def delete(self, keys: Sequence[Key], done: Done) -> None:
        self.write_in_order([(key, None) for key in keys], done)

    # Offsets

    def committed(self, group: str) -> dict[OffsetKey, Commit]:
        image, entry = self._context.metadata_log.image, self.entries.get(group)
        offsets = entry.offsets.items() if entry else ()
        return {key: commit for key, commit in offsets if is_of_live_topic(image, key, commit)}

    def commit_of(self, key: OffsetKey) -> Commit | None:
        entry, image = self.entries.get(key.group), self._context.metadata_log.image
        commit = entry.offsets.get(key) if entry else None
        return commit if commit and is_of_live_topic(image, key, commit) else None

    def is_unstable(self, key: OffsetKey) -> bool:
        """Its last owner may yet commit it, and the next would then do the same work again."""
        entry = self.entries.get(key.group)
        return entry is not None and (key in entry.held or key in entry.unsettled)

    def delete_group(self, id: str, done: Done) -> None:
        entry = self.entries.get(id)
        if entry is None:
            done(ErrorCode.GROUP_ID_NOT_FOUND)
        elif entry.group.state != State.EMPTY:
            done(ErrorCode.NON_EMPTY_GROUP)
        else:
            if isinstance(entry.group, ConsumerGroup):  # A newcomer must store its header again.
                entry.group = self._new_classic_group(id)
            keys = [*entry.offsets, *entry.held, *entry.known_keys, GroupKey(id)]
            self.delete(
                sorted(dict.fromkeys(keys), key=lambda key: not isinstance(key, OffsetKey)), done
            )

    def expire(self, id: str) -> None:
        if entry := self.entries.get(id):
            retention_ms = self._context.config.offsets_retention_minutes * 60_000
            image, wall_ms = self._context.metadata_log.image, self._context.host.clock.expiry_ms()
            keys = expired(entry, image, wall_ms=wall_ms, retention_ms=retention_ms)
            if entry.is_unused:
                self.delete_group(id, lambda error: None)
            elif keys:
                self.delete(keys, lambda error: self.expire(id) if not error else None)
