"""A leader's checks of an idempotent producer's batch, against the producer state (KIP-98)."""

from floodmark.events import LimitReached
from floodmark.log.log import Log
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ApiError, ErrorCode

MAX_NEW_PRODUCERS = 1000


class ProducerChecks:
    def __init__(self, log: Log, max_producers: int) -> None:
        self._log = log
        self._max_producers = max_producers
        self._first_sequences: dict[tuple[int, int], int] = {}  # The key is an id and an epoch.

    def check_batch(self, header: BatchHeader) -> int | None:
        """Raise `ApiError` if the batch is out of order. Return its old offset if it is a retry."""
        log, known = self._log, self._log.producers.by_id
        is_new = header.producer_id not in known
        if is_new and len(known) >= self._max_producers:
            reached = LimitReached(log.directory.name, len(known), "producers", "producers")
            raise ApiError(ErrorCode.POLICY_VIOLATION, reached.describe())
        first_sequence = self._first_sequence(header) if is_new else 0
        earlier = log.producers.check(header, first_sequence=first_sequence)
        is_in_transaction = header.producer_id in log.transactions.open
        if earlier is None and is_in_transaction and not header.is_transactional:
            raise ApiError(ErrorCode.INVALID_TXN_STATE, "The producer has an open transaction.")
        return earlier

    def _first_sequence(self, header: BatchHeader) -> int:
        """The sequence number with which a producer that the log does not know must begin."""
        if self._has_never_held_records():
            return 0
        # The producer's state may have expired, so it may go on from anywhere (KIP-360).
        key = header.producer_id, header.producer_epoch
        return min(self._first_sequences.get(key, header.base_sequence), header.base_sequence)

    def _has_never_held_records(self) -> bool:
        """Then no producer state has expired, and a later batch has overtaken the first."""
        return self._log.end_offset == 0

    def record_first_sequence(self, header: BatchHeader) -> None:
        """Remember a new producer's first sequence number.

        If this batch gets a retriable error, the next one must not be accepted ahead of it.
        """
        first = self._first_sequences
        if header.producer_id >= 0 and header.producer_id not in self._log.producers.by_id:
            first.setdefault((header.producer_id, header.producer_epoch), header.base_sequence)
            if len(first) > MAX_NEW_PRODUCERS:
                del first[next(iter(first))]

    def forget_first_sequence(self, header: BatchHeader) -> None:
        if self._first_sequences:
            self._first_sequences.pop((header.producer_id, header.producer_epoch), None)
