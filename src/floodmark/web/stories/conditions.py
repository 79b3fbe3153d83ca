"""A story's step can wait for these conditions. `opening` is the setup that most stories share."""

from floodmark.sim.scenario.context import WAITING
from floodmark.web.stories.recorder import StoryRecorder
from floodmark.web.stories.story import Condition


def opening(settings: str = "", records: str = "a,b,c", acks: str = "all") -> str:
    # The followers get different delays, so that each copy is seen to arrive. The last wait lasts
    # a session timeout, because a broker that has been up for less than that fences no silent peer.
    return (
        f"start 1,2,3; advance 1s; create 1,2,3 {settings}; delay 1 2 15ms; delay 1,2 3 40ms; "
        f"advance 1s; produce {records} acks={acks}; advance 7s"
    )


def at_once(recorder: StoryRecorder) -> bool:
    return True


def answered(recorder: StoryRecorder) -> bool:
    return recorder.producer is not None and recorder.producer.result != WAITING


def has_been_read(recorder: StoryRecorder) -> bool:
    return answered(recorder) and recorder.consumers[-1].position == recorder.frame.high_watermark


def all_caught_up(recorder: StoryRecorder) -> bool:
    frame = recorder.frame
    return all(each.in_sync and each.end == frame.high_watermark for each in frame.columns)


def is_offline(recorder: StoryRecorder) -> bool:
    return recorder.frame.leader is None


def has_new_leader(recorder: StoryRecorder) -> bool:
    return recorder.frame.leader not in (None, 1) and recorder.frame.high_watermark is not None


def has_reported_a_loss(recorder: StoryRecorder) -> bool:
    return all_caught_up(recorder) and "lost" in recorder.facts()


def ends_at(broker: int, offset: int) -> Condition:
    return lambda recorder: recorder.frame.column(broker).end == offset


def is_in_sync(broker: int) -> Condition:
    return lambda recorder: recorder.frame.column(broker).in_sync


def has_left_isr(broker: int) -> Condition:
    return lambda recorder: not recorder.frame.column(broker).in_sync


def both(*conditions: Condition) -> Condition:
    return lambda recorder: all(condition(recorder) for condition in conditions)
