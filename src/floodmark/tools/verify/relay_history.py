"""This history compares the relay's transactions with the results that were read, without I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct


class RelayVerdict(Struct):
    committed: int  # The first three fields count transactions.
    aborted: int
    unknown: int  # These commits got no answer, so either outcome is right.
    aborted_reads: int  # This many results of aborted transactions were read.
    torn: int  # This many transactions were read only in part.
    lost_results: int
    doubled_results: int

    @property
    def faults(self) -> int:
        return self.aborted_reads + self.torn + self.lost_results + self.doubled_results


class RelayHistory:
    def __init__(self) -> None:
        self._sizes: list[int] = []  # Each transaction has this many results.
        self._commits: dict[int, bool] = {}  # A value is true once the commit was confirmed.
        self._read: Counter[int] = Counter()
        # Each byte counts the results that were read for one input, by partition and number.
        self._copies: defaultdict[int, bytearray] = defaultdict(bytearray)

    def begin(self, size: int) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def note_commit(self, transaction: int, *, is_confirmed: bool) -> None:
        self._commits[transaction] = is_confirmed

    def observe(self, transaction: int, partition: int, number: int) -> None:
        self._read[transaction] += 1
        copies = self._copies[partition]
        copies.extend(bytes(max(number + 1 - len(copies), 0)))
        copies[number] = min(copies[number] + 1, 255)

    def judge(self, inputs: Iterable[tuple[int, int]]) -> RelayVerdict:
        """Count the faults. `inputs` has the (partition, number) of each record due a result."""
        commits, copies = self._commits, self._copies
        return RelayVerdict(
            committed=sum(commits.values()),
            aborted=len(self._sizes) - len(commits),
            unknown=len(commits) - sum(commits.values()),
            aborted_reads=sum(count for each, count in self._read.items() if each not in commits),
            torn=sum(0 < self._read[each] < self._sizes[each] for each in commits),
            lost_results=sum(not any(copies[p][number : number + 1]) for p, number in inputs),
            doubled_results=sum(n - 1 for each in copies.values() for n in each if n),
        )
