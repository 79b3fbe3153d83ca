"""The runtime that both coordinators use to keep their state in an internal topic.

A shard holds the state of one partition for one leader epoch. A record takes effect only when the
shard replays it, after the high watermark has passed it, so loading and running share one path.
A write that commits takes effect even if its client was told that it timed out.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Generic, TypeVar

from floodmark.config.broker import BrokerConfig
from floodmark.events import LimitReached
from floodmark.host.broker_host import BrokerHost
from floodmark.host.interface import Timer
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.protocol.batch import BatchHeader, read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import split_batches
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.confirmation import await_confirmation
from floodmark.replication.leader import Leader
from floodmark.replication.manager import ReplicaManager

READ_BYTES_PER_TURN = 64 * 1024
REPAIR_WAIT_MS = 200
MAX_UNCOMMITTED_WRITES = 10_000

Done = Callable[[ErrorCode], None]


@dataclass(slots=True)
class _UncommittedWrite:
    end_offset: int
    on_commit: Callable[[], None]
    done: Done | None
    timer: Timer | None = None

    def answer(self, error: ErrorCode) -> None:
        done, self.done = self.done, None
        if self.timer:
            self.timer.cancel()
        if done:
            done(error)


@dataclass(eq=False)
class CoordinatorShard(ABC):
    _config: BrokerConfig
    _host: BrokerHost
    leader: Leader

    def __post_init__(self) -> None:
        self.is_loaded = False
        self._clock = self._host.clock
        self._writes: deque[_UncommittedWrite] = deque()
        self._next_offset = 0
        self._purged_through = self.leader.log.start_state.purged_through
        self._is_reading = self._has_logged_limit = False
        self._unload()
        self.leader.commit_listeners.append(self._on_leader_update)
        self._on_leader_update()

    @abstractmethod
    def _unload(self) -> None:
        """Drop all state. This runs before loading, and when the leader resigns."""

    @abstractmethod
    def _replay(self, header: BatchHeader, batch: memoryview) -> None: ...

    @abstractmethod
    def _on_loaded(self) -> None:
        """Start the work that had to wait until the whole log was replayed."""

    def _on_leader_update(self) -> None:
        if self.leader.resigned:
            self._unload()
            while self._writes:
                self._writes.popleft().answer(ErrorCode.NOT_COORDINATOR)
        # Loading waits until the high watermark covers all that the old leader can have committed.
        elif not self._is_reading and self.leader.knows_latest_offset:
            self._is_reading = True
            self._read()

    def _read(self) -> None:
        leader, log = self.leader, self.leader.log
        if not self.is_loaded and log.start_state.purged_through != self._purged_through:
            # Compaction may have removed the tombstone or marker of a record already replayed.
            self._unload()
            self._next_offset, self._purged_through = 0, log.start_state.purged_through
        self._next_offset = max(self._next_offset, log.start_offset)
        while not leader.resigned and self._next_offset < leader.high_watermark:
            try:
                self._read_some()
            except OSError as error:
                leader.handle_disk_error(error)
                self._clock.call_later(REPAIR_WAIT_MS, self._read)
                return
            if not self.is_loaded and self._next_offset < leader.high_watermark:
                self._clock.call_later(0, self._read)
                return
        self._is_reading = False
        if not (self.is_loaded or leader.resigned):
            self.is_loaded = True
            self._on_loaded()

    def _read_some(self) -> None:
        leader, below = self.leader, self.leader.high_watermark
        found = leader.log.locate(
            self._next_offset, below=below, max_bytes=READ_BYTES_PER_TURN, at_least_one=True
        )
        for header, batch in split_batches(leader.log.read(found, self._next_offset)):
            if leader.resigned:
                return
            self._next_offset = header.next_offset
            is_own = self._writes and self._writes[0].end_offset == header.next_offset
            if write := self._writes.popleft() if is_own else None:
                write.on_commit()
            self._replay(header, batch)
            if write:
                write.answer(ErrorCode.NONE)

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
        is_full = len(self._writes) >= MAX_UNCOMMITTED_WRITES
        is_full = is_full or not self.leader.replica_log.log_dir.space.has_room_to_coordinate()
        return ErrorCode.COORDINATOR_NOT_AVAILABLE if is_full else ErrorCode.NONE

    def _append(self, batch: bytearray, on_commit: Callable[[], None], done: Done) -> None:
        """Check `_write_error` first. `on_commit` is called just before the batch is replayed."""
        header = read_header(batch)
        write = _UncommittedWrite(self.leader.log.end_offset + header.record_count, on_commit, done)
        time_out = partial(write.answer, ErrorCode.COORDINATOR_NOT_AVAILABLE)
        write.timer = self._clock.call_later(self._config.offsets_commit_timeout_ms, time_out)
        self._writes.append(write)
        try:
            self.leader.append_own(memoryview(batch), header)
        except ApiError:
            write.answer(ErrorCode.NOT_COORDINATOR)  # The disk has failed.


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

    async def await_confirmation(self, keys: Iterable[str] | None, as_of_ms: int) -> None:
        """Wait while the shards of these keys (all, for None) try to prove that they still lead."""
        shards = self.update().values() if keys is None else map(self.find, keys)
        leaders = [shard.leader for shard in dict.fromkeys(shards) if shard]
        await await_confirmation(self._host.clock, leaders, as_of_ms)


def partition_for(key: str, partitions: int) -> int:
    """Choose the partition for a key as Kafka does, by Java's `String.hashCode`."""
    code, units = 0, key.encode("utf-16-be")
    for at in range(0, len(units), 2):
        code = (code * 31 + int.from_bytes(units[at : at + 2])) & 0xFFFFFFFF
    return (-code & 0x7FFFFFFF if code >> 31 else code) % partitions
