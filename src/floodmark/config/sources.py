"""Where settings come from: a properties file, then KAFKA_* variables, then --override."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from floodmark.config.broker import BrokerConfig
from floodmark.config.broker_settings import normalise
from floodmark.config.foreign import intended_key, is_known
from floodmark.config.setting import SettingError

_KEY = r"[\w.-]+"
_SEPARATORS = {"_": ".", "__": "_", "___": "-"}


class Environment(NamedTuple):
    values: dict[str, str]
    warnings: tuple[str, ...]


def load_broker_config(
    file: Path | None, overrides: Mapping[str, str], environ: Mapping[str, str] = os.environ
) -> BrokerConfig:
    # Each layer is normalised alone, so that node.id in a higher one beats broker.id in a lower.
    values = layer(str(file), read_properties(file)) if file else {}
    environment = read_environment(environ)
    config = BrokerConfig.parse(values | environment.values | layer("--override", overrides))
    return replace(config, warnings=environment.warnings + config.warnings)


def layer(origin: str, values: Mapping[str, str]) -> dict[str, str]:
    try:
        return normalise(values)
    except SettingError as error:
        raise SettingError(f"In {origin}: {error}") from None


def read_properties(path: Path) -> dict[str, str]:
    import javaproperties

    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise SettingError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    values = {}
    line = 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                # The format takes any line for a key, so a wrong file would start a broker with
                # every default. The line is not shown: it may be part of a secret.
                if not re.fullmatch(_KEY, element.key):
                    raise SettingError(
                        f"Line {line} of {path} is not a setting. Write KEY=VALUE, one a line, "
                        "in UTF-8, and start comments with #."
                    )
                values[element.key] = element.value.strip()
            line += element.source.count("\n")
    except javaproperties.InvalidUEscapeError:
        raise SettingError(
            f"Line {line} of {path} has a \\u without four hex digits. Write a backslash as \\\\."
        ) from None
    return values


def write_properties(path: Path, values: Mapping[str, str]) -> None:
    import javaproperties

    path.touch()
    path.chmod(0o600)  # It may hold passwords.
    path.write_text(javaproperties.dumps(values, timestamp=False), encoding="ascii")


def read_environment(environ: Mapping[str, str] = os.environ) -> Environment:
    """The settings among the KAFKA_* variables, named as in Kafka's container image.

    Scripts and applications share the prefix (KAFKA_OPTS, KAFKA_TOPIC), so a variable that is no
    broker setting is never an error.
    """
    values = {}
    warnings = []
    for variable in sorted(name for name in environ if name.startswith("KAFKA_")):
        name = variable.removeprefix("KAFKA_").lower()
        key = re.sub("_{1,3}", lambda run: _SEPARATORS[run[0]], name)
        if is_known(key):
            values[key] = environ[variable]
        elif guess := intended_key(key):
            meant = "KAFKA_" + guess.upper().replace(".", "_")
            warnings.append(f"{variable} is not a setting, and is ignored. Did you mean {meant}?")
    return Environment(layer("the KAFKA_* environment variables", values), tuple(warnings))


def parse_pairs(option: str, pairs: Iterable[str]) -> dict[str, str]:
    """The KEY=VALUE arguments of a repeated option. The last value of a key wins."""
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not re.fullmatch(_KEY, key.strip()):
            raise SettingError(f"{option} takes KEY=VALUE, such as {option} min.insync.replicas=2.")
        values[key.strip()] = value.strip()
    return values
