"""One setting, and the kinds of value that settings take."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from floodmark.errors import FloodmarkError

INT_MAX = 2**31 - 1
LONG_MAX = 2**63 - 1
MAX_VALUE_BYTES = 2**15 - 1  # What DescribeConfigs can carry.

# Kafka's ConfigType numbers, as DescribeConfigs reports them.
_BOOLEAN, _STRING, _INT, _LONG, _DOUBLE, _LIST = 1, 2, 3, 5, 6, 7


class SettingError(FloodmarkError):
    """A setting that is unknown, has a bad value, or contradicts another."""


class Kind(Protocol):
    @property
    def wire_type(self) -> int: ...

    @property
    def expected(self) -> str:
        """What a good value looks like, to follow the word "Use"."""

    def canonical(self, text: str) -> str | None:
        """The one spelling of this value, or None if it is not of this kind."""


class Boolean:
    wire_type = _BOOLEAN
    expected = "true or false"

    def canonical(self, text: str) -> str | None:
        return text.lower() if text.lower() in ("true", "false") else None


class Integer:
    def __init__(self, lowest: int, highest: int = INT_MAX) -> None:
        self._allowed = range(lowest, highest + 1)
        self.wire_type = _LONG if highest > INT_MAX else _INT
        top = {INT_MAX: "2^31-1", LONG_MAX: "2^63-1"}.get(highest, highest)
        self.expected = f"a whole number from {lowest} to {top}"

    def canonical(self, text: str) -> str | None:
        if re.fullmatch(r"[+-]?[0-9]{1,30}", text) and int(text) in self._allowed:
            return str(int(text))
        return None


class Ratio:
    wire_type = _DOUBLE
    expected = "a number from 0 to 1"

    def canonical(self, text: str) -> str | None:
        try:
            number = float(text)
        except ValueError:
            return None
        if not 0 <= number <= 1:
            return None
        return re.sub(r"(?<=[0-9])0+$", "", f"{abs(number):.15f}")


class Text:
    wire_type = _STRING

    def __init__(self, expected: str, pattern: str = r"[^\x00-\x1f]*") -> None:
        self.expected = expected
        self._pattern = pattern

    def canonical(self, text: str) -> str | None:
        return text if re.fullmatch(self._pattern, text) else None


class Choice:
    wire_type = _STRING

    def __init__(self, *choices: str) -> None:
        self._choices = {choice.lower(): choice for choice in choices}
        self.expected = f"{', '.join(choices[:-1])} or {choices[-1]}"

    def canonical(self, text: str) -> str | None:
        return self._choices.get(text.lower())


class ListOf:
    wire_type = _LIST

    def __init__(self, item: Kind) -> None:
        self._item = item
        self.expected = f"{item.expected}, with commas between several"

    def canonical(self, text: str) -> str | None:
        items: dict[str, None] = {}
        for part in split_list(text):
            item = self._item.canonical(part)
            if item is None:
                return None
            items[item] = None
        return ",".join(items)


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    kind: Kind
    default: str | None
    doc: str
    effective: bool = True
    # The only values that describe what Floodmark does, if there are others that do not.
    honoured: tuple[str, ...] | None = None
    secret: bool = False  # Its kind must take any text, since a refusal quotes the value.

    @property
    def is_list(self) -> bool:
        return self.kind.wire_type == _LIST

    def canonical(self, text: str) -> str:
        value = self.kind.canonical(text.strip())
        if value is None:
            raise SettingError(f"{self.name} cannot be {quoted(text)}. Use {self.kind.expected}.")
        if len(value.encode(errors="replace")) > MAX_VALUE_BYTES:
            raise SettingError(f"{self.name} is longer than {MAX_VALUE_BYTES} bytes. Shorten it.")
        return value

    def honours(self, value: str) -> bool:
        return self.honoured is None or value in self.honoured


def split_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def quoted(text: str) -> str:
    """Someone's text for a message. It may come from a request, so its length is bounded."""
    return repr(text if len(text) <= 200 else text[:200] + "...")


def dotted(name: str) -> str:
    """One spelling for the names that differ only in case and separators."""
    return re.sub(r"[-_. ]+", ".", name.strip().lower())


def closest(name: str, known: Iterable[str], *, similarity: float) -> str | None:
    import difflib  # Only a mistake needs it.

    matches = difflib.get_close_matches(dotted(name[:200]), list(known), 1, similarity)
    return next(iter(matches), None)
