"""Kafka's config providers, which fill `${NAME:path:key}` from a file, a directory or a variable.

Kafka leaves a placeholder that it cannot fill as it is, so its text may become a password.
Floodmark raises an error instead. No error message shows what a provider returned.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from floodmark.config.files import read_properties, read_secret
from floodmark.config.setting import SettingError, quoted, split_list

PROVIDERS_KEY = "config.providers"

_PACKAGE = "org.apache.kafka.common.config.provider"
_PLACEHOLDER = re.compile(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}")


class ConfigProviders:
    """Fills placeholders from the providers that `settings` declare."""

    def __init__(self, settings: Mapping[str, str], environ: Mapping[str, str]) -> None:
        self._settings = settings
        self._environ = environ
        by_class = {
            f"{_PACKAGE}.FileConfigProvider": self._from_file,
            f"{_PACKAGE}.DirectoryConfigProvider": self._from_directory,
            f"{_PACKAGE}.EnvVarConfigProvider": self._from_environment,
        }
        self._readers: dict[str, Callable[[str, str, str], str]] = {}
        for name in split_list(settings.get(PROVIDERS_KEY, "")):
            if (reader := by_class.get(self._option(name, "class"))) is None:
                raise SettingError(
                    f"{PROVIDERS_KEY} has {quoted(name)}, but Floodmark cannot run a Java class. "
                    f"Set {PROVIDERS_KEY}.{name}.class to one of {', '.join(by_class)}."
                )
            self._readers[name] = reader

    def resolve(self, key: str, text: str) -> str:
        def fill(placeholder: re.Match[str]) -> str:
            name, path, entry = placeholder.groups("")
            if name not in self._readers:
                # The message omits the text, which may be a password that looks like a placeholder.
                raise SettingError(f"It names no provider in {PROVIDERS_KEY}. Declare one there.")
            return self._readers[name](name, path, entry)

        try:
            return _PLACEHOLDER.sub(fill, text)
        except SettingError as error:
            raise SettingError(f"A ${{…}} in {key} cannot be filled. {error}") from None

    def _option(self, name: str, option: str) -> str:
        return self._settings.get(f"{PROVIDERS_KEY}.{name}.{option}", "").strip()

    def _from_file(self, name: str, path: str, entry: str) -> str:
        values = read_properties(self._allowed_path(name, path))
        if entry not in values:
            raise SettingError(f"{path} has no key {quoted(entry)}. Add it.")
        return values[entry]

    def _from_directory(self, name: str, path: str, entry: str) -> str:
        if "/" in entry:
            raise SettingError(f"{quoted(entry)} is a path. Name a file directly in {path}.")
        return read_secret(self._allowed_path(name, path) / entry)

    def _from_environment(self, name: str, path: str, entry: str) -> str:
        option = "param.allowlist.pattern"
        try:
            is_allowed = re.fullmatch(self._option(name, option) or ".*", entry)
        except re.error as error:
            raise SettingError(f"Correct {PROVIDERS_KEY}.{name}.{option}: {error}.") from None
        if path:
            raise SettingError(f"A variable has no path. Write ${{{name}:VARIABLE}}.")
        if not is_allowed:
            raise SettingError(f"{PROVIDERS_KEY}.{name}.{option} excludes {entry}. Widen it.")
        if entry not in self._environ:
            raise SettingError(f"The variable {entry} is not set. Set it.")
        return self._environ[entry]

    def _allowed_path(self, name: str, path: str) -> Path:
        if not path or "\0" in path:
            raise SettingError(f"It lacks a path. Write ${{{name}:PATH:KEY}}.")
        option, wanted = "param.allowed.paths", Path(os.path.abspath(path))
        allowed = [os.path.abspath(each) for each in split_list(self._option(name, option))]
        if allowed and not any(map(wanted.is_relative_to, allowed)):
            raise SettingError(f"{path} is outside {PROVIDERS_KEY}.{name}.{option}. Add it there.")
        return wanted
