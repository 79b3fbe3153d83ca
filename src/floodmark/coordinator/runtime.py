"""A coordinator's state: what the committed records of one partition say, for one leader epoch.

Every record takes effect by being read back once the high watermark has passed it, so loading and
running are one path. A write takes effect even if its client was told that it timed out.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from floodmark.events import LimitReached
from floodmark.host.interface import Timer
from floodmark.protocol.batch import BatchHeader, read_header
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.records import split_batches
from floodmark.protocol.resources import ACKS_ALL
from floodmark.replication.confirmation import await_confirmation
from floodmark.replication.context import Context
from floodmark.replication.leader import Leader
from floodmark.replication.manager import ReplicaManager

READ_BYTES_PER_TURN = 64 * 1024
REPAIR_WAIT_MS = 200
MAX_UNSETTLED_WRITES = 10_000

Done = Callable[[ErrorCode], None]


@dataclass(slots=True)
class _Write:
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


class CoordinatorShard(ABC):
    def __init__(self, context: Context, leader: Leader) -> None:
        self.leader = leader
        self.is_loaded = False
        self._context = context
        self._clock = context.host.clock
        self._writes: deque[_Write] = deque()
        self._read_to = 0
        self._purged_through = leader.log.origin.purged_through
        self._is_reading = self._has_said_full = False
        self._clear()
        leader.commit_watchers[self._advance] = None
        self._advance()

    @abstractmethod
    def _clear(self) -> None:
        """Forget everything: before loading, and when the leadership has ended."""

    @abstractmethod
    def _apply(self, header: BatchHeader, batch: memoryview) -> None: ...

    @abstractmethod
    def _begin(self) -> None:
        """All is loaded."""

    def _advance(self) -> None:
        if self.leader.resigned:
            self._clear()
            while self._writes:
                self._writes.popleft().answer(ErrorCode.NOT_COORDINATOR)
        # The last leader may have acknowledged anything up to the end, so all of it must count.
        elif not self._is_reading and self.leader.knows_latest_offset:
            self._is_reading = True
            self._read()

    def _read(self) -> None:
        leader, log = self.leader, self.leader.log
        if not self.is_loaded and log.origin.purged_through != self._purged_through:
            # A tombstone or a marker for something that was read already may be gone.
            self._clear()
            self._read_to, self._purged_through = 0, log.origin.purged_through
        self._read_to = max(self._read_to, log.start_offset)
        while not leader.resigned and self._read_to < leader.progress.high_watermark:
            try:
                self._read_some()
            except OSError as error:
                leader.storage_failed(error)
                self._clock.call_later(REPAIR_WAIT_MS, self._read)
                return
            if not self.is_loaded and self._read_to < leader.progress.high_watermark:
                self._clock.call_later(0, self._read)
                return
        self._is_reading = False
        if not (self.is_loaded or leader.resigned):
            self.is_loaded = True
            self._begin()

    def _read_some(self) -> None:
        leader = self.leader
        below = leader.progress.high_watermark
        found = leader.log.locate(
            self._read_to, below=below, max_bytes=READ_BYTES_PER_TURN, at_least_one=True
        )
        data = leader.log.read(found, self._read_to)
        for header, batch in split_batches(data):
            if leader.resigned:
                return
            self._read_to = header.next_offset
            is_own = self._writes and self._writes[0].end_offset == header.next_offset
            if write := self._writes.popleft() if is_own else None:
                write.on_commit()
            self._apply(header, batch)
            if write:
                write.answer(ErrorCode.NONE)

    def is_current(self, as_of_ms: int | None = None) -> bool:
        """False if a successor may have newer state. With a time, proof is needed as of then."""
        leader = self.leader
        return not leader.may_be_deposed if as_of_ms is None else leader.has_led_since(as_of_ms)

    def _check_room(self, held: int, what: str) -> None:
        if held >= self._context.config.max_groups:
            reached = LimitReached(self.leader.log.directory.name, held, what, "groups")
            if not self._has_said_full:
                self._context.host.emit(reached)
            self._has_said_full = True
            raise ApiError(ErrorCode.POLICY_VIOLATION, reached.describe())

    def _refusal(self) -> ErrorCode:
        try:
            self.leader.check_can_append(ACKS_ALL)
        except ApiError as error:
            is_short = error.code == ErrorCode.NOT_ENOUGH_REPLICAS
            return ErrorCode.COORDINATOR_NOT_AVAILABLE if is_short else ErrorCode.NOT_COORDINATOR
        is_full = len(self._writes) >= MAX_UNSETTLED_WRITES
        is_full = is_full or not self.leader.space.has_room_to_coordinate()
        return ErrorCode.COORDINATOR_NOT_AVAILABLE if is_full else ErrorCode.NONE

    def _append(self, batch: bytearray, on_commit: Callable[[], None], done: Done) -> None:
        """After `_refusal` has none. Calls `on_commit` just before the batch is applied."""
        header = read_header(batch)
        write = _Write(self.leader.log.end_offset + header.record_count, on_commit, done)
        gave_up = partial(write.answer, ErrorCode.COORDINATOR_NOT_AVAILABLE)
        write.timer = self._clock.call_later(
            self._context.config.offsets_commit_timeout_ms, gave_up
        )
        self._writes.append(write)
        try:
            self.leader.append_own(memoryview(batch), header)
        except ApiError:
            write.answer(ErrorCode.NOT_COORDINATOR)  # The disk has failed.


S = TypeVar("S", bound=CoordinatorShard)


class CoordinatorRuntime(Generic[S]):
    """The state of each partition of an internal topic that this broker leads."""

    def __init__(
        self, context: Context, replicas: ReplicaManager, topic: str, new: Callable[[Leader], S]
    ) -> None:
        self._context = context
        self._replicas = replicas
        self._topic = topic
        self._new = new
        self._shards: dict[int, S] = {}
        self.update()

    def update(self) -> dict[int, S]:
        """Follow the leaderships. Loading starts now, so that timers run."""
        topic = self._context.metadata_log.image.topics_by_name.get(self._topic)
        held = self._replicas.by_topic.get(topic.id, {}) if topic else {}
        old = self._shards
        self._shards = {
            index: old[index] if index in old and old[index].leader is leader else self._new(leader)
            for index, replica in held.items()
            if (leader := replica.leader)
        }
        return self._shards

    def find(self, key: str) -> S | None:
        topic = self._context.metadata_log.image.topics_by_name.get(self._topic)
        index = partition_for(key, len(topic.partitions)) if topic else -1
        shard = self._shards.get(index)
        if shard is None or shard.leader.resigned:
            shard = self.update().get(index)
        return shard

    def shard(self, key: str, as_of_ms: int | None = None) -> S:
        """Raises `ApiError` rather than give state that may be old."""
        shard = self.find(key)
        if shard is None or not shard.is_current(as_of_ms):
            raise ApiError(ErrorCode.NOT_COORDINATOR)
        if not shard.is_loaded:
            raise ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        return shard

    def all_shards(self, as_of_ms: int | None) -> list[S]:
        """For a listing, which must not leave any out. Raises `ApiError`."""
        shards = list(self.update().values())
        if not all(shard.is_current(as_of_ms) for shard in shards):
            raise ApiError(ErrorCode.COORDINATOR_NOT_AVAILABLE)
        if not all(shard.is_loaded for shard in shards):
            raise ApiError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)
        return shards

    async def await_confirmation(self, keys: Iterable[str] | None, as_of_ms: int) -> None:
        """Give the shards of these keys, or all, the time to prove that they are current."""
        shards = self.update().values() if keys is None else map(self.find, keys)
        leaders = [shard.leader for shard in dict.fromkeys(shards) if shard]
        await await_confirmation(self._context.host.clock, leaders, as_of_ms)


def partition_for(key: str, partitions: int) -> int:
    """As Kafka does it, by Java's hash of the name."""
    code, units = 0, key.encode("utf-16-be")
    for at in range(0, len(units), 2):
        code = (code * 31 + int.from_bytes(units[at : at + 2])) & 0xFFFFFFFF
    return (-code & 0x7FFFFFFF if code >> 31 else code) % partitions
