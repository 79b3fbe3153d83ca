"""Topic settings: every key of Apache Kafka 4.3, and the values that the broker acts on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from floodmark.config.setting import (
    LONG_MAX,
    Boolean,
    ConfigDef,
    Integer,
    ListOf,
    Long,
    OneOf,
    Ratio,
    Setting,
    SettingError,
    Text,
    closest,
    parse_fields,
    quoted,
    split_list,
)
from floodmark.config.throttles import FOLLOWER_REPLICAS, LEADER_REPLICAS

FLUSH_ON_ONE_MACHINE = "floodmark.flush.on.one.machine"
TOPIC_SETTINGS = ConfigDef()
_define = TOPIC_SETTINGS.define

_DAY_MS = 86_400_000
_LEVEL = "For batches that the broker compresses."
_NO_TIERS = "there is no tiered storage"

_THROTTLED = ListOf(Text("PARTITION:BROKER or *", r"\*|[0-9]+:[0-9]+"))
_IS_APPEND_TIME = OneOf("CreateTime", "LogAppendTime").read_as(lambda text: text == "LogAppendTime")
# The value is the name of a member of `Compression`, or None to leave batches as they are.
_CODEC = OneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd").read_as(
    lambda text: {"producer": None, "uncompressed": "NONE"}.get(text, text.upper())
)


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicConfig:
    min_insync_replicas: int = _define(
        "min.insync.replicas", Integer(1), 2, broker_name="min.insync.replicas"
    ).doc(
        "With fewer replicas in sync, acks=all writes are refused and other writes stay "
        "unreadable. Capped at the partition's replica count."
    )
    unclean_leader_election: bool = _define(
        "unclean.leader.election.enable",
        Boolean(),
        False,
        broker_name="unclean.leader.election.enable",
    ).doc(
        "When no in-sync replica is left, let another replica lead at once. This can lose "
        "committed records."
    )
    flush_messages: int = _define(
        "flush.messages", Long(1), LONG_MAX, broker_name="log.flush.interval.messages"
    ).doc("Fsync after this many records. With 1, each replica counts only what it has fsynced.")
    flush_ms: int = _define("flush.ms", Long(0), LONG_MAX, broker_name="log.flush.interval.ms").doc(
        "Fsync records that have waited this long."
    )
    flush_on_one_machine: bool = _define(
        FLUSH_ON_ONE_MACHINE, Boolean(), True, broker_name=FLUSH_ON_ONE_MACHINE
    ).doc(
        "While all in-sync replicas are on one machine, and so would lose power together, act as "
        "with flush.messages=1."
    )
    max_message_bytes: int = _define(
        "max.message.bytes", Integer(0), 1_048_588, broker_name="message.max.bytes"
    ).doc("The largest record batch that a producer may send, after compression.")
    segment_bytes: int = _define(
        "segment.bytes", Integer(1024), 2**30, broker_name="log.segment.bytes"
    ).doc("Start a new segment file at this size.")
    segment_ms: int = _define("segment.ms", Long(1), 7 * _DAY_MS, broker_name="log.roll.ms").doc(
        "Start a new segment file when its timestamps would span more than this."
    )
    index_interval_bytes: int = _define(
        "index.interval.bytes", Integer(0), 4096, broker_name="log.index.interval.bytes"
    ).doc("Bytes of log between two index entries.")
    _define(
        "cleanup.policy",
        ListOf(OneOf("delete", "compact")),
        "delete",
        broker_name="log.cleanup.policy",
    ).doc(
        "With delete, old segments go by age or size. With compact, only the last record of each "
        "key is kept, and records must have keys."
    )
    retention_ms: int = _define(
        "retention.ms", Long(-1), 7 * _DAY_MS, broker_name="log.retention.ms"
    ).doc("Delete a segment once its newest record is this old. -1 keeps it.")
    retention_bytes: int = _define(
        "retention.bytes", Long(-LONG_MAX - 1), -1, broker_name="log.retention.bytes"
    ).doc("Delete a partition's oldest segment while this much would remain. -1 is no limit.")
    delete_retention_ms: int = _define(
        "delete.retention.ms", Long(0), _DAY_MS, broker_name="log.cleaner.delete.retention.ms"
    ).doc("How long a tombstone stays after compaction first reaches it.")
    min_compaction_lag_ms: int = _define(
        "min.compaction.lag.ms", Long(0), 0, broker_name="log.cleaner.min.compaction.lag.ms"
    ).doc("Younger records are not compacted.")
    max_compaction_lag_ms: int = _define(
        "max.compaction.lag.ms", Long(1), LONG_MAX, broker_name="log.cleaner.max.compaction.lag.ms"
    ).doc("Older records are compacted, however small their share, in the newest segment too.")
    min_cleanable_dirty_ratio: float = _define(
        "min.cleanable.dirty.ratio", Ratio(), 0.5, broker_name="log.cleaner.min.cleanable.ratio"
    ).doc("Compact a partition once this share of it has not been compacted.")
    compression: str | None = _define(
        "compression.type", _CODEC, "producer", broker_name="compression.type"
    ).doc("Store batches with this codec, or as the producer sent them.")
    _define("compression.gzip.level", Integer(-1, 9), -1, broker_name="compression.gzip.level").doc(
        _LEVEL
    )
    _define("compression.lz4.level", Integer(1, 17), 9, broker_name="compression.lz4.level").doc(
        _LEVEL
    )
    _define(
        "compression.zstd.level", Integer(-131_072, 22), 3, broker_name="compression.zstd.level"
    ).doc(_LEVEL)
    log_append_time: bool = _define(
        "message.timestamp.type",
        _IS_APPEND_TIME,
        "CreateTime",
        broker_name="log.message.timestamp.type",
    ).doc("Keep the producer's timestamps, or put the leader's time in their place.")
    timestamp_before_max_ms: int = _define(
        "message.timestamp.before.max.ms",
        Long(0),
        LONG_MAX,
        broker_name="log.message.timestamp.before.max.ms",
    ).doc("With CreateTime, refuse records that lie further in the past.")
    timestamp_after_max_ms: int = _define(
        "message.timestamp.after.max.ms",
        Long(0),
        3_600_000,
        broker_name="log.message.timestamp.after.max.ms",
    ).doc("With CreateTime, refuse records that lie further in the future.")
    throttled_leaders: frozenset[str] = _define(LEADER_REPLICAS, _THROTTLED, "").doc(
        "As leaders, these replicas feed followers outside the ISR at their broker's "
        "leader.replication.throttled.rate. Removed when the topic's last move ends."
    )
    throttled_followers: frozenset[str] = _define(FOLLOWER_REPLICAS, _THROTTLED, "").doc(
        "While outside the ISR, these replicas copy at their broker's "
        "follower.replication.throttled.rate. Removed when the topic's last move ends."
    )

    # `resolve` derives these from cleanup.policy, and from the level of the chosen codec.
    compact: bool
    delete: bool
    compression_level: int | None

    @classmethod
    def resolve(cls, *layers: Mapping[str, str]) -> Self:
        """Each layer has canonical values by topic key. An earlier layer overrides a later one."""
        values = TOPIC_SETTINGS.defaults()
        for layer in reversed(layers):
            values.update(layer)
        policy = split_list(values["cleanup.policy"])
        level = values.get(f"compression.{values['compression.type']}.level")
        return cls(
            **parse_fields(cls, values),
            compact="compact" in policy,
            delete="delete" in policy,
            compression_level=None if level is None else int(level),
        )


_define(
    "file.delete.delay.ms", Long(0), 60_000, broker_name="log.segment.delete.delay.ms"
).without_effect("files are deleted at once")
_define(
    "segment.index.bytes", Integer(4), 10 * 2**20, broker_name="log.index.size.max.bytes"
).without_effect("an index grows with its segment")
_define("segment.jitter.ms", Long(0), 0, broker_name="log.roll.jitter.ms").without_effect(
    "segments roll without jitter"
)
_define("preallocate", Boolean(), False, broker_name="log.preallocate").without_effect(
    "segment files grow as they are written"
)
_define("remote.storage.enable", Boolean(), False).without_effect(_NO_TIERS)
_define("remote.log.copy.disable", Boolean(), False).without_effect(_NO_TIERS)
_define("remote.log.delete.on.disable", Boolean(), False).without_effect(_NO_TIERS)
_define("local.retention.ms", Long(-2), -2, broker_name="log.local.retention.ms").without_effect(
    _NO_TIERS
)
_define(
    "local.retention.bytes", Long(-2), -2, broker_name="log.local.retention.bytes"
).without_effect(_NO_TIERS)

# Among a broker's settings, DescribeConfigs lists file.delete.delay.ms next to retention.
_BROKER_ORDER = list(TOPIC_SETTINGS)
_BROKER_ORDER.insert(_BROKER_ORDER.index("delete.retention.ms"), "file.delete.delay.ms")
BROKER_NAME_OF = {key: name for key in _BROKER_ORDER if (name := TOPIC_SETTINGS[key].broker_name)}

# Elections depend on these settings, so all brokers must agree on their defaults.
CLUSTER_WIDE = (
    "min.insync.replicas",
    "unclean.leader.election.enable",
    "flush.messages",
    "flush.ms",
)


def topic_setting(name: str) -> Setting:
    if name in TOPIC_SETTINGS:
        return TOPIC_SETTINGS[name]
    meanings = {broker: topic for topic, broker in BROKER_NAME_OF.items()}
    meanings |= {key: key for key in TOPIC_SETTINGS}
    guess = closest(name, meanings, similarity=0.75)
    cure = f"Did you mean {meanings[guess]}?" if guess else "Topics take Apache Kafka's settings."
    raise SettingError(f"There is no topic setting {quoted(name)}. {cure}")


def without_effect(overrides: Mapping[str, str]) -> list[str]:
    """Return the keys whose value asks for something that Floodmark does not do."""
    return [
        name
        for name, text in overrides.items()
        if (setting := topic_setting(name)).ignores(setting.canonical(text))
    ]
