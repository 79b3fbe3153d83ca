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
    epoch: int  # The position of the entry that registered it, plus the era.
    incarnation: str  # One run of the process; also the name of its session.
    directory_id: str  # With commas between several.
    listeners: dict[str, Address]
    peer_listener: str
    rack: str | None
    ignores_case: bool = False  # Its file system does.
    fenced: str = ""  # Why it is fenced; empty while it is not.
    stopping: bool = False
    cache_id: str = ""  # Changes when its machine may have lost unsynced writes.
    principal: str = ANONYMOUS  # As which it reaches its peers.
    reads_format: int = 2  # The newest metadata format that it reads.
    flush_on_one_machine: bool = False  # Its own default for that topic setting.
    log_dirs: tuple[bytes, ...] = ()  # Where a restore may find its copy of the metadata.
    has_full_disk: bool = False  # So it is no use to hand it a partition to lead.

    @property
    def machine(self) -> str:
        """The same for brokers that lose power together. Empty if it is not known."""
        return self.cache_id.partition("/")[0]

    @property
    def directories(self) -> set[str]:
        return set(self.directory_id.split(","))

    @property
    def peer_address(self) -> Address:
        return self.listeners[self.peer_listener]


class DynamicDefault(msgspec.Struct, frozen=True):
    """A default of the whole cluster that was set at run time."""

    broker: int  # The one that the request named, or ALL_BROKERS for the empty name.
    key: str  # The name of the topic setting.
    value: str


class Committed(NamedTuple):
    """What a replica once knew to be committed. A greater value is later in the history."""

    epoch: int  # Of the last record, to tell whether a log still has that very record.
    high_watermark: int
    log_start_offset: int


class LogReport(msgspec.Struct, frozen=True):
    """What one replica of a leaderless partition holds."""

    broker: int
    epoch_ends: tuple[tuple[int, int], ...]  # (leader epoch, end offset) of its newest epochs.
    known_from: int = 0  # Where the first of those begins.
    committed: Committed | None = None  # Format 3. Its log may no longer reach that far.

    @property
    def tip(self) -> tuple[int, int]:
        return self.epoch_ends[-1] if self.epoch_ends else (-1, 0)

    def contains(self, other: "LogReport") -> bool:
        # One leader wrote each epoch, so two logs that share a record share all before it.
        epoch, end = other.tip
        return end == 0 or dict(self.epoch_ends).get(epoch, -1) >= end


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
    """Format 3. DeleteRecords has removed the records below `offset`."""

    offset: int
    last_epoch: int  # The leader epoch of the last record that was deleted.
    # Logs can only meet between batches. This is where the batch that holds `offset` begins.
    batch_offset: int
    epoch_before_batch: int


class PartitionState(msgspec.Struct, frozen=True, omit_defaults=True):
    replicas: tuple[int, ...]  # The first is the preferred leader.
    leader: int
    leader_epoch: int
    isr: tuple[int, ...]  # Never holds a fenced broker, so it may be empty.
    # Left the ISR while it was below its minimum. Nothing commits then, so they are complete.
    elr: tuple[int, ...] = msgspec.field(default=(), name="eligible")
    # Were complete, then restarted uncleanly: they may have lost the end of their log.
    last_known_elr: tuple[int, ...] = msgspec.field(default=(), name="candidates")
    reports: tuple[LogReport, ...] = ()  # From this leaderless epoch and these broker epochs only.
    wanted_leader: int = NO_LEADER  # The leader is asked to hand over to this ISR member.
    loss_marks: tuple[LossMark, ...] = ()
    cause: str = ""  # Of the last change of leader or ISR.
    possibly_lost_data: tuple[int, ...] = msgspec.field(default=(), name="doubtful")
    reassignment: Reassignment | None = msgspec.field(default=None, name="move")
    offline_replicas: tuple[int, ...] = msgspec.field(default=(), name="failed")
    # Brokers with a later epoch have fsynced every write, because the ISR was on one machine.
    flushes_since: int | None = None
    deletion: Deletion | None = None  # The one that reaches furthest.
    elected_at: int = 0  # The image's sequence when it last got a leader.

    @property
    def deleted_below(self) -> int:
        return self.deletion.offset if self.deletion else 0

    @property
    def replication_factor(self) -> int:
        """Newcomers count once their move has ended, or growing would stop writes."""
        return len(self.reassignment.original if self.reassignment else self.replicas)

    @property
    def target_replicas(self) -> tuple[int, ...]:
        return self.reassignment.target if self.reassignment else self.replicas

    @property
    def adding(self) -> tuple[int, ...]:
        original = self.reassignment.original if self.reassignment else self.replicas
        return tuple(r for r in self.target_replicas if r not in original)

    @property
    def removing(self) -> tuple[int, ...]:
        return tuple(r for r in self.replicas if r not in self.target_replicas)


class Topic(msgspec.Struct):
    id: bytes
    name: str
    config: dict[str, str]
    partitions: list[PartitionState]
    # Brokers with a later epoch have fsynced every write to it. None while it does not ask that.
    flushes_since: int | None = None
