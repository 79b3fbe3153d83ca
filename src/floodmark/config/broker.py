"""One broker's settings, checked against each other and typed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple, Self

from floodmark.config.broker_settings import BROKER_SETTINGS, normalise
from floodmark.config.listener_settings import sort_by_listener
from floodmark.config.listeners import Endpoint, Listeners, parse_listeners
from floodmark.config.paths import parse_path
from floodmark.config.providers import PROVIDERS_KEY, ConfigProviders
from floodmark.config.security import Security, exposure
from floodmark.config.security_settings import JAAS_FILE
from floodmark.config.setting import LONG_MAX, SettingError, split_list
from floodmark.config.topic import BROKER_NAME_OF
from floodmark.config.unsupported_keys import check_foreign_key, check_kraft_role, is_known

__all__ = ["BROKER_SETTINGS", "BrokerConfig", "Endpoint"]

_SECURITY_PREFIXES = ("ssl.", "sasl.", "listener.name.", JAAS_FILE)


class InternalTopic(NamedTuple):
    partitions: int
    factor: int | None
    segment_bytes: int


@dataclass(frozen=True, slots=True)
class BrokerConfig:
    broker_id: int
    rack: str | None
    log_dirs: tuple[PurePath, ...]
    listeners: tuple[Endpoint, ...]
    advertised_listeners: tuple[Endpoint, ...]  # Only those given; the broker fills in the rest.
    inter_broker_listener: str
    zookeeper_connect: str | None
    metadata_store: PurePath | None
    session_timeout_ms: int
    replica_lag_time_max_ms: int
    replica_fetch_wait_max_ms: int
    replica_fetch_max_bytes: int
    replica_fetch_response_max_bytes: int
    fetch_max_bytes: int
    socket_request_max_bytes: int
    max_connections: int
    max_connections_per_ip: int
    max_open_segments: int
    max_idle_ms: int
    max_stall_ms: int
    max_queued_bytes: int
    max_groups: int
    max_producers: int
    scrub_bytes_per_second: int
    scrub_interval_ms: int
    metrics_listener: Endpoint | None
    logs_json: bool
    security: Security
    num_partitions: int
    default_replication_factor: int
    auto_create_topics: bool
    delete_topic_enable: bool
    auto_leader_rebalance: bool
    leader_imbalance_check_interval_seconds: int
    controlled_shutdown: bool
    producer_id_expiration_ms: int
    high_watermark_checkpoint_interval_ms: int
    retention_check_interval_ms: int
    cleaner_backoff_ms: int
    cleaner_buffer_bytes: int
    offsets_topic: InternalTopic
    transactions_topic: InternalTopic
    transactions_min_isr: int
    transaction_max_timeout_ms: int
    transactional_id_expiration_ms: int
    consumer_session_ms: int
    consumer_heartbeat_ms: int
    offsets_commit_timeout_ms: int
    offsets_retention_minutes: int
    offsets_retention_check_interval_ms: int
    offset_metadata_max_bytes: int
    group_initial_delay_ms: int
    group_min_session_ms: int
    group_max_session_ms: int
    group_max_size: int
    cleaner_enable: bool
    disk_reserve_bytes: int | None
    saved_tails_max_bytes: int
    saved_tails_max_ms: int
    metadata_snapshot_entries: int
    topic_defaults: dict[str, str]  # By topic key; only those given to this broker.
    given: dict[str, str] = field(repr=False)  # By main broker key, in canonical form.
    in_force: dict[str, str] = field(repr=False)  # The same, with defaults filled in.
    warnings: tuple[str, ...]
    default_factor_fits_cluster: bool = False  # It is lowered while there are too few brokers.

    @property
    def standalone(self) -> bool:
        return self.zookeeper_connect is None and self.metadata_store is None

    @property
    def metadata_file(self) -> PurePath:
        """Unless it uses ZooKeeper."""
        return self.metadata_store or self.log_dirs[0] / "metadata.db"

    @classmethod
    def parse(cls, values: Mapping[str, str], environ: Mapping[str, str] = os.environ) -> Self:
        resolve = ConfigProviders(values, environ).resolve
        values = normalise({k: resolve(k, v) if is_known(k) else v for k, v in values.items()})
        given = {key: value for key, value in values.items() if key in BROKER_SETTINGS}
        foreign = {key: value for key, value in values.items() if key not in BROKER_SETTINGS}
        for key, value in foreign.items():
            check_foreign_key(key, value)
        text = _with_defaults(given)
        check_kraft_role(foreign, standalone=_is_standalone(given))
        _check_consistent(text)
        secures = any(key.startswith(_SECURITY_PREFIXES) and values[key] for key in values)
        listeners = parse_listeners(text, has_security_settings=secures)
        by_listener = sort_by_listener(foreign, listeners)
        security = Security.parse(text, foreign, listeners, by_listener)
        unused = [key for key in foreign if key not in by_listener.followed]
        return cls(
            broker_id=int(text["broker.id"]),
            rack=text["broker.rack"] or None,
            log_dirs=_directories(text["log.dirs"]),
            listeners=listeners.bound,
            advertised_listeners=listeners.advertised,
            inter_broker_listener=listeners.inter_broker,
            zookeeper_connect=text["zookeeper.connect"].replace(" ", "") or None,
            metadata_store=_metadata_store(text["metadata.store"]),
            session_timeout_ms=int(text["zookeeper.session.timeout.ms"]),
            replica_lag_time_max_ms=int(text["replica.lag.time.max.ms"]),
            replica_fetch_wait_max_ms=int(text["replica.fetch.wait.max.ms"]),
            replica_fetch_max_bytes=int(text["replica.fetch.max.bytes"]),
            replica_fetch_response_max_bytes=int(text["replica.fetch.response.max.bytes"]),
            fetch_max_bytes=int(text["fetch.max.bytes"]),
            socket_request_max_bytes=int(text["socket.request.max.bytes"]),
            max_connections=int(text["max.connections"]),
            max_connections_per_ip=int(text["max.connections.per.ip"]),
            max_open_segments=int(text["floodmark.max.open.segments"]),
            max_idle_ms=_limit(text["connections.max.idle.ms"]),
            max_stall_ms=int(text["floodmark.connections.max.stall.ms"]),
            max_queued_bytes=_limit(text["queued.max.request.bytes"]),
            max_groups=int(text["floodmark.max.groups.per.partition"]),
            max_producers=int(text["floodmark.max.producers.per.partition"]),
            scrub_bytes_per_second=int(text["floodmark.scrub.bytes.per.second"]),
            scrub_interval_ms=int(text["floodmark.scrub.interval.ms"]),
            metrics_listener=_metrics_listener(text["floodmark.metrics.listener"]),
            logs_json=text["floodmark.log.format"] == "json",
            security=security,
            num_partitions=int(text["num.partitions"]),
            default_replication_factor=int(text["default.replication.factor"]),
            auto_create_topics=text["auto.create.topics.enable"] == "true",
            delete_topic_enable=text["delete.topic.enable"] == "true",
            auto_leader_rebalance=text["auto.leader.rebalance.enable"] == "true",
            leader_imbalance_check_interval_seconds=int(
                text["leader.imbalance.check.interval.seconds"]
            ),
            controlled_shutdown=text["controlled.shutdown.enable"] == "true",
            producer_id_expiration_ms=int(text["producer.id.expiration.ms"]),
            high_watermark_checkpoint_interval_ms=int(
                text["replica.high.watermark.checkpoint.interval.ms"]
            ),
            retention_check_interval_ms=int(text["log.retention.check.interval.ms"]),
            cleaner_backoff_ms=int(text["log.cleaner.backoff.ms"]),
            cleaner_buffer_bytes=int(text["log.cleaner.dedupe.buffer.size"]),
            offsets_topic=_internal_topic(text, "offsets.topic"),
            transactions_topic=_internal_topic(text, "transaction.state.log"),
            transactions_min_isr=int(text["transaction.state.log.min.isr"]),
            transaction_max_timeout_ms=int(text["transaction.max.timeout.ms"]),
            transactional_id_expiration_ms=int(text["transactional.id.expiration.ms"]),
            consumer_session_ms=int(text["group.consumer.session.timeout.ms"]),
            consumer_heartbeat_ms=int(text["group.consumer.heartbeat.interval.ms"]),
            offsets_commit_timeout_ms=int(text["offsets.commit.timeout.ms"]),
            offsets_retention_minutes=int(text["offsets.retention.minutes"]),
            offsets_retention_check_interval_ms=int(text["offsets.retention.check.interval.ms"]),
            offset_metadata_max_bytes=int(text["offset.metadata.max.bytes"]),
            group_initial_delay_ms=int(text["group.initial.rebalance.delay.ms"]),
            group_min_session_ms=int(text["group.min.session.timeout.ms"]),
            group_max_session_ms=int(text["group.max.session.timeout.ms"]),
            group_max_size=int(text["group.max.size"]),
            cleaner_enable=text["log.cleaner.enable"] == "true",
            disk_reserve_bytes=int(size)
            if (size := text["floodmark.disk.reserve.bytes"])
            else None,
            saved_tails_max_bytes=int(text["floodmark.saved.tails.max.bytes"]),
            saved_tails_max_ms=int(text["floodmark.saved.tails.max.ms"]),
            metadata_snapshot_entries=int(text["floodmark.metadata.snapshot.entries"]),
            topic_defaults={
                key: given[name] for key, name in BROKER_NAME_OF.items() if name in given
            },
            given=given,
            in_force=text,
            warnings=(*_warnings(given, unused, listeners), *exposure(security, listeners)),
        )


def _internal_topic(text: Mapping[str, str], prefix: str) -> InternalTopic:
    partitions, factor, size = (
        int(text[f"{prefix}.{name}"] or 0)
        for name in ("num.partitions", "replication.factor", "segment.bytes")
    )
    return InternalTopic(partitions, factor or None, size)


def _is_standalone(given: Mapping[str, str]) -> bool:
    return not (given.get("zookeeper.connect") or given.get("metadata.store"))


def _with_defaults(given: dict[str, str]) -> dict[str, str]:
    defaults = {name: setting.default or "" for name, setting in BROKER_SETTINGS.items()}
    if _is_standalone(given):
        defaults["default.replication.factor"] = "1"
    elif offsets_factor := given.get("offsets.topic.replication.factor"):
        # Kafka's default factor is 1, so its files for a small cluster lower only this one.
        factor = min(int(offsets_factor), int(defaults["default.replication.factor"]))
        defaults["default.replication.factor"] = str(factor)
    lag_ms = int((defaults | given)["replica.lag.time.max.ms"])
    wait_ms = int(defaults["replica.fetch.wait.max.ms"])
    defaults["replica.fetch.wait.max.ms"] = str(min(wait_ms, lag_ms // 2))
    session_ms = int((defaults | given)["group.consumer.session.timeout.ms"])
    beat_ms = int(defaults["group.consumer.heartbeat.interval.ms"])
    defaults["group.consumer.heartbeat.interval.ms"] = str(min(beat_ms, session_ms // 3))
    return defaults | given


def _check_consistent(text: Mapping[str, str]) -> None:
    beat, session = "group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms"
    if int(text[beat]) >= int(text[session]):
        raise SettingError(f"{beat} must be below {session}, {text[session]}. Lower it.")
    if text["zookeeper.connect"] and text["metadata.store"]:
        raise SettingError(
            "zookeeper.connect and metadata.store are both set, but a cluster keeps its metadata "
            "in one place. Remove one of them."
        )
    wait_ms, lag_ms = text["replica.fetch.wait.max.ms"], text["replica.lag.time.max.ms"]
    if int(wait_ms) >= int(lag_ms):
        raise SettingError(
            f"replica.fetch.wait.max.ms={wait_ms} is not below replica.lag.time.max.ms={lag_ms}, "
            "so idle followers would drop out of sync. Lower the first or raise the second."
        )


def _directories(text: str) -> tuple[PurePath, ...]:
    directories = tuple(dict.fromkeys(parse_path("log.dirs", each) for each in split_list(text)))
    if not directories:
        raise SettingError("log.dirs names no directory. Name one, or several with commas.")
    for each in directories:
        if outer := next((other for other in directories if other in each.parents), None):
            raise SettingError(f"log.dirs has {each} inside {outer}. Keep them apart.")
    return directories


def _metadata_store(text: str) -> PurePath | None:
    return parse_path("metadata.store", text) if text else None


def _limit(text: str) -> int:
    return int(text) if int(text) > 0 else LONG_MAX


def _metrics_listener(text: str) -> Endpoint | None:
    host, _, port = text.rpartition(":")
    if text and int(port) > 65535:
        raise SettingError(f"floodmark.metrics.listener has the port {port}. Use one up to 65535.")
    return Endpoint("HTTP", host.strip("[]"), int(port)) if text else None


def _warnings(
    given: Mapping[str, str], foreign: list[str], listeners: Listeners
) -> tuple[str, ...]:
    inert = [key for key, value in given.items() if not BROKER_SETTINGS[key].honours(value)]
    inert += [key for key in foreign if is_known(key) and not key.startswith(PROVIDERS_KEY)]
    protocols = "".join(listeners.protocols.values())
    prefixes = {"ssl.": "SSL", "sasl.": "SASL", JAAS_FILE: "SASL"}
    families = tuple(prefix for prefix, word in prefixes.items() if word not in protocols)
    acl_keys = () if given.get("authorizer.class.name") else ("allow.everyone.if.no.acl.found",)
    subjects = {
        "These Kafka settings have no effect on Floodmark": inert,
        "No listener uses these settings": [key for key in given if key.startswith(families)],
        "Without authorizer.class.name there are no ACLs, whatever these say": [
            key for key in acl_keys if key in given
        ],
        "These are not broker settings, and are ignored": [k for k in foreign if not is_known(k)],
        "Floodmark has no controller process, so these listeners stay closed": list(
            listeners.dropped
        ),
    }
    return tuple(
        f"{lead}: {', '.join(sorted(names))}." for lead, names in subjects.items() if names
    )
