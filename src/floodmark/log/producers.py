"""The last batches of each idempotent producer, so that a retry is neither doubled nor reordered.

Every replica derives this from its log, so a new leader knows what the old one accepted.
"""

import msgspec

from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ApiError, ErrorCode

REMEMBERED_BATCHES = 5  # Clients keep no more than this in flight.
_SEQUENCE_MASK = 0x7FFFFFFF


class Producer(msgspec.Struct, array_like=True):
    epoch: int
    batches: list[tuple[int, int, int]]  # (first sequence, last offset delta, base offset)
    idle_ms: int = 0


class Producers:
    def __init__(self, by_id: dict[int, Producer]) -> None:
        self.by_id = by_id

    def check(self, header: BatchHeader, *, log_is_new: bool) -> int | None:
        """The base offset that this batch already has, or None if it is the next one."""
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            # Its state may have expired, so it may go on anywhere. In a log that never held a
            # record, though, a later sequence means that an earlier batch is still to come.
            expected = 0 if log_is_new else header.base_sequence
        elif header.producer_epoch < producer.epoch:
            raise ApiError(
                ErrorCode.INVALID_PRODUCER_EPOCH,
                f"Producer {header.producer_id} has moved on to epoch {producer.epoch}.",
            )
        elif header.producer_epoch > producer.epoch:
            expected = 0
        else:
            for sequence, delta, base_offset in producer.batches:
                if sequence == header.base_sequence and delta == header.last_offset_delta:
                    return base_offset
            sequence, delta, _ = producer.batches[-1]
            expected = (sequence + delta + 1) & _SEQUENCE_MASK
        if header.base_sequence != expected:
            raise ApiError(
                ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                f"Producer {header.producer_id} sent sequence {header.base_sequence}, but "
                f"{expected} is next.",
            )
        return None

    def note(self, header: BatchHeader) -> None:
        batch = (header.base_sequence, header.last_offset_delta, header.base_offset)
        producer = self.by_id.get(header.producer_id)
        if producer is None or producer.epoch != header.producer_epoch:
            self.by_id[header.producer_id] = Producer(header.producer_epoch, [batch])
        else:
            producer.batches.append(batch)
            del producer.batches[:-REMEMBERED_BATCHES]
            producer.idle_ms = 0

    def age(self, elapsed_ms: int, *, limit_ms: int) -> None:
        # Running time, not timestamps: a producer that writes old events is still alive.
        for producer_id, producer in list(self.by_id.items()):
            producer.idle_ms += elapsed_ms
            if producer.idle_ms > limit_ms:
                del self.by_id[producer_id]
