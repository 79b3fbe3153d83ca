"""What a transactional relay tried, what was read of it, and what is wrong with that. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct


class Findings(Struct):
    committed: int  # Transactions.
    aborted: int
    unknown: int  # Their commits got no answer, so either outcome is right.
    aborted_reads: int  # Results.
    torn: int  # Transactions.
    lost_results: int
    doubled_results: int

    @property
    def faults(self) -> int:
        return self.aborted_reads + self.torn + self.lost_results + self.doubled_results


class Results:
    def __init__(self) -> None:
        self._sizes: list[int] = []  # Of each transaction.
        self._commits: dict[int, bool] = {}  # Those that asked to commit, and whether they did.
        self._read: Counter[int] = Counter()
        self._copies: defaultdict[int, bytearray] = defaultdict(bytearray)  # By input.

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

    def judge(self, inputs: Iterable[tuple[int, int]]) -> Findings:
        """`inputs` are those that must have a result, by partition and number."""
        commits, copies = self._commits, self._copies
        return Findings(
            committed=sum(commits.values()),
            aborted=len(self._sizes) - len(commits),
            unknown=len(commits) - sum(commits.values()),
            aborted_reads=sum(count for each, count in self._read.items() if each not in commits),
            torn=sum(0 < self._read[each] < self._sizes[each] for each in commits),
            lost_results=sum(not any(copies[p][number : number + 1]) for p, number in inputs),
            doubled_results=sum(n - 1 for each in copies.values() for n in each if n),
        )
