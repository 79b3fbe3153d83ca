"""The values that make up the cluster image. Snapshots store them, so they are a stored format."""

from typing import NamedTuple

import msgspec

from floodmark.config.listeners import format_address
from floodmark.config.security import ANONYMOUS

NO_LEADER = -1


class Address(msgspec.Struct, frozen=True):
    host: str
    port: int

    def __str__(self) -> str:
        return format_address(self.host, self.port)


class BrokerInfo(msgspec.Struct, frozen=True):
    id: int
    epoch: int  # The broker epoch is the `sequence` of the entry that registered it (KIP-380).
    incarnation: str  # This names one run of the process, and its session.
    directory_id: str  # Commas separate the ids of several log directories.
    listeners: dict[str, Address]
    peer_listener: str
    rack: str | None
    ignores_case: bool = False  # Its file system ignores the case of letters.
    fenced: str = ""  # This says why it is fenced, and is empty while it is not.
    stopping: bool = False
    cache_id: str = ""  # This changes when its machine may have lost unsynced writes.
    principal: str = ANONYMOUS  # It logs in to other brokers as this principal.
    reads_format: int = 2  # This is the newest metadata format that it reads.
    flush_on_one_machine: bool = False  # This is its own default for that topic setting.
    log_dirs: tuple[bytes, ...] = ()  # A restore looks here for its copy of the metadata.
    has_full_disk: bool = False  # Leaders then prefer to hand over to other brokers.

    @property
    def machine(self) -> str:
        """Brokers that lose power together have the same value. It is empty if not known."""
        return self.cache_id.partition("/")[0]

    @property
    def directories(self) -> set[str]:
        return set(self.directory_id.split(","))

    @property
    def peer_address(self) -> Address:
        return self.listeners[self.peer_listener]


class DynamicDefault(msgspec.Struct, frozen=True):
    """A default of the whole cluster that was set at run time."""

    broker: int  # The request named this broker, or ALL_BROKERS by the empty name.
    key: str  # This is the name of the topic setting.
    value: str


class HighWatermarkCheckpoint(NamedTuple):
    """What a replica once knew to be committed. A greater value is later in the history."""

    epoch: int  # The last record's leader epoch tells whether a log still has that very record.
    high_watermark: int
    log_start_offset: int


class LogReport(msgspec.Struct, frozen=True):
    """What one replica of a leaderless partition holds."""

    broker: int
    epoch_ends: tuple[tuple[int, int], ...]  # Each of its newest epochs ends at such an offset.
    known_from: int = 0  # The first of those epochs begins here.
    # The replica once knew this to be committed, but its log may be shorter now. Format 3 added it.
    committed: HighWatermarkCheckpoint | None = None

    @property
    def tip(self) -> tuple[int, int]:
        """The log's last leader epoch, and its end offset."""
        return self.epoch_ends[-1] if self.epoch_ends else (-1, 0)

    def contains(self, other: "LogReport") -> bool:
        # One leader wrote each epoch, so two logs that share a record share all before it.
        epoch, end = other.tip
        return end == 0 or dict(self.epoch_ends).get(epoch, -1) >= end

    def holds(self, committed: HighWatermarkCheckpoint) -> bool:
        return committed.high_watermark <= self.lacks_from(committed.epoch)

    def lacks_from(self, epoch: int) -> int:
        """The offset from which this log certainly lacks the records of that epoch."""
        return self.known_from if self.omits(epoch) else dict(self.epoch_ends).get(epoch, 0)

    def omits(self, epoch: int) -> bool:
        """True if the epoch is too old to be in the report, although the log may have it."""
        return bool(self.epoch_ends) and epoch < self.epoch_ends[0][0]


class LossMark(msgspec.Struct, frozen=True):
    """An election whose winner was not known to hold every committed record."""

    leader_epoch: int
    leader: int
    end_offset: int
    unclean: bool
    time_ms: int


class Reassignment(msgspec.Struct, frozen=True):
    original: tuple[int, ...]
    target: tuple[int, ...]


class Deletion(msgspec.Struct, frozen=True):
    """DeleteRecords has removed the records below `offset`. Format 3 added this."""

    offset: int
    last_epoch: int  # This is the leader epoch of the last record that was deleted.
    batch_offset: int  # A log can only begin with a whole batch. The one with `offset` begins here.
    epoch_before_batch: int


class PartitionState(msgspec.Struct, frozen=True, omit_defaults=True):
    """One partition in the metadata. `replication/rules/` says how it changes."""

    replicas: tuple[int, ...]  # The first is the preferred leader.
    leader: int
    leader_epoch: int
    # These four lists say how far each replica is trusted. See `replication/rules/trust.py`.
    isr: tuple[int, ...]  # The ISR never holds a fenced broker, so it may be empty.
    elr: tuple[int, ...] = msgspec.field(default=(), name="eligible")
    last_known_elr: tuple[int, ...] = msgspec.field(default=(), name="candidates")
    possibly_lost_data: tuple[int, ...] = msgspec.field(default=(), name="doubtful")
    reports: tuple[LogReport, ...] = ()  # The running replicas add these while there is no leader.
    wanted_leader: int = NO_LEADER  # The leader is asked to hand over to this ISR member.
    loss_marks: tuple[LossMark, ...] = ()
    cause: str = ""  # This says why the leader or the ISR last changed.
    # During a reassignment, `replicas` has both the original and the target replicas.
    reassignment: Reassignment | None = msgspec.field(default=None, name="move")
    # The brokers of these replicas cannot use their logs. They are never in the ISR.
    offline_replicas: tuple[int, ...] = msgspec.field(default=(), name="failed")
    # Brokers with a later epoch have fsynced every write, because the ISR was on one machine.
    flushes_since: int | None = None
    deletion: Deletion | None = None  # Of all deletions, this one reaches furthest.
    elected_at: int = 0  # This was the image's `sequence` when the partition last got a leader.

    @property
    def deleted_below(self) -> int:
        return self.deletion.offset if self.deletion else 0

    @property
    def replication_factor(self) -> int:
        """Added replicas count only once the reassignment is complete.

        Otherwise adding replicas could raise the minimum ISR, and stop writes until they catch up.
        """
        return len(self.original_replicas)

    @property
    def original_replicas(self) -> tuple[int, ...]:
        return self.reassignment.original if self.reassignment else self.replicas

    @property
    def target_replicas(self) -> tuple[int, ...]:
        return self.reassignment.target if self.reassignment else self.replicas

    @property
    def adding(self) -> tuple[int, ...]:
        return tuple(r for r in self.target_replicas if r not in self.original_replicas)

    @property
    def removing(self) -> tuple[int, ...]:
        return tuple(r for r in self.replicas if r not in self.target_replicas)


class Topic(msgspec.Struct):
    id: bytes
    name: str
    config: dict[str, str]
    partitions: list[PartitionState]
    # Brokers with a later epoch have fsynced every write, because of `flush.messages=1`.
    flushes_since: int | None = None
