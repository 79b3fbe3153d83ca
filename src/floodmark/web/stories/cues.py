"""What a beat can wait for, and the opening that most stories share."""

from floodmark.sim.scenario.stage import WAITING
from floodmark.web.stories.film import Film
from floodmark.web.stories.story import Condition, Words

UNTITLED = Words("", "")


def opening(settings: str = "", records: str = "a,b,c", acks: str = "all") -> str:
    # Followers at different distances, so that one can see each copy arrive. Brokers fence the
    # silent only once they have been awake for a session themselves.
    return (
        f"start 1,2,3; advance 1s; create 1,2,3 {settings}; delay 1 2 15ms; delay 1,2 3 40ms; "
        f"advance 1s; produce {records} acks={acks}; advance 7s"
    )


def at_once(film: Film) -> bool:
    return True


def answered(film: Film) -> bool:
    return film.producer is not None and film.producer.result != WAITING


def has_been_read(film: Film) -> bool:
    return answered(film) and film.consumers[-1].position == film.frame.high_watermark


def is_whole(film: Film) -> bool:
    frame = film.frame
    return all(each.in_sync and each.end == frame.high_watermark for each in frame.columns)


def is_offline(film: Film) -> bool:
    return film.frame.leader is None


def has_new_leader(film: Film) -> bool:
    frame = film.frame
    return frame.leader not in (None, 1) and frame.high_watermark is not None


def has_filed_a_loss(film: Film) -> bool:
    return is_whole(film) and "lost" in film.facts()


def holds(broker: int, records: int) -> Condition:
    return lambda film: film.frame.column(broker).end == records


def is_in_sync(broker: int) -> Condition:
    return lambda film: film.frame.column(broker).in_sync


def has_left(broker: int) -> Condition:
    return lambda film: not film.frame.column(broker).in_sync


def both(*conditions: Condition) -> Condition:
    return lambda film: all(condition(film) for condition in conditions)
