"""This module parses a scenario's text into steps."""

import re
import shlex
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from floodmark.config.setting import quoted
from floodmark.errors import FloodmarkError
from floodmark.sim.world.scheduler import MS, SECOND

MAX_BYTES = 1 << 20
MAX_BROKER_ID = 99
MAX_DURATION = 3600 * SECOND

_BUILT_IN = files("floodmark.sim") / "scenarios"


class StepError(Exception):
    """A step is written wrongly. The message says how, and the player adds the line number."""


@dataclass(frozen=True)
class ScenarioStep:
    line: int
    text: str
    verb: str
    words: list[str]
    options: dict[str, str]
    expected: dict[str, str]


def built_in_names() -> list[str]:
    return sorted(each.name.removesuffix(".txt") for each in _BUILT_IN.iterdir())


def load(name_or_path: str) -> str:
    if name_or_path in built_in_names():
        return (_BUILT_IN / f"{name_or_path}.txt").read_text(encoding="utf-8")
    try:
        with Path(name_or_path).open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FloodmarkError(
            f"Cannot read {name_or_path}: {error.strerror}. Name a file, or a scenario that "
            "`floodmark simulate --list` shows."
        ) from None
    if len(text) > MAX_BYTES:
        raise FloodmarkError(f"{name_or_path} is longer than {MAX_BYTES} characters. Split it.")
    return text


def parse_line(number: int, line: str) -> ScenarioStep | None:
    spaced = re.sub(r"\s*([,=])\s*", r"\1", line).replace("->", " -> ")
    try:
        tokens = shlex.split(spaced, comments=True)
    except ValueError:
        raise StepError("a quotation is not closed") from None
    if not tokens:
        return None
    if tokens[0].lower() == "expect":
        tokens.insert(1, "->")
    arrow = tokens.index("->") if "->" in tokens else len(tokens)
    given, expected = tokens[1:arrow], tokens[arrow + 1 :]
    if loose := [token for token in expected if "=" not in token]:
        raise StepError(f"{quoted(loose[0])} is no expectation; write NAME=VALUE")
    if arrow < len(tokens) and not expected:
        raise StepError("nothing is expected; write NAME=VALUE")
    words = [token for token in given if "=" not in token]
    text = " ".join(line.split())
    return ScenarioStep(number, text, tokens[0].lower(), words, _pairs(given), _pairs(expected))


def _pairs(tokens: list[str]) -> dict[str, str]:
    pairs = [token.split("=", 1) for token in tokens if "=" in token]
    found = {name.lower(): value for name, value in pairs}
    if len(found) < len(pairs):
        raise StepError("a name is given twice")
    return found


def integer(text: str, low: int = 0, high: int = 2**31 - 1) -> int:
    if not (re.fullmatch("[0-9]{1,10}", text) and low <= int(text) <= high):
        raise StepError(f"{quoted(text)} is not a number from {low} to {high}")
    return int(text)


def one_of(text: str, *choices: str) -> str:
    if text.lower() not in choices:
        raise StepError(f"{quoted(text)} is none of {', '.join(choices)}")
    return text.lower()


def broker_ids(text: str) -> list[int]:
    return [integer(part, 1, MAX_BROKER_ID) for part in text.split(",")]


def duration(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s)", text.lower())
    length = int(float(match[1]) * (MS if match[2] == "ms" else SECOND)) if match else -1
    if not 0 <= length <= MAX_DURATION:
        raise StepError(f"{quoted(text)} is not a time of up to an hour, such as 7s or 250ms")
    return length
