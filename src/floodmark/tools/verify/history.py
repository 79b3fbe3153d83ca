"""A history records one partition's writes and reads, and finds the anomalies. It does no I/O.

A record is known by a number. The workload's records count from 0 in the order of sending, and the
records of any other producer have negative numbers.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

AnomalyKind = Literal["lost", "duplicated", "reordered", "divergent", "vanished"]

MEANINGS: dict[AnomalyKind, str] = {
    "lost": "acknowledged, but no longer in the log",
    "duplicated": "a second copy of a record",
    "reordered": "stored after a record that was sent later",
    "divergent": "one offset, two values",
    "vanished": "read by a consumer, but now beyond the end of the log",
}

_NOTHING = -1
_PAGE = 4096


class Anomaly(Struct):
    kind: AnomalyKind
    partition: int
    first_offset: int
    last_offset: int

    @property
    def count(self) -> int:
        return self.last_offset - self.first_offset + 1


def foreign_number(checksum: int) -> int:
    return _NOTHING - 1 - checksum


class _SparseArray:
    """This array holds integers at eight bytes each, and allocates a page on its first write."""

    def __init__(self) -> None:
        self._pages: defaultdict[int, array[int]] = defaultdict(
            lambda: array("q", [_NOTHING]) * _PAGE
        )

    def __getitem__(self, index: int) -> int:
        page = self._pages.get(index // _PAGE)
        return _NOTHING if page is None else page[index % _PAGE]

    def __setitem__(self, index: int, value: int) -> None:
        self._pages[index // _PAGE][index % _PAGE] = value

    def items(self) -> Iterator[tuple[int, int]]:
        for number, page in sorted(self._pages.items()):
            for index, value in enumerate(page, number * _PAGE):
                if value != _NOTHING:
                    yield index, value


class History:
    def __init__(self, partition: int) -> None:
        self.partition = partition
        self.sent = 0
        self.acknowledged = 0
        self.expired = 0  # Retention removed this many acknowledged records before the check.
        self.lowest_offset: int | None = None
        self.acknowledged_end = 0
        self.newest_acknowledged = _NOTHING
        self._acknowledged_at = _SparseArray()
        self._first_seen = _SparseArray()
        self._final_offset = _SparseArray()
        self._latest_in_log = _NOTHING
        self._offsets: defaultdict[AnomalyKind, set[int]] = defaultdict(set)

    def acknowledge(self, number: int, offset: int) -> None:
        self.acknowledged += 1
        self.newest_acknowledged = number
        self._acknowledged_at[number] = offset
        self.acknowledged_end = max(self.acknowledged_end, offset + 1)
        self.observe(number, offset)

    def observe(self, number: int, offset: int) -> None:
        if self.lowest_offset is None or offset < self.lowest_offset:
            self.lowest_offset = offset
        earlier = self._first_seen[offset]
        if earlier == _NOTHING:
            self._first_seen[offset] = number
        elif earlier != number:
            self._offsets["divergent"].add(offset)

    def read_back(self, number: int, offset: int) -> None:
        """Check one record of the final log. Call this method in the order of offsets."""
        self.observe(number, offset)
        if number < 0:
            return
        if self._final_offset[number] != _NOTHING:
            self._offsets["duplicated"].add(offset)
            return
        self._final_offset[number] = offset
        # A write of unknown outcome may land at any time, so it is never out of order.
        if self._acknowledged_at[number] != _NOTHING:
            if number < self._latest_in_log:
                self._offsets["reordered"].add(offset)
            self._latest_in_log = max(self._latest_in_log, number)

    def acknowledged_numbers(self) -> Iterator[int]:
        return (number for number, _ in self._acknowledged_at.items())

    def judge(self, *, log_start: int, log_end: int) -> tuple[int, list[Anomaly]]:
        """Return the count of lost records, and every anomaly. Call this once, at the end."""
        lost = 0  # This count can exceed that of the lost offsets, if the log diverged twice.
        for number, offset in self._acknowledged_at.items():
            if self._final_offset[number] == _NOTHING:
                if offset < log_start:
                    self.expired += 1
                else:
                    lost += 1
                    self._offsets["lost"].add(offset)
        for offset, number in self._first_seen.items():
            if offset >= log_end and number >= 0 and offset not in self._offsets["lost"]:
                self._offsets["vanished"].add(offset)
        return lost, [anomaly for kind in MEANINGS for anomaly in self._ranges(kind)]

    def _ranges(self, kind: AnomalyKind) -> list[Anomaly]:
        ranges: list[Anomaly] = []
        for offset in sorted(self._offsets[kind]):
            if ranges and ranges[-1].last_offset == offset - 1:
                ranges[-1].last_offset = offset
            else:
                ranges.append(Anomaly(kind, self.partition, offset, offset))
        return ranges
