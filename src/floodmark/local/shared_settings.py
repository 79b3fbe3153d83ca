"""All brokers of `floodmark up` get these settings: KAFKA_* variables, then --override."""

import os
from collections.abc import Callable, Mapping

from floodmark.config.environment import read_environment
from floodmark.config.listeners import parse_protocol_map
from floodmark.config.setting import SettingError, split_list
from floodmark.config.sources import ENVIRONMENT, merge_layers, normalise_layers
from floodmark.local.plan import MANAGED


def shared_settings(overrides: Mapping[str, str], warn: Callable[[str], None]) -> dict[str, str]:
    values, defaults, warnings = read_environment(os.environ)
    for warning in warnings:
        warn(warning)
    derived = {key: value for key, value in defaults.items() if key not in MANAGED}
    given, overridden = normalise_layers(
        [(ENVIRONMENT, derived | values), ("--override", overrides)]
    )
    _refuse_security_downgrade(given | overridden)
    for key in [key for key in given if key in MANAGED]:
        del given[key]
        warn(f"{key} in the environment has no effect on a whole cluster: {MANAGED[key]}.")
    return merge_layers([given, overridden])


def _refuse_security_downgrade(settings: Mapping[str, str]) -> None:
    """Refuse secure listeners, since `up` would replace them with one listener named PLAINTEXT."""
    protocols = parse_protocol_map(settings.get("listener.security.protocol.map", ""))
    if protocols.get("PLAINTEXT", "PLAINTEXT") != "PLAINTEXT":
        return
    for key in ("listeners", "advertised.listeners"):
        for endpoint in split_list(settings.get(key, "").upper()):
            name = endpoint.partition(":")[0]
            if any(word in protocols.get(name, name) for word in ("SSL", "SASL")):
                raise SettingError(
                    f"{key} has the secure listener {name}, but `floodmark up` would open one for "
                    "anyone in its place. Run `floodmark broker`, or map the listener PLAINTEXT to "
                    "a secure protocol in listener.security.protocol.map."
                )
