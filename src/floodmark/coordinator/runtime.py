"""The runtime that both coordinators use to keep their state in an internal topic.

A shard holds the state of one partition for one leader epoch. A record takes effect only after the
high watermark has passed it. The shard applies its own writes from memory, and reads only what
others wrote: the log of earlier coordinators, and transaction markers. The writes of one turn of
the loop share a batch. A write that commits takes effect even if its client was told that it timed
out.
"""

import struct
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import repeat
from typing import ClassVar, Generic, TypeVar

from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.slices import SlicedJobs, in_slices
from floodmark.events import LimitReached
from floodmark.host.broker_host import BrokerHost
from floodmark.host.interface import Timer
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.protocol.batch import TRANSACTIONAL_BIT, BatchHeader
from floodmark.protocol.batch_builder import BatchBuilder, KeyAndValue
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import split_batches
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.leader import Leader
from floodmark.replication.manager import ReplicaManager
from floodmark.storage.change_queue import ChangeQueue

LOAD_READ_BYTES = 64 * 1024
BYTES_PER_STEP = 256  # A large record counts as many steps of loading.
MARKER_READ_BYTES = 1024
REPAIR_WAIT_MS = 200
MAX_UNCOMMITTED_WRITES = 10_000
NO_PRODUCER = (-1, -1)
_MAX_REMEMBERED_KEY_LENGTH = 255

Done = Callable[[ErrorCode], None]
Apply = Callable[[int], None]  # It is given the offset of the write's first record.


@dataclass(slots=True, eq=False)
class _OwnBatch:
    """The writes in a batch that is not committed yet."""

    producer: tuple[int, int]
    # Each write has the place of its first record in the batch.
    writes: list[tuple[int, Apply]] = field(default_factory=list)
    unanswered: list[Done] = field(default_factory=list)
    base_offset: int = -1
    end_offset: int = -1
    timer: Timer | None = None

    def answer(self, error: ErrorCode) -> None:
        unanswered, self.unanswered = self.unanswered, []
        if self.timer:
            self.timer.cancel()
        for done in unanswered:
            done(error)


@dataclass(eq=False)
class CoordinatorShard(ABC):
    _config: BrokerConfig
    _host: BrokerHost
    leader: Leader
    _jobs: SlicedJobs

    def __post_init__(self) -> None:
        self.is_loaded = False
        self._clock = self._host.clock
        self._unappended: deque[tuple[_OwnBatch, BatchBuilder]] = deque()
        self._appended: deque[_OwnBatch] = deque()
        self._uncommitted_writes = 0
        self._end_of_turn = ChangeQueue[None](lambda _: self._append_batches())
        self._next_offset = 0
        self._purged_through = self.leader.log.start_state.purged_through
        self._is_reading = self._has_logged_limit = False
        self.leader.commit_listeners.append(self._on_leader_update)
        self._on_leader_update()

    @abstractmethod
    def _unload(self) -> None:
        """Drop all state. This runs when loading starts over, and when the leader resigns."""

    @abstractmethod
    def _replay(self, header: BatchHeader, batch: memoryview) -> Iterator[None]:
        """Apply a batch that this shard did not write, and yield after each record."""

    def _restore(self) -> Iterator[None]:
        """Build what needs the whole log, in steps. No request is served yet."""
        yield from ()

    @abstractmethod
    def _on_loaded(self) -> Iterator[None]:
        """Start timers and unfinished work, in steps. Requests are served meanwhile."""

    # Reading the log

    def _on_leader_update(self) -> None:
        if self.leader.resigned:
            self._unload()
            while self._appended:
                self._appended.popleft().answer(ErrorCode.NOT_COORDINATOR)
            self._append_batches()
        # Loading waits until the high watermark covers all that the old leader can have committed.
        elif not self._is_reading and (self.is_loaded or self.leader.knows_latest_offset):
            self._is_reading = True
            self._read()

    def _read(self) -> None:
        if self.is_loaded:
            self._catch_up()
        else:
            self._jobs.run(self._until_resigned(self._load()))

    def _until_resigned(self, steps: Iterator[None]) -> Iterator[None]:
        if not self.leader.resigned:
            for _ in steps:
                yield
                if self.leader.resigned:
                    return

    def _load(self) -> Iterator[None]:
        leader, log, is_restored = self.leader, self.leader.log, False
        while True:
            if log.start_state.purged_through != self._purged_through:
                # Compaction may have removed the tombstone or marker of a record already replayed.
                self._unload()
                self._next_offset, self._purged_through = 0, log.start_state.purged_through
                is_restored = False
            self._next_offset = max(self._next_offset, log.start_offset)
            if self._next_offset < leader.high_watermark:
                if (batches := self._read_batches(LOAD_READ_BYTES)) is None:
                    return
                for header, batch in batches:
                    yield from self._replay(header, batch)
                    self._next_offset = header.next_offset
                    yield from repeat(None, 1 + header.size // BYTES_PER_STEP)
            elif is_restored:
                break
            else:
                yield from self._restore()  # Only markers can be committed meanwhile.
                is_restored = True
        self.is_loaded, self._is_reading = True, False
        yield from self._on_loaded()

    def _catch_up(self) -> None:
        leader = self.leader
        while self._next_offset < leader.high_watermark and not leader.resigned:
            if self._is_own_batch_next():
                self._apply_own_batch(self._appended.popleft())
                continue
            self._next_offset = max(self._next_offset, leader.log.start_offset)
            if (batches := self._read_batches(MARKER_READ_BYTES)) is None:
                return
            for header, batch in batches:
                if self._is_own_batch_next():
                    break
                for _ in self._replay(header, batch):
                    pass
                self._next_offset = header.next_offset
        self._is_reading = False

    def _is_own_batch_next(self) -> bool:
        return bool(self._appended) and self._appended[0].base_offset <= self._next_offset

    def _apply_own_batch(self, batch: _OwnBatch) -> None:
        self._next_offset = max(self._next_offset, batch.end_offset)
        self._uncommitted_writes -= len(batch.writes)
        for delta, apply in batch.writes:
            if self.leader.resigned:  # An earlier write led to an append, and the disk failed.
                break
            apply(batch.base_offset + delta)
        batch.answer(ErrorCode.NONE)

    def _read_batches(self, max_bytes: int) -> Iterator[tuple[BatchHeader, memoryview]] | None:
        """Return the next committed batches. If the disk fails, return None and retry later."""
        leader, offset = self.leader, self._next_offset
        try:
            found = leader.log.locate(
                offset, below=leader.high_watermark, max_bytes=max_bytes, at_least_one=True
            )
            return split_batches(leader.log.read(found, offset))
        except OSError as error:
            leader.handle_disk_error(error)
            self._clock.call_later(REPAIR_WAIT_MS, self._read)
            return None

    # Checks

    def is_current(self, as_of_ms: int | None = None) -> bool:
        """False if a newer coordinator may exist. `as_of_ms` asks for proof as of that time."""
        leader = self.leader
        return not leader.may_be_deposed if as_of_ms is None else leader.has_led_since(as_of_ms)

    def _check_capacity(self, count: int, what: str) -> None:
        if count >= self._config.max_groups:
            reached = LimitReached(self.leader.log.directory.name, count, what, "groups")
            if not self._has_logged_limit:
                self._host.emit(reached)
            self._has_logged_limit = True
            raise ApiError(ErrorCode.POLICY_VIOLATION, reached.describe())

    def _write_error(self) -> ErrorCode:
        try:
            self.leader.check_can_append(ACKS_ALL)
        except ApiError as error:
            can_retry = error.code == ErrorCode.NOT_ENOUGH_REPLICAS
            return ErrorCode.COORDINATOR_NOT_AVAILABLE if can_retry else ErrorCode.NOT_COORDINATOR
        space = self.leader.replica_log.log_dir.space
        # Measuring the disk takes a system call, so only a turn's first write does it.
        has_room = bool(self._unappended) or space.has_room_to_coordinate()
        is_full = not has_room or self._uncommitted_writes >= MAX_UNCOMMITTED_WRITES
        return ErrorCode.COORDINATOR_NOT_AVAILABLE if is_full else ErrorCode.NONE

    # Writing

    def _append(
        self,
        records: Sequence[KeyAndValue],
        apply: Apply,
        done: Done,
        producer: tuple[int, int] = NO_PRODUCER,
    ) -> None:
        """Write the records atomically, after all earlier writes. Check `_write_error` first.

        Once they are committed, `apply` is called, and then `done` unless it was told of a timeout.
        """
        is_added = False
        if self._unappended and producer == NO_PRODUCER:
            batch, builder = self._unappended[-1]
            limit = self.leader.log.config.max_message_bytes
            is_added = batch.producer == NO_PRODUCER and builder.add(records, limit)
        if not is_added:
            batch, builder = _OwnBatch(producer), BatchBuilder()
            builder.add(records)
            self._unappended.append((batch, builder))
        batch.writes.append((builder.count - len(records), apply))
        batch.unanswered.append(done)
        self._uncommitted_writes += 1
        if producer != NO_PRODUCER:
            # No marker may come between the verification of a transaction's write and its append.
            self._append_batches()
        elif not is_added:
            self._end_of_turn.add(None)

    def _append_batches(self) -> None:
        """Only resigning refuses a write that was accepted, since later writes may build on it."""
        leader = self.leader
        while self._unappended:
            batch, builder = self._unappended.popleft()
            if leader.resigned:
                batch.answer(ErrorCode.NOT_COORDINATOR)
                continue
            batch.base_offset = leader.log.end_offset
            batch.end_offset = batch.base_offset + builder.count
            time_out = partial(batch.answer, ErrorCode.COORDINATOR_NOT_AVAILABLE)
            batch.timer = self._clock.call_later(self._config.offsets_commit_timeout_ms, time_out)
            self._appended.append(batch)
            flags = 0 if batch.producer == NO_PRODUCER else TRANSACTIONAL_BIT
            try:
                leader.append_own(*builder.build(self._clock.wall_ms(), *batch.producer, flags))
            except ApiError:
                batch.answer(ErrorCode.NOT_COORDINATOR)  # The disk has failed.


S = TypeVar("S", bound=CoordinatorShard)


@dataclass(eq=False)
class CoordinatorRuntime(ABC, Generic[S]):
    """Keeps a shard for each partition of an internal topic that this broker leads."""

    _config: BrokerConfig
    _host: BrokerHost
    _metadata_log: MetadataLog
    _replicas: ReplicaManager
    _topic: ClassVar[str]

    def __post_init__(self) -> None:
        self._shards: dict[int, S] = {}
        self._jobs = SlicedJobs()
        self.update()

    @abstractmethod
    def _new(self, leader: Leader) -> S: ...

    def update(self) -> dict[int, S]:
        """Match the shards to the leaders. A new shard loads at once, so that its timers run."""
        topic = self._metadata_log.image.topics_by_name.get(self._topic)
        local = self._replicas.by_topic.get(topic.id, {}) if topic else {}
        old = self._shards
        self._shards = {
            index: old[index] if index in old and old[index].leader is leader else self._new(leader)
            for index, replica in local.items()
            if (leader := replica.leader)
        }
        return self._shards

    def find(self, key: str) -> S | None:
        topic = self._metadata_log.image.topics_by_name.get(self._topic)
        index = partition_for(key, len(topic.partitions)) if topic else -1
        shard = self._shards.get(index)
        if shard is None or shard.leader.resigned:
            shard = self.update().get(index)
        return shard

    def shard(self, key: str, as_of_ms: int | None = None) -> S:
        """Return the shard for a key. Raises `ApiError` if its state may be stale or incomplete."""
        shard = self.find(key)
        if shard is None or not shard.is_current(as_of_ms):
            raise ApiError(ErrorCode.NOT_COORDINATOR)
        if not shard.is_loaded:
            raise ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        return shard

    def all_shards(self, as_of_ms: int | None) -> list[S]:
        """Raises `ApiError` unless every shard can answer, since a listing must be complete."""
        shards = list(self.update().values())
        if not all(shard.is_current(as_of_ms) for shard in shards):
            raise ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE)
        if not all(shard.is_loaded for shard in shards):
            raise ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        return shards

    async def find_all(self, keys: Iterable[str]) -> list[S | None]:
        """Return the distinct results of `find`."""
        return list({self.find(key): None async for key in in_slices(keys)})


def partition_for(key: str, partitions: int) -> int:
    """Choose the partition for a key as Kafka does, by Java's `String.hashCode`."""
    is_usual = len(key) <= _MAX_REMEMBERED_KEY_LENGTH
    return (_remembered_hash(key) if is_usual else _java_hash(key)) % partitions


def _java_hash(key: str) -> int:
    code, units = 0, key.encode("utf-16-be")
    for unit in struct.unpack(f">{len(units) // 2}H", units):
        code = (code * 31 + unit) & 0xFFFFFFFF
    return -code & 0x7FFFFFFF if code >> 31 else code


# Every request to a coordinator needs its key's hash, which takes a step for each character.
_remembered_hash = lru_cache(maxsize=4096)(_java_hash)
