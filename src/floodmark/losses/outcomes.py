"""Whether the transactions in a truncated tail committed, as far as the tail's own markers tell."""

from typing import Literal

from floodmark.metadata.ledger import Span
from floodmark.protocol.batch import BatchHeader

TxnOutcome = Literal["committed", "aborted", "undecided"]


class TxnOutcomes:
    def __init__(self) -> None:
        self._by_batch: dict[Span, TxnOutcome] = {}
        self._open: dict[int, list[Span]] = {}
        self._next_offset = -1

    def track_batch(self, header: BatchHeader, *, commit: bool = False) -> None:
        """Call this for each batch, in offset order. For a marker, `commit` is its outcome."""
        if header.base_offset != self._next_offset:
            self._open = {}  # Their markers may lie in the gap; later ones end other transactions.
        self._next_offset = header.next_offset
        if header.is_control:
            ended = self._open.pop(header.producer_id, ())
            self._by_batch |= dict.fromkeys(ended, "committed" if commit else "aborted")
        elif header.is_transactional:
            self._by_batch[span_of(header)] = "undecided"
            self._open.setdefault(header.producer_id, []).append(span_of(header))

    def of(self, header: BatchHeader) -> TxnOutcome | None:
        """Return None for a batch that is in no transaction."""
        if header.is_control or not header.is_transactional:
            return None
        return self._by_batch.get(span_of(header), "undecided")

    def undecided(self) -> list[Span]:
        return [span for span, outcome in self._by_batch.items() if outcome == "undecided"]


def span_of(header: BatchHeader) -> Span:
    return Span(header.leader_epoch, header.base_offset, header.next_offset)
