"""Comparing a trial's result with the reference. Order, headers and timestamps do not count."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from floodmark.config.setting import quoted
from floodmark.errors import FloodmarkError

MAX_SHOWN_CHARACTERS = 120


class Output(NamedTuple):
    """A record of an output topic, or a line of `--result`, which has no topic and no key."""

    topic: str | None
    key: bytes | None
    value: bytes | None


class Identity(NamedTuple):
    """The parts of an output that are compared, each with its name."""

    topic: str | None
    parts: tuple[tuple[str, bytes | None], ...]

    def __str__(self) -> str:
        words = [
            ("" if name == "value" else f"{name}=") + _shown(data)
            for name, data in self.parts
            if data is not None or name != "key"
        ]
        return f"{f'{self.topic}: ' if self.topic else ''}{' '.join(words)}"


Result = Counter[Identity]


class Difference(NamedTuple):
    lost: Result
    doubled: Result
    unexpected: Result  # The reference has no such record at all.


def check_part(part: str) -> None:
    side, *path = part.split(".")
    if side not in ("key", "value") or "" in path:
        raise FloodmarkError(
            f"Cannot compare {quoted(part)}. Name key, value, or a field of JSON, as in value.id."
        )


def tally(outputs: Iterable[Output], compared: Sequence[str]) -> Result:
    names = compared or ("key", "value")
    return Counter(
        Identity(each.topic, tuple((name, _part(each, name)) for name in names)) for each in outputs
    )


def _part(output: Output, name: str) -> bytes | None:
    side, *path = name.split(".")
    data = output.key if side == "key" else output.value
    if data is None or not path:
        return data
    try:
        found = msgspec.json.decode(data)
        for step in path:
            found = found[step]
    except (msgspec.DecodeError, LookupError, TypeError):
        return data  # Dropping a record that lacks the field would hide its loss.
    return msgspec.json.encode(found, order="sorted")


def has_part(output: Output, name: str) -> bool:
    part = _part(output, name)
    return part is not None and ("." not in name or part is not _part(output, name.split(".")[0]))


def compare(reference: Result, result: Result) -> Difference:
    extra = result - reference
    doubled = Counter({each: count for each, count in extra.items() if each in reference})
    return Difference(reference - result, doubled, extra - doubled)


def steady_parts(first: Sequence[Output], second: Sequence[Output]) -> list[str]:
    """Return the parts that two runs agree on, of the key and the JSON value's top-level fields."""
    try:
        fields = list(msgspec.json.decode(first[0].value or b"", type=dict[str, object]))
    except msgspec.DecodeError:
        fields = []
    names = ["key", "value", *(f"value.{each}" for each in fields)]
    return [
        name
        for name in names
        if has_part(first[0], name) and tally(first, [name]) == tally(second, [name])
    ]


def _shown(data: bytes | None) -> str:
    text = "null" if data is None else data.decode(errors="backslashreplace")
    return text if len(text) <= MAX_SHOWN_CHARACTERS else f"{text[:MAX_SHOWN_CHARACTERS]}..."
