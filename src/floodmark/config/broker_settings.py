"""The definitions of the broker's settings, and the other names that some of them go by."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from floodmark.config.security_settings import SECURITY_SETTINGS
from floodmark.config.setting import (
    INT_MAX,
    LONG_MAX,
    Boolean,
    Choice,
    Integer,
    ListOf,
    Setting,
    SettingError,
    Text,
)
from floodmark.config.topic import BROKER_NAME_OF, TOPIC_SETTINGS

_HOST = r"(?:\[[0-9A-Za-z:.%]+\]|[0-9A-Za-z_-]{1,63}(?:\.[0-9A-Za-z_-]{1,63})*\.?)"
_SERVER = rf"{_HOST}(?::[0-9]{{1,5}})?"
_LISTENERS = ListOf(Text("NAME://HOST:PORT", rf"[0-9A-Za-z_-]+://{_HOST}?:[0-9]{{1,5}}"))
_LISTENER_NAME = Text("the name of a listener", r"[0-9A-Za-z_-]*")
_PATH = Text("a path")

_DEFINITIONS = (
    Setting("broker.id", Integer(0), "1", "This broker's number, unique in its cluster."),
    Setting("broker.rack", Text("a name"), None, "Replicas are spread across racks."),
    Setting(
        "log.dirs",
        ListOf(_PATH),
        "floodmark-data/standalone",
        "Where this broker keeps its data. A new replica goes to the one that has the fewest. "
        "Write a path that has a comma as a URL: file:///a%2Cb.",
    ),
    Setting(
        "listeners",
        _LISTENERS,
        "PLAINTEXT://127.0.0.1:9092",
        "Where to accept connections. An empty host means every interface, "
        "and port 0 any free port.",
    ),
    Setting(
        "advertised.listeners",
        _LISTENERS,
        None,
        "The addresses that clients and other brokers are told to use, where they differ from "
        "listeners.",
    ),
    Setting(
        "inter.broker.listener.name",
        _LISTENER_NAME,
        None,
        "The listener that brokers use among themselves. The first one, unless given.",
    ),
    Setting(
        "listener.security.protocol.map",
        ListOf(Text("NAME:PROTOCOL", r"[0-9A-Za-z_-]+ *: *[A-Za-z_]+")),
        None,
        "Each listener's protocol: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.",
    ),
    Setting(
        "controller.listener.names",
        ListOf(_LISTENER_NAME),
        None,
        "Listeners to leave closed: Floodmark has no controller process.",
    ),
    Setting(
        "zookeeper.connect",
        Text("HOST:PORT,HOST:PORT/optional/path", rf"(?:{_SERVER}(?: *, *{_SERVER})*(?:/\S*)?)?"),
        None,
        "Keep the cluster's metadata in this ZooKeeper. For brokers on several machines.",
    ),
    Setting(
        "metadata.store",
        _PATH,
        None,
        "Keep the cluster's metadata in this SQLite file. For brokers on one machine.",
    ),
    Setting(
        "zookeeper.session.timeout.ms",
        Integer(100),
        "6000",
        "A broker that is silent for this long loses its leaderships and leaves every ISR. "
        "Applies to either store.",
    ),
    Setting(
        "replica.lag.time.max.ms",
        Integer(10, LONG_MAX),
        "10000",
        "A follower that lacks a record as old as this leaves the ISR.",
    ),
    Setting(
        "replica.fetch.wait.max.ms",
        Integer(0),
        "500",
        "How long a follower's fetch waits for new records. Must be below "
        "replica.lag.time.max.ms; the default shrinks to half of that.",
    ),
    Setting(
        "replica.fetch.max.bytes",
        Integer(0),
        str(2**20),
        "What a follower asks for from each partition. A larger batch still gets through.",
    ),
    Setting(
        "replica.fetch.response.max.bytes",
        Integer(0),
        str(10 * 2**20),
        "What a follower asks for in one fetch, over all partitions.",
    ),
    Setting(
        "replica.high.watermark.checkpoint.interval.ms",
        Integer(1, LONG_MAX),
        "5000",
        "How often high watermarks are fsynced. Each reaches the page cache at once.",
    ),
    Setting(
        "fetch.max.bytes",
        Integer(1024),
        str(55 * 2**20),
        "The most that one fetch returns. A larger first batch still gets through.",
    ),
    Setting(
        "socket.request.max.bytes",
        Integer(1),
        str(100 * 2**20),
        "A larger request closes its connection.",
    ),
    Setting(
        "max.connections",
        Integer(1),
        "10000",
        "Further connections are closed at once. Lowered to half of the limit on open files.",
    ),
    Setting(
        "max.connections.per.ip", Integer(1), str(INT_MAX), "The same, for each client address."
    ),
    Setting(
        "connections.max.idle.ms",
        Integer(-1, LONG_MAX),
        "600000",
        "A connection that neither asks nor reads for this long is closed. -1 means never.",
    ),
    Setting(
        "floodmark.connections.max.stall.ms",
        Integer(100),
        "30000",
        "The same, for one that has not logged in, or stands still in the middle of a request.",
    ),
    Setting(
        "queued.max.request.bytes",
        Integer(-1, LONG_MAX),
        str(128 * 2**20),
        "The memory for unfinished requests and unread replies, over all connections. Beyond it "
        "large requests wait their turn, fetches shrink, and connections that stand still are "
        "closed. -1 means no limit.",
    ),
    Setting(
        "floodmark.max.groups.per.partition",
        Integer(1),
        "100000",
        "Groups, or transactional ids, in each partition of their internal topic.",
    ),
    Setting(
        "floodmark.max.producers.per.partition",
        Integer(1),
        "1000000",
        "Idempotent producers that a partition remembers. Further ones are refused.",
    ),
    Setting(
        "floodmark.max.open.segments",
        Integer(1),
        "100000",
        "The least used of further segment files are closed, and opened again when needed. "
        "Lowered to fit the limit on open files: 16 at 256, and 192 at 1024.",
    ),
    Setting(
        "floodmark.scrub.bytes.per.second",
        Integer(0, LONG_MAX),
        str(8 * 2**20),
        "The pace of the background check of all logs. 0 turns it off.",
    ),
    Setting(
        "floodmark.scrub.interval.ms",
        Integer(1, LONG_MAX),
        "86400000",
        "The rest between two such checks. The first begins within ten minutes of the start.",
    ),
    Setting(
        "floodmark.metrics.listener",
        Text("HOST:PORT", rf"(?:{_HOST}:[0-9]{{1,5}})?"),
        None,
        "Serve /metrics, /health and /ready here, over HTTP and to anyone. Under `floodmark up`, "
        "each further broker takes the next port.",
    ),
    Setting("floodmark.log.format", Choice("text", "json"), "text", "Of the broker's own log."),
    *SECURITY_SETTINGS,
    Setting("num.partitions", Integer(1), "1", "Partitions of a new topic, unless it says."),
    Setting(
        "default.replication.factor",
        Integer(1, 32767),
        "3",
        "Replicas of each partition of a new topic, unless it says. The default is 1 on a "
        "standalone broker, and never above a given offsets.topic.replication.factor. With "
        "neither given, and ZooKeeper named by a variable, it is never above the number of brokers "
        "that have joined.",
    ),
    Setting(
        "auto.create.topics.enable",
        Boolean(),
        "true",
        "Create a topic when a client that allows it first asks for it.",
    ),
    Setting("delete.topic.enable", Boolean(), "true", "Allow topics to be deleted."),
    Setting(
        "auto.leader.rebalance.enable",
        Boolean(),
        "true",
        "Give leadership back to a partition's first replica once it is in sync.",
    ),
    Setting(
        "leader.imbalance.check.interval.seconds",
        Integer(1, LONG_MAX),
        "10",
        "How often to look for leadership to give back.",
    ),
    Setting(
        "controlled.shutdown.enable", Boolean(), "true", "Hand leadership over before stopping."
    ),
    Setting(
        "producer.id.expiration.ms",
        Integer(1),
        "86400000",
        "Forget an idempotent producer that has not written for this long.",
    ),
    Setting(
        "log.retention.check.interval.ms",
        Integer(1, LONG_MAX),
        "30000",
        "How often to look for segments to delete.",
    ),
    Setting(
        "log.cleaner.backoff.ms",
        Integer(1, LONG_MAX),
        "15000",
        "How often to look for partitions to compact.",
    ),
    Setting(
        "log.cleaner.dedupe.buffer.size",
        Integer(1, LONG_MAX),
        "134217728",
        "The memory that compaction may use, at 120 bytes a key. More keys take more passes.",
    ),
    Setting(
        "offsets.topic.num.partitions",
        Integer(1, 10_000),
        "8",
        "Partitions of __consumer_offsets, when it is created.",
    ),
    Setting(
        "offsets.topic.segment.bytes",
        Integer(1024),
        "16777216",
        "Its segment size, which bounds what a new coordinator reads beyond the live offsets.",
    ),
    Setting(
        "offsets.commit.timeout.ms",
        Integer(1),
        "5000",
        "How long a coordinator waits for its write to commit.",
    ),
    Setting(
        "offsets.retention.minutes",
        Integer(1),
        "10080",
        "Offsets expire this long after their group emptied, or after a commit for a topic that"
        " it does not subscribe to.",
    ),
    Setting(
        "offsets.retention.check.interval.ms",
        Integer(1, LONG_MAX),
        "600000",
        "How often to look for expired offsets.",
    ),
    Setting(
        "offset.metadata.max.bytes", Integer(0), "4096", "The longest text that a commit may carry."
    ),
    Setting(
        "group.initial.rebalance.delay.ms",
        Integer(0),
        "0",
        "How long an empty group waits for more members to join.",
    ),
    Setting(
        "group.min.session.timeout.ms",
        Integer(0),
        "6000",
        "The shortest session that a member may ask for.",
    ),
    Setting(
        "group.max.session.timeout.ms",
        Integer(0),
        "1800000",
        "The longest session that a member may ask for.",
    ),
    Setting("group.max.size", Integer(1), "10000", "The most members that a group may have."),
    Setting("log.cleaner.enable", Boolean(), "true", "Compact the topics that ask for it."),
    Setting(
        "offsets.topic.replication.factor",
        Integer(1, 32767),
        None,
        "Replicas of __consumer_offsets. Unless given, 3; or fewer, if both the cluster and "
        "default.replication.factor are smaller.",
    ),
    Setting(
        "group.consumer.session.timeout.ms",
        Integer(100),
        "45000",
        "A member of the consumer protocol that is silent for this long is removed.",
    ),
    Setting(
        "group.consumer.heartbeat.interval.ms",
        Integer(1),
        "1000",
        "How often such members report, which paces a rebalance. The default shrinks to a third of "
        "the session.",
    ),
    Setting(
        "transaction.max.timeout.ms",
        Integer(1),
        "900000",
        "The longest that a producer may ask for.",
    ),
    Setting(
        "transactional.id.expiration.ms",
        Integer(1),
        "604800000",
        "Forget a transactional id that has been idle for this long.",
    ),
    Setting(
        "transaction.state.log.num.partitions",
        Integer(1, 10_000),
        "8",
        "Partitions of __transaction_state, when it is created.",
    ),
    Setting(
        "transaction.state.log.replication.factor",
        Integer(1, 32767),
        None,
        "Its replicas. Unless given, as many as for __consumer_offsets.",
    ),
    Setting("transaction.state.log.min.isr", Integer(1), "2", "Its min.insync.replicas."),
    Setting("transaction.state.log.segment.bytes", Integer(1024), "16777216", "Its segment size."),
    Setting(
        "floodmark.disk.reserve.bytes",
        Integer(0, LONG_MAX),
        None,
        "Refuse producers while a data directory's disk has less than this free. By default it is "
        "a fifth of the disk, and at most 256 MiB.",
    ),
    Setting(
        "floodmark.saved.tails.max.bytes",
        Integer(0, LONG_MAX),
        str(2**30),
        "How much to keep of the records that were cut from this broker's logs.",
    ),
    Setting(
        "floodmark.saved.tails.max.ms",
        Integer(0, LONG_MAX),
        "604800000",
        "How long to keep records that were cut from a log.",
    ),
    Setting(
        "floodmark.metadata.snapshot.entries",
        Integer(1),
        "1000",
        "Save a snapshot of the metadata, and trim its log, after this many entries.",
    ),
)

BROKER_SETTINGS: dict[str, Setting] = {setting.name: setting for setting in _DEFINITIONS} | {
    name: replace(TOPIC_SETTINGS[key], name=name) for key, name in BROKER_NAME_OF.items()
}


class Alias(NamedTuple):
    of: str
    unit_ms: int = 1
    # Kafka lets some names stand beside the main one, which then wins. Others must agree with it.
    yields: bool = False


ALIASES = {
    "node.id": Alias("broker.id"),
    "replication.factor": Alias("default.replication.factor"),
    "broker.session.timeout.ms": Alias("zookeeper.session.timeout.ms"),
    "log.dir": Alias("log.dirs", yields=True),
    "log.flush.scheduler.interval.ms": Alias("log.flush.interval.ms", yields=True),
    "log.roll.hours": Alias("log.roll.ms", 3_600_000, yields=True),
    "log.roll.jitter.hours": Alias("log.roll.jitter.ms", 3_600_000, yields=True),
    "log.retention.minutes": Alias("log.retention.ms", 60_000, yields=True),
    "log.retention.hours": Alias("log.retention.ms", 3_600_000, yields=True),
}


def normalise(values: Mapping[str, str]) -> dict[str, str]:
    """Give our settings their main names and canonical values. Other keys pass through."""
    result = {
        key: BROKER_SETTINGS[key].canonical(text) if key in BROKER_SETTINGS else text
        for key, text in values.items()
        if key not in ALIASES
    }
    for name, alias in ALIASES.items():
        if name in values:
            value = _alias_value(name, alias, values[name])
            if result.setdefault(alias.of, value) != value and not alias.yields:
                raise SettingError(
                    f"{name}={value} and {alias.of}={result[alias.of]} disagree, and they are "
                    "the same setting. Keep one of them."
                )
    return result


def _alias_value(name: str, alias: Alias, text: str) -> str:
    setting = replace(BROKER_SETTINGS[alias.of], name=name)
    if alias.unit_ms == 1:
        return setting.canonical(text)
    count = int(replace(setting, kind=Integer(-1, INT_MAX)).canonical(text))
    return setting.canonical(str(max(-1, count * alias.unit_ms)))  # -1 means "no limit".
