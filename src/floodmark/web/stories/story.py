"""How a story is written, and the recording that the browser plays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from floodmark.sim.cluster import Cluster
from floodmark.web.stories.film import Film, Shot

SEED = 0

Condition = Callable[[Film], object]


class Words(NamedTuple):
    en: str
    zh: str


class Beat(NamedTuple):
    """Scenario steps, then waiting for something. `{names}` in the caption are `Film.facts` as of
    then, and `{took_s}` or `{took_ms}` is how long the wait was."""

    script: str
    until: Condition
    en: str
    zh: str


class Lane(NamedTuple):
    title: Words
    prelude: str  # Played before the first picture.
    beats: list[Beat]


@dataclass(frozen=True)
class Story:
    title: Words
    lanes: list[Lane]  # Side by side, beat for beat.
    moral: Words  # May mention the facts that each lane ends with.


class Scene(Struct):
    caption: dict[str, str]
    shots: list[Shot]


class RecordedLane(Struct):
    title: dict[str, str]
    scenes: list[Scene]


class Recording(Struct):
    name: str
    title: dict[str, str]
    lanes: list[RecordedLane]
    moral: dict[str, str]


def record(name: str, story: Story) -> Recording:
    facts: dict[str, object] = {}
    lanes = [_record_lane(lane, facts) for lane in story.lanes]
    return Recording(name, story.title._asdict(), lanes, _filled(story.moral, facts))


def _record_lane(lane: Lane, final_facts: dict[str, object]) -> RecordedLane:
    cluster, scenes = Cluster(SEED), []
    film = Film(cluster)
    with cluster.running():
        film.do(lane.prelude)
        film.roll(lambda _: True)
        for beat in lane.beats:
            began_ms, first = film.now_ms, len(film.shots) - 1
            film.do(beat.script)
            film.roll(beat.until)
            took_ms = film.now_ms - began_ms
            facts = film.facts() | {"took_ms": took_ms, "took_s": f"{took_ms / 1000:.1f}"}
            scenes.append(Scene(_filled(Words(beat.en, beat.zh), facts), film.shots[first:]))
            final_facts |= facts
    return RecordedLane(lane.title._asdict(), scenes)


def _filled(words: Words, facts: dict[str, object]) -> dict[str, str]:
    return {language: text.format_map(facts) for language, text in words._asdict().items()}
