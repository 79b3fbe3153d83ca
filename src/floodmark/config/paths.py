"""Paths in settings. A path that a setting's syntax cannot hold is written as a file:/// URL."""

import os
import re
from pathlib import PurePath
from urllib.parse import unquote_to_bytes

from floodmark.config.setting import SettingError, split_list

_SCHEME = "file://"
# A comma separates directories, "${" calls a config provider, and blanks at the end are dropped.
_NEEDS_URL = re.compile(r"[,\x00-\x1f]|\$\{|\s\Z")


def format_path(absolute: PurePath) -> str:
    """Return the text that `parse_path` turns back into this path."""
    return absolute.as_uri() if _NEEDS_URL.search(str(absolute)) else str(absolute)


def parse_path(setting: str, text: str) -> PurePath:
    if text.startswith(f"{_SCHEME}/"):
        text = os.fsdecode(unquote_to_bytes(os.fsencode(text.removeprefix(_SCHEME))))
    check_path_is_text(setting, text)
    return PurePath(text)


def parse_log_dirs(text: str) -> tuple[PurePath, ...]:
    directories = tuple(dict.fromkeys(parse_path("log.dirs", each) for each in split_list(text)))
    if not directories:
        raise SettingError("log.dirs names no directory. Name one, or several with commas.")
    for each in directories:
        if outer := next((other for other in directories if other in each.parents), None):
            raise SettingError(f"log.dirs has {each} inside {outer}. Keep them apart.")
    return directories


def check_path_is_text(origin: str, path: str) -> None:
    """Brokers name their directories to clients, and the protocol's strings are UTF-8."""
    if re.search(r"[\x00\ud800-\udfff]", path):
        raise SettingError(
            f"{origin} cannot be {path}, which is not UTF-8 text. Rename it, or name a symbolic "
            "link that leads there."
        )
