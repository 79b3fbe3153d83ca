"""Topic settings: every key of Apache Kafka 4.3, and the values that the broker acts on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from floodmark.config.setting import (
    LONG_MAX,
    Boolean,
    Choice,
    Kind,
    ListOf,
    Ratio,
    Setting,
    SettingError,
    Text,
    Whole,
    closest,
    quoted,
    split_list,
)

_NEVER = str(LONG_MAX)
_DAY_MS = 86_400_000

_NO_DELETION = "nothing is deleted by age or size yet"
_NO_COMPACTION = "nothing is compacted yet"
_NO_RECOMPRESSION = "batches are stored as the producer compressed them"
_NO_STAMPING = "records keep the producer's timestamps, unchecked"
_NO_TIERS = "there is no tiered storage"
_NO_THROTTLE = "replication is not throttled"

_THROTTLED = ListOf(Text("PARTITION:BROKER or *", r"\*|[0-9]+:[0-9]+"))


def _long(lowest: int) -> Whole:
    return Whole(lowest, LONG_MAX)


def _inert(name: str, kind: Kind, default: object, why: str, honoured: object = None) -> Setting:
    """A key that is stored and reported only. Unless told, its default asks for nothing."""
    harmless = str(default if honoured is None else honoured)
    doc = f"Accepted without effect: {why}."
    return Setting(name, kind, str(default), doc, effective=False, honoured=(harmless,))


_DEFINITIONS = (
    Setting(
        "min.insync.replicas",
        Whole(1),
        "2",
        "With fewer replicas in sync, acks=all writes are refused and other writes stay "
        "unreadable. Capped at the partition's replica count.",
    ),
    Setting(
        "unclean.leader.election.enable",
        Boolean(),
        "false",
        "When no in-sync replica is left, let another replica lead at once. This can lose "
        "committed records.",
    ),
    Setting(
        "flush.messages",
        _long(1),
        _NEVER,
        "Fsync after this many records. With 1, each replica counts only what it has fsynced.",
    ),
    Setting("flush.ms", _long(0), _NEVER, "Fsync records that have waited this long."),
    Setting(
        "max.message.bytes",
        Whole(0),
        "1048588",
        "The largest record batch that a producer may send, after compression.",
    ),
    Setting("segment.bytes", Whole(1024), str(2**30), "Start a new segment file at this size."),
    Setting(
        "segment.ms",
        _long(1),
        str(7 * _DAY_MS),
        "Start a new segment file when its timestamps would span more than this.",
    ),
    Setting("index.interval.bytes", Whole(0), "4096", "Bytes of log between two index entries."),
    Setting(
        "cleanup.policy",
        ListOf(Choice("delete", "compact")),
        "delete",
        "With compact, records must have keys. Nothing is compacted or deleted yet.",
        honoured=("delete", ""),
    ),
    _inert("retention.ms", _long(-1), 7 * _DAY_MS, _NO_DELETION, honoured=-1),
    _inert("retention.bytes", _long(-LONG_MAX - 1), -1, _NO_DELETION),
    _inert("file.delete.delay.ms", _long(0), 60_000, _NO_DELETION),
    _inert("delete.retention.ms", _long(0), _DAY_MS, _NO_COMPACTION),
    _inert("min.compaction.lag.ms", _long(0), 0, _NO_COMPACTION),
    _inert("max.compaction.lag.ms", _long(1), _NEVER, _NO_COMPACTION),
    _inert("min.cleanable.dirty.ratio", Ratio(), 0.5, _NO_COMPACTION),
    _inert(
        "compression.type",
        Choice("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
        "producer",
        _NO_RECOMPRESSION,
    ),
    _inert("compression.gzip.level", Whole(-1, 9), -1, _NO_RECOMPRESSION),
    _inert("compression.lz4.level", Whole(1, 17), 9, _NO_RECOMPRESSION),
    _inert("compression.zstd.level", Whole(-131_072, 22), 3, _NO_RECOMPRESSION),
    _inert(
        "message.timestamp.type", Choice("CreateTime", "LogAppendTime"), "CreateTime", _NO_STAMPING
    ),
    _inert("message.timestamp.before.max.ms", _long(0), _NEVER, _NO_STAMPING),
    _inert("message.timestamp.after.max.ms", _long(0), 3_600_000, _NO_STAMPING, honoured=_NEVER),
    _inert("segment.index.bytes", Whole(4), 10 * 2**20, "an index grows with its segment"),
    _inert("segment.jitter.ms", _long(0), 0, "segments roll without jitter"),
    _inert("preallocate", Boolean(), "false", "segment files grow as they are written"),
    _inert("leader.replication.throttled.replicas", _THROTTLED, "", _NO_THROTTLE),
    _inert("follower.replication.throttled.replicas", _THROTTLED, "", _NO_THROTTLE),
    _inert("remote.storage.enable", Boolean(), "false", _NO_TIERS),
    _inert("remote.log.copy.disable", Boolean(), "false", _NO_TIERS),
    _inert("remote.log.delete.on.disable", Boolean(), "false", _NO_TIERS),
    _inert("local.retention.ms", _long(-2), -2, _NO_TIERS),
    _inert("local.retention.bytes", _long(-2), -2, _NO_TIERS),
)

TOPIC_SETTINGS: dict[str, Setting] = {setting.name: setting for setting in _DEFINITIONS}

# The broker setting that gives each topic setting its default. A few have none.
BROKER_NAME_OF: dict[str, str] = {
    "min.insync.replicas": "min.insync.replicas",
    "unclean.leader.election.enable": "unclean.leader.election.enable",
    "flush.messages": "log.flush.interval.messages",
    "flush.ms": "log.flush.interval.ms",
    "max.message.bytes": "message.max.bytes",
    "segment.bytes": "log.segment.bytes",
    "segment.ms": "log.roll.ms",
    "index.interval.bytes": "log.index.interval.bytes",
    "cleanup.policy": "log.cleanup.policy",
    "retention.ms": "log.retention.ms",
    "retention.bytes": "log.retention.bytes",
    "file.delete.delay.ms": "log.segment.delete.delay.ms",
    "delete.retention.ms": "log.cleaner.delete.retention.ms",
    "min.compaction.lag.ms": "log.cleaner.min.compaction.lag.ms",
    "max.compaction.lag.ms": "log.cleaner.max.compaction.lag.ms",
    "min.cleanable.dirty.ratio": "log.cleaner.min.cleanable.ratio",
    "compression.type": "compression.type",
    "compression.gzip.level": "compression.gzip.level",
    "compression.lz4.level": "compression.lz4.level",
    "compression.zstd.level": "compression.zstd.level",
    "message.timestamp.type": "log.message.timestamp.type",
    "message.timestamp.before.max.ms": "log.message.timestamp.before.max.ms",
    "message.timestamp.after.max.ms": "log.message.timestamp.after.max.ms",
    "segment.index.bytes": "log.index.size.max.bytes",
    "segment.jitter.ms": "log.roll.jitter.ms",
    "preallocate": "log.preallocate",
    "local.retention.ms": "log.local.retention.ms",
    "local.retention.bytes": "log.local.retention.bytes",
}

# Elections depend on these, so all brokers must agree on their defaults.
CLUSTER_WIDE = (
    "min.insync.replicas",
    "unclean.leader.election.enable",
    "flush.messages",
    "flush.ms",
)

_DEFAULTS = {setting.name: setting.default or "" for setting in _DEFINITIONS}


def topic_setting(name: str) -> Setting:
    if name in TOPIC_SETTINGS:
        return TOPIC_SETTINGS[name]
    meanings = {broker: topic for topic, broker in BROKER_NAME_OF.items()}
    meanings |= {key: key for key in TOPIC_SETTINGS}
    guess = closest(name, meanings, similarity=0.75)
    cure = f"Did you mean {meanings[guess]}?" if guess else "Topics take Apache Kafka's settings."
    raise SettingError(f"There is no topic setting {quoted(name)}. {cure}")


def without_effect(overrides: Mapping[str, str]) -> list[str]:
    """The keys whose value asks for something that Floodmark does not do."""
    return [
        name
        for name, text in overrides.items()
        if not (setting := topic_setting(name)).honours(setting.canonical(text))
    ]


@dataclass(frozen=True, slots=True)
class TopicConfig:
    min_insync_replicas: int
    unclean_leader_election: bool
    flush_messages: int
    flush_ms: int
    max_message_bytes: int
    segment_bytes: int
    segment_ms: int
    index_interval_bytes: int
    compact: bool

    @classmethod
    def resolve(cls, *layers: Mapping[str, str]) -> Self:
        """Layers hold canonical values by topic key. The first with a key wins, then defaults."""
        values = dict(_DEFAULTS)
        for layer in reversed(layers):
            values.update(layer)
        return cls(
            min_insync_replicas=int(values["min.insync.replicas"]),
            unclean_leader_election=values["unclean.leader.election.enable"] == "true",
            flush_messages=int(values["flush.messages"]),
            flush_ms=int(values["flush.ms"]),
            max_message_bytes=int(values["max.message.bytes"]),
            segment_bytes=int(values["segment.bytes"]),
            segment_ms=int(values["segment.ms"]),
            index_interval_bytes=int(values["index.interval.bytes"]),
            compact="compact" in split_list(values["cleanup.policy"]),
        )
