"""Where settings come from: a properties file, then KAFKA_* variables, then --override."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from floodmark.config.broker import BrokerConfig
from floodmark.config.broker_settings import ALIASES, BROKER_SETTINGS, normalise
from floodmark.config.environment import read_environment
from floodmark.config.files import KEY_PATTERN, read_properties
from floodmark.config.listeners import translate_older_address_keys
from floodmark.config.providers import ConfigProviders
from floodmark.config.setting import SettingError

ENVIRONMENT = "the KAFKA_* environment variables"
_FACTOR_KEYS = {"default.replication.factor", "offsets.topic.replication.factor"}


def load_broker_config(
    file: Path | None, overrides: Mapping[str, str], environ: Mapping[str, str] = os.environ
) -> BrokerConfig:
    environment = read_environment(environ)
    layers = [
        (ENVIRONMENT, environment.defaults),
        (str(file), read_properties(file) if file else {}),
        (ENVIRONMENT, environment.values),
        ("--override", overrides),
    ]
    values = translate_older_address_keys(merge_layers(normalise_layers(layers, environ)))
    # A container image sets this variable, since KAFKA_LISTENERS would hide derived listeners.
    if listeners := environ.get("FLOODMARK_DEFAULT_LISTENERS"):
        values.setdefault("listeners", listeners)
    config = BrokerConfig.parse(values, environ)
    # Kafka's default factor is 1, so the variables for a single container often name no factor.
    fits = "zookeeper.connect" in environment.values and not _FACTOR_KEYS & config.given.keys()
    warnings = environment.warnings + config.warnings
    return replace(config, warnings=warnings, default_factor_fits_cluster=fits)


def layer(origin: str, values: Mapping[str, str]) -> dict[str, str]:
    return normalise_layers([(origin, values)])[0]


def normalise_layers(
    layers: list[tuple[str, Mapping[str, str]]], environ: Mapping[str, str] = os.environ
) -> list[dict[str, str]]:
    """Normalise each layer alone, so that node.id in a later layer overrides broker.id."""
    providers = ConfigProviders({k: v for _, each in layers for k, v in each.items()}, environ)
    normalised = []
    for origin, values in layers:
        try:
            normalised.append(normalise({k: _resolve(providers, k, v) for k, v in values.items()}))
        except SettingError as error:
            raise SettingError(f"In {origin}: {error}") from None
    return normalised


def merge_layers(layers: list[dict[str, str]]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for values in layers:
        # A listener's key has several spellings, and the last spelling wins. So a key that is
        # given again must move to the end.
        merged = {key: value for key, value in merged.items() if key not in values} | values
    return merged


def _resolve(providers: ConfigProviders, key: str, text: str) -> str:
    # Secrets stay placeholders until a broker parses them, because `floodmark up` saves the rest.
    if key not in ALIASES and (key not in BROKER_SETTINGS or BROKER_SETTINGS[key].secret):
        return text
    if (value := providers.resolve(key, text)) != text:
        try:
            normalise({key: value})
        except SettingError:
            # The usual message would quote what the provider returned.
            main_name = ALIASES[key].main_name if key in ALIASES else key
            expected = BROKER_SETTINGS[main_name].kind.expected
            raise SettingError(f"{key} cannot be what {text} holds. Use {expected}.") from None
    return value


def parse_pairs(option: str, pairs: Iterable[str]) -> dict[str, str]:
    """Parse the KEY=VALUE arguments of a repeated option. The last value of a key wins."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not re.fullmatch(KEY_PATTERN, key.strip()):
            raise SettingError(f"{option} takes KEY=VALUE, such as {option} min.insync.replicas=2.")
        values[key.strip()] = value.strip()
    return values
