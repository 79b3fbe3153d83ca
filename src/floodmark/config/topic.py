"""Topic settings: every key of Apache Kafka 4.3, and the values that the broker acts on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from floodmark.config.setting import (
    LONG_MAX,
    Boolean,
    Choice,
    Integer,
    Kind,
    ListOf,
    Ratio,
    Setting,
    SettingError,
    Text,
    closest,
    quoted,
    split_list,
)
from floodmark.config.throttles import FOLLOWER_REPLICAS, LEADER_REPLICAS

FLUSH_ON_ONE_MACHINE = "floodmark.flush.on.one.machine"

_NEVER = str(LONG_MAX)
_DAY_MS = 86_400_000

_LEVEL = "For batches that the broker compresses."
_NO_TIERS = "there is no tiered storage"

_THROTTLED = ListOf(Text("PARTITION:BROKER or *", r"\*|[0-9]+:[0-9]+"))


def _long(lowest: int) -> Integer:
    return Integer(lowest, LONG_MAX)


def _inert(name: str, kind: Kind, default: object, why: str) -> Setting:
    """A key that is stored and reported only. Its default asks for nothing."""
    doc = f"Accepted without effect: {why}."
    return Setting(name, kind, str(default), doc, effective=False, honoured=(str(default),))


_DEFINITIONS = (
    Setting(
        "min.insync.replicas",
        Integer(1),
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
        FLUSH_ON_ONE_MACHINE,
        Boolean(),
        "true",
        "While all in-sync replicas are on one machine, and so would lose power together, act as "
        "with flush.messages=1.",
    ),
    Setting(
        "max.message.bytes",
        Integer(0),
        "1048588",
        "The largest record batch that a producer may send, after compression.",
    ),
    Setting("segment.bytes", Integer(1024), str(2**30), "Start a new segment file at this size."),
    Setting(
        "segment.ms",
        _long(1),
        str(7 * _DAY_MS),
        "Start a new segment file when its timestamps would span more than this.",
    ),
    Setting("index.interval.bytes", Integer(0), "4096", "Bytes of log between two index entries."),
    Setting(
        "cleanup.policy",
        ListOf(Choice("delete", "compact")),
        "delete",
        "With delete, old segments go by age or size. With compact, only the last record of each "
        "key is kept, and records must have keys.",
    ),
    Setting(
        "retention.ms",
        _long(-1),
        str(7 * _DAY_MS),
        "Delete a segment once its newest record is this old. -1 keeps it.",
    ),
    Setting(
        "retention.bytes",
        _long(-LONG_MAX - 1),
        "-1",
        "Delete a partition's oldest segment while this much would remain. -1 is no limit.",
    ),
    Setting(
        "delete.retention.ms",
        _long(0),
        str(_DAY_MS),
        "How long a tombstone stays after compaction first reaches it.",
    ),
    Setting("min.compaction.lag.ms", _long(0), "0", "Younger records are not compacted."),
    Setting(
        "max.compaction.lag.ms",
        _long(1),
        _NEVER,
        "Older records are compacted, however small their share, in the newest segment too.",
    ),
    Setting(
        "min.cleanable.dirty.ratio",
        Ratio(),
        "0.5",
        "Compact a partition once this share of it has not been compacted.",
    ),
    Setting(
        "compression.type",
        Choice("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
        "producer",
        "Store batches with this codec, or as the producer sent them.",
    ),
    Setting("compression.gzip.level", Integer(-1, 9), "-1", _LEVEL),
    Setting("compression.lz4.level", Integer(1, 17), "9", _LEVEL),
    Setting("compression.zstd.level", Integer(-131_072, 22), "3", _LEVEL),
    Setting(
        "message.timestamp.type",
        Choice("CreateTime", "LogAppendTime"),
        "CreateTime",
        "Keep the producer's timestamps, or put the leader's time in their place.",
    ),
    Setting(
        "message.timestamp.before.max.ms",
        _long(0),
        _NEVER,
        "With CreateTime, refuse records that lie further in the past.",
    ),
    Setting(
        "message.timestamp.after.max.ms",
        _long(0),
        "3600000",
        "With CreateTime, refuse records that lie further in the future.",
    ),
    Setting(
        LEADER_REPLICAS,
        _THROTTLED,
        "",
        "As leaders, these replicas feed followers outside the ISR at their broker's "
        "leader.replication.throttled.rate. Removed when the topic's last move ends.",
    ),
    Setting(
        FOLLOWER_REPLICAS,
        _THROTTLED,
        "",
        "While outside the ISR, these replicas copy at their broker's "
        "follower.replication.throttled.rate. Removed when the topic's last move ends.",
    ),
    _inert("file.delete.delay.ms", _long(0), 60_000, "files are deleted at once"),
    _inert("segment.index.bytes", Integer(4), 10 * 2**20, "an index grows with its segment"),
    _inert("segment.jitter.ms", _long(0), 0, "segments roll without jitter"),
    _inert("preallocate", Boolean(), "false", "segment files grow as they are written"),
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
    FLUSH_ON_ONE_MACHINE: FLUSH_ON_ONE_MACHINE,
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
    flush_on_one_machine: bool
    max_message_bytes: int
    segment_bytes: int
    segment_ms: int
    index_interval_bytes: int
    compact: bool
    delete: bool
    retention_ms: int
    retention_bytes: int
    delete_retention_ms: int
    min_compaction_lag_ms: int
    max_compaction_lag_ms: int
    min_cleanable_dirty_ratio: float
    compression: str | None  # The codec's name; None leaves batches as they are.
    compression_level: int | None
    log_append_time: bool
    timestamp_before_max_ms: int
    timestamp_after_max_ms: int
    throttled_leaders: frozenset[str]
    throttled_followers: frozenset[str]

    @classmethod
    def resolve(cls, *layers: Mapping[str, str]) -> Self:
        """Layers hold canonical values by topic key. The first with a key wins, then defaults."""
        values = dict(_DEFAULTS)
        for layer in reversed(layers):
            values.update(layer)
        codec = values["compression.type"]
        level = values.get(f"compression.{codec}.level")
        return cls(
            min_insync_replicas=int(values["min.insync.replicas"]),
            unclean_leader_election=values["unclean.leader.election.enable"] == "true",
            flush_messages=int(values["flush.messages"]),
            flush_ms=int(values["flush.ms"]),
            flush_on_one_machine=values[FLUSH_ON_ONE_MACHINE] == "true",
            max_message_bytes=int(values["max.message.bytes"]),
            segment_bytes=int(values["segment.bytes"]),
            segment_ms=int(values["segment.ms"]),
            index_interval_bytes=int(values["index.interval.bytes"]),
            compact="compact" in split_list(values["cleanup.policy"]),
            delete="delete" in split_list(values["cleanup.policy"]),
            retention_ms=int(values["retention.ms"]),
            retention_bytes=int(values["retention.bytes"]),
            delete_retention_ms=int(values["delete.retention.ms"]),
            min_compaction_lag_ms=int(values["min.compaction.lag.ms"]),
            max_compaction_lag_ms=int(values["max.compaction.lag.ms"]),
            min_cleanable_dirty_ratio=float(values["min.cleanable.dirty.ratio"]),
            compression={"producer": None, "uncompressed": "NONE"}.get(codec, codec.upper()),
            compression_level=None if level is None else int(level),
            log_append_time=values["message.timestamp.type"] == "LogAppendTime",
            timestamp_before_max_ms=int(values["message.timestamp.before.max.ms"]),
            timestamp_after_max_ms=int(values["message.timestamp.after.max.ms"]),
            throttled_leaders=frozenset(split_list(values[LEADER_REPLICAS])),
            throttled_followers=frozenset(split_list(values[FOLLOWER_REPLICAS])),
        )
