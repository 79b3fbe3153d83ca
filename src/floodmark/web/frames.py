"""One moment of one partition, put together from what each broker says. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from floodmark.protocol.extensions import PartitionStatus


class Timer(Struct, frozen=True):
    left_ms: int
    total_ms: int


class Column(Struct):
    broker: int
    in_sync: bool
    is_fenced: bool
    condition: str = ""  # What has been done to it, if that is known: down, paused, ...
    is_stale: bool = False  # Its log is as it was last seen.
    start: int = 0
    end: int | None = None
    epochs: list[tuple[int, int, int]] = []  # With where each starts and ends.
    forked_from: int | None = None  # From here on, the leader has other records or none.
    session: Timer | None = None
    lag: Timer | None = None
    cut: tuple[int, int] | None = None  # What it has had to cut, in a story.
    values: list[str] = []  # Of a short log, in a story.


class Frame(Struct):
    leader: int | None
    epoch: int
    min_isr: int | None
    high_watermark: int | None
    why_offline: str
    columns: list[Column]
    time_ms: int = 0

    def column(self, broker: int) -> Column:
        return next(each for each in self.columns if each.broker == broker)


class Heard(NamedTuple):
    sketch: PartitionStatus
    age_ms: int
    is_fresh: bool


def compose(heard: Mapping[int, Heard], conditions: Mapping[int, str]) -> Frame:
    """A broker that is cut off still answers, so the one that has read furthest is believed."""
    best = max((each.sketch for each in heard.values()), key=lambda sketch: sketch.position)
    led = heard.get(best.leader)
    leader = led.sketch if led and led.sketch.leader_epoch == best.leader_epoch else None
    columns = [
        _column(id, best, leader, heard.get(id), conditions.get(id, ""))
        for id in sorted(best.replicas)
    ]
    witnesses = [leader] if leader and leader.log else [each.sketch for each in heard.values()]
    return Frame(
        best.leader if best.leader >= 0 else None,
        best.leader_epoch,
        best.min_isr,
        max((each.log.high_watermark for each in witnesses if each.log), default=None),
        best.why_offline,
        columns,
    )


def _column(
    id: int,
    best: PartitionStatus,
    leader: PartitionStatus | None,
    heard: Heard | None,
    condition: str,
) -> Column:
    column = Column(id, id in best.isr, id in best.fenced, condition)
    if heard is None:
        column.is_stale = True
        return column
    own, column.is_stale = heard.sketch, not heard.is_fresh
    left_ms = 0 if column.is_fenced else max(own.session_left_ms - heard.age_ms, 0)
    column.session = Timer(left_ms, own.session_ms)
    if own.log:
        column.start, column.end = own.log.start, own.log.end
        column.epochs = [(each.epoch, each.start, each.end) for each in own.log.epochs]
    if leader and column.in_sync and id != best.leader:
        lag_ms = next((each.ms for each in leader.lags if each.broker == id), 0)
        column.lag = Timer(max(leader.max_lag_ms - lag_ms, 0), leader.max_lag_ms)
    if leader and leader.log and id != best.leader:
        column.forked_from = _fork(column, leader.log, best.leader_epoch)
    return column


def _fork(column: Column, leaders: PartitionStatus.Log, leader_epoch: int) -> int | None:
    ends = {each.epoch: each.end for each in leaders.epochs}
    known_from = leaders.epochs[0].start if leaders.epochs else leaders.start
    for epoch, start, end in column.epochs:
        shared = max(ends.get(epoch, known_from), start)
        if epoch < leader_epoch and shared < end:
            return shared
    return None
