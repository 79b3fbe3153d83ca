"""A broker's security settings, checked against each other and against its listeners."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from typing import Self

from floodmark.config.credentials import Credentials, Login, Tls, check_mechanism
from floodmark.config.jaas import options_for, parse_jaas_value, read_jaas_file
from floodmark.config.listener_settings import ListenerSettings
from floodmark.config.listeners import Listeners, format_address
from floodmark.config.security_settings import (
    BY_LISTENER,
    JAAS_FILE,
    JVM_TLS_RESTRICTIONS,
    PLAIN,
    UNSUPPORTED,
    ZOOKEEPER_TLS_RESTRICTIONS,
    AccessSettings,
)
from floodmark.config.setting import SettingError, parse_fields, split_list
from floodmark.config.subjects import Rule, parse_rules

ANONYMOUS = "User:ANONYMOUS"

# These values of an unsupported setting ask for nothing beyond what Floodmark does.
_KAFKAS_DEFAULTS = (
    *("", "0", "false"),
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
    "org.apache.kafka.common.security.plain.internals.PlainServerCallbackHandler",
    "org.apache.kafka.common.security.scram.internals.ScramServerCallbackHandler",
    "org.apache.kafka.common.security.ssl.DefaultSslEngineFactory",
)


@dataclass(frozen=True)
class ListenerSecurity:
    """What one listener asks of its clients."""

    tls: Tls | None = None
    rules: tuple[Rule, ...] = ()
    mechanisms: tuple[str, ...] = ()
    logins: tuple[Login, ...] = ()  # The broker's own.
    plain_passwords: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def admits_anyone(self) -> bool:
        return not self.mechanisms and not (self.tls and self.tls.client_auth == "required")


@dataclass(frozen=True)
class ZooKeeperAccess:
    tls: Tls | None = None
    login: Login | None = None
    closes_nodes: bool = False


@dataclass(frozen=True)
class Security(AccessSettings):
    guards: dict[str, ListenerSecurity]
    as_peer: Credentials
    zookeeper: ZooKeeperAccess

    @classmethod
    def parse(
        cls,
        text: Mapping[str, str],
        foreign: Mapping[str, str],
        of: Listeners,
        own: ListenerSettings,
    ) -> Self:
        _check_nothing_is_lost(text, foreign, of)
        guards = {
            name: _guard(name, protocol, text, foreign, own.by_listener[name])
            for name, protocol in of.protocols.items()
        }
        found = cls(
            guards,
            _as_peer(of.inter_broker, guards[of.inter_broker], text),
            _zookeeper(text, foreign),
            **parse_fields(cls, text),
        )
        is_open = ANONYMOUS in found.super_users or found.allows_without_acl
        if found.checks_acls and not is_open and not _names_brokers(guards[of.inter_broker]):
            raise SettingError(
                f"ACLs are on, but brokers would be anonymous on the listener {of.inter_broker}, "
                "and could not replicate. Give it SASL or ssl.client.auth=required, or add "
                f"{ANONYMOUS} to super.users."
            )
        return found


def _names_brokers(guard: ListenerSecurity) -> bool:
    return bool(guard.mechanisms or (guard.tls and guard.tls.client_auth != "none"))


def _check_nothing_is_lost(
    text: Mapping[str, str], foreign: Mapping[str, str], listeners: Listeners
) -> None:
    """For the restrictions that would go missing even if no listener is secure."""
    if text["authorizer.class.name"]:
        _refuse_unsupported(("principal.builder.class",), foreign, "apply ACLs")
    wanted = foreign.get("security.protocol", "").upper()
    if wanted not in ("", "PLAINTEXT", *listeners.protocols.values()):
        raise SettingError(
            "security.protocol is a client's setting, and no listener has the protocol that it "
            "names. Give one that protocol in listener.security.protocol.map, or remove it."
        )


def _refuse_unsupported(keys: tuple[str, ...], values: Mapping[str, str], action: str) -> None:
    for key in keys:
        if values.get(key, "").strip() not in _KAFKAS_DEFAULTS:
            raise SettingError(
                f"{key} is set, but Floodmark does not support it, and will not {action} "
                "weaker than you asked. Remove the setting."
            )


def _guard(
    name: str,
    protocol: str,
    text: Mapping[str, str],
    foreign: Mapping[str, str],
    listeners_own: Mapping[str, str],
) -> ListenerSecurity:
    if protocol == "PLAINTEXT":
        return ListenerSecurity()
    own = dict(listeners_own)
    unsupported = (*UNSUPPORTED, *(key for key in own if key.endswith(UNSUPPORTED)))
    if protocol.endswith("SSL"):
        unsupported += JVM_TLS_RESTRICTIONS
    _refuse_unsupported(unsupported, {**foreign, **own}, f"open {name}")
    own |= {each.name: each.canonical(own[each.name]) for each in BY_LISTENER if each.name in own}
    values, guard = {**text, **own}, ListenerSecurity()
    if protocol == "SASL_SSL":  # As in Kafka, where the general key is older than its use here.
        values["ssl.client.auth"] = own.get("ssl.client.auth", "none")
    if protocol.endswith("SSL"):
        guard = ListenerSecurity(
            _server_tls(name, values), parse_rules(values["ssl.principal.mapping.rules"])
        )
    return _with_sasl(name, guard, values) if protocol.startswith("SASL") else guard


def _server_tls(name: str, values: Mapping[str, str]) -> Tls:
    tls = Tls.parse(values)
    if not tls.certificate:
        raise SettingError(
            f"The listener {name} uses TLS. Set ssl.keystore.location to a PEM file with its key "
            "and certificate."
        )
    if tls.client_auth != "none" and not tls.authorities:
        raise SettingError(
            f"The listener {name} asks for certificates. Set ssl.truststore.location to a PEM "
            "file with the authorities that may sign them."
        )
    _ = tls.as_server  # Reads the files now.
    return tls


def _with_sasl(name: str, guard: ListenerSecurity, values: Mapping[str, str]) -> ListenerSecurity:
    key = "sasl.enabled.mechanisms"
    if not (mechanisms := tuple(check_mechanism(key, each) for each in split_list(values[key]))):
        raise SettingError(f"The listener {name} uses SASL, but {key} is empty. Name one.")
    options = {each: _jaas_options(name, each, values) for each in mechanisms}
    plain = options.get(PLAIN, {}).items()
    return replace(
        guard,
        mechanisms=mechanisms,
        logins=tuple(
            Login(mechanism, given["username"], given["password"])
            for mechanism, given in options.items()
            if given.get("username") and given.get("password")
        ),
        plain_passwords={k.removeprefix("user_"): v for k, v in plain if k.startswith("user_")},
    )


def _jaas_options(name: str, mechanism: str, values: Mapping[str, str]) -> dict[str, str]:
    """The first two sources are Kafka's, in its order. Kafka ignores the last."""
    key = f"{mechanism.lower()}.sasl.jaas.config"
    if key in values:
        return parse_jaas_value(f"listener.name.{name.lower()}.{key}", values[key].strip())
    if path := values[JAAS_FILE]:
        sections, own_section = read_jaas_file(path), f"{name.lower()}.KafkaServer"
        for section in sections:
            if section.lower() == own_section.lower() and section != own_section:
                raise SettingError(f"{path} has a section {section}. Spell it {own_section}.")
        if modules := sections.get(own_section) or sections.get("KafkaServer"):
            return options_for(mechanism, path, modules)
        if not values["sasl.jaas.config"]:
            raise SettingError(
                f"{path} has no login module for the listener {name}. Put one in a section "
                f"named KafkaServer or {own_section}."
            )
    return parse_jaas_value("sasl.jaas.config", values["sasl.jaas.config"])


def _as_peer(name: str, guard: ListenerSecurity, text: Mapping[str, str]) -> Credentials:
    if not guard.mechanisms:
        return Credentials(guard.tls)
    key = "sasl.mechanism.inter.broker.protocol"
    mechanism = check_mechanism(key, text[key] or guard.mechanisms[0])
    for login in guard.logins:
        if login.mechanism == mechanism:
            return Credentials(guard.tls, login)
    raise SettingError(
        f"Brokers log in to each other on {name} with {mechanism}. Put it in "
        'sasl.enabled.mechanisms, and username="…" password="…" in '
        f"listener.name.{name.lower()}.{mechanism.lower()}.sasl.jaas.config"
        + (f", or in {text[JAAS_FILE]}." if text[JAAS_FILE] else ".")
        + " Or name another listener in inter.broker.listener.name."
    )


def _zookeeper(text: Mapping[str, str], foreign: Mapping[str, str]) -> ZooKeeperAccess:
    user, password = text["floodmark.zookeeper.user"], text["floodmark.zookeeper.password"]
    if bool(user) != bool(password):
        raise SettingError("Set both floodmark.zookeeper.user and floodmark.zookeeper.password.")
    tls = None
    if text["zookeeper.ssl.client.enable"] == "true":
        values = {
            k.removeprefix("zookeeper."): v
            for k, v in text.items()
            if k.startswith("zookeeper.ssl.")
        }
        _refuse_unsupported(ZOOKEEPER_TLS_RESTRICTIONS, foreign, "make a connection")
        if versions := foreign.get("zookeeper.ssl.enabled.protocols"):
            values["ssl.enabled.protocols"] = versions
        tls = Tls.parse(values | {"ssl.key.password": values["ssl.keystore.password"]})
        _ = tls.as_client
    closes = (text["zookeeper.set.acl"] or str(bool(user)).lower()) == "true"
    if closes and not (user or (tls and tls.certificate)):
        raise SettingError(
            "zookeeper.set.acl is true, but the broker has no identity there. Set "
            "floodmark.zookeeper.user and floodmark.zookeeper.password."
        )
    return ZooKeeperAccess(tls, Login("digest", user, password) if user else None, closes)


def exposure(security: Security, listeners: Listeners) -> list[str]:
    """A warning for each listener that other machines may reach without proving anything."""
    warnings = []
    for name, host, port in listeners.bound:
        guard, address = security.guards[name], format_address(host or "0.0.0.0", port)
        if _is_loopback(host):
            continue
        if guard.admits_anyone:
            rights = "what ACLs let anonymous users" if security.checks_acls else "anything"
            warnings.append(
                f"{address} is open beyond this machine without authentication: whoever reaches "
                f"it can do {rights}. Turn on SASL or mutual TLS, or keep it behind a firewall."
            )
        elif PLAIN in guard.mechanisms and not guard.tls:
            warnings.append(f"{address} takes PLAIN passwords unencrypted. Use SASL_SSL.")
    return warnings


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
