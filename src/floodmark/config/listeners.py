"""Where a broker listens, and where it says that it can be reached."""

from collections.abc import Mapping
from typing import NamedTuple

from floodmark.config.security_settings import PROTOCOLS
from floodmark.config.setting import SettingError, split_list

ALL_INTERFACES = ("", "0.0.0.0", "::")


class Endpoint(NamedTuple):
    name: str
    host: str
    port: int


class Listeners(NamedTuple):
    bound: tuple[Endpoint, ...]
    advertised: tuple[Endpoint, ...]
    inter_broker: str
    dropped: tuple[str, ...]  # The names of controller listeners.
    protocols: dict[str, str]


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_listeners(values: Mapping[str, str]) -> Listeners:
    """`values` holds every listener setting in canonical form, empty where it has no value."""
    controllers = split_list(values["controller.listener.names"].upper())
    given = _endpoints("listeners", values)
    bound = tuple(endpoint for endpoint in given if endpoint.name not in controllers)
    if not bound:
        raise SettingError(
            "listeners has no listener for clients. Add one, such as PLAINTEXT://127.0.0.1:9092."
        )
    _check_distinct_ports(bound)
    names = [endpoint.name for endpoint in bound]
    # Without a host, an entry that repeats its listener's port says nothing.
    redundant = [Endpoint(name, "", port) for name, _, port in bound]
    advertised = tuple(
        endpoint
        for endpoint in _endpoints("advertised.listeners", values)
        if endpoint.name not in controllers and endpoint not in redundant
    )
    for endpoint in advertised:
        _check_named("advertised.listeners", endpoint.name, names)
        if endpoint.host in ALL_INTERFACES or endpoint.port == 0:
            raise SettingError(
                f"advertised.listeners gives {format_address(endpoint.host, endpoint.port)} for "
                f"{endpoint.name}, which no client can connect to. Give the host name or address, "
                "and the port, that clients reach this broker by."
            )
    protocols = _protocols(names, values["listener.security.protocol.map"])
    inter_broker = _inter_broker(values, protocols)
    dropped = tuple(endpoint.name for endpoint in given if endpoint.name in controllers)
    return Listeners(bound, advertised, inter_broker, dropped, protocols)


def _endpoints(key: str, values: Mapping[str, str]) -> list[Endpoint]:
    endpoints: list[Endpoint] = []
    for item in split_list(values[key]):
        name, _, address = item.partition("://")
        host, _, port = address.rpartition(":")
        if int(port) > 65535:
            raise SettingError(f"{key} has the port {port}. Use a port up to 65535.")
        if any(earlier.name == name.upper() for earlier in endpoints):
            raise SettingError(f"{key} names {name} twice. Give each listener its own name.")
        endpoints.append(Endpoint(name.upper(), host.strip("[]"), int(port)))
    return endpoints


def _protocols(names: list[str], protocol_map: str) -> dict[str, str]:
    given = dict(item.split(":") for item in split_list(protocol_map.upper().replace(" ", "")))
    protocols = {}
    for name in names:
        sounds_secure = any(word in name for word in ("SSL", "TLS", "SASL"))
        protocols[name] = given.get(name, name if sounds_secure else "PLAINTEXT")
        if protocols[name] not in PROTOCOLS:
            raise SettingError(
                f"The listener {name} has no known protocol. Map it to one of "
                f"{', '.join(PROTOCOLS)} in listener.security.protocol.map."
            )
    return protocols


def _inter_broker(values: Mapping[str, str], protocols: dict[str, str]) -> str:
    wanted = values["security.inter.broker.protocol"]
    name = values["inter.broker.listener.name"].upper() or (
        wanted if wanted in protocols else next(iter(protocols))
    )
    _check_named("inter.broker.listener.name", name, list(protocols))
    if wanted not in ("", protocols[name]):
        raise SettingError(
            f"security.inter.broker.protocol is {wanted}, but brokers would use the listener "
            f"{name}, which is {protocols[name]}. Set inter.broker.listener.name alone."
        )
    return name


def _check_distinct_ports(bound: tuple[Endpoint, ...]) -> None:
    owners: dict[tuple[str, int], str] = {}
    for name, host, port in bound:
        if port and (owner := owners.setdefault((host, port), name)) != name:
            raise SettingError(
                f"The listeners {owner} and {name} both use port {port}. Give each its own."
            )


def _check_named(key: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise SettingError(
            f"{key} names {name}, but listeners has only {', '.join(names)}. "
            f"Use one of those, or add {name} to listeners."
        )
