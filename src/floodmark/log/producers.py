"""The last batches of each idempotent producer, so that a retry is neither doubled nor reordered.

Every replica derives this state from its log, so a new leader knows what the old one accepted. The
rules for sequence numbers and producer epochs are those of KIP-98.
"""

from collections.abc import Container

import msgspec

from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ApiError, ErrorCode

REMEMBERED_BATCHES = 5  # An idempotent producer has at most this many batches in flight.
SEQUENCE_MASK = 0x7FFFFFFF


class ProducerStateEntry(msgspec.Struct, array_like=True):
    epoch: int
    batches: list[tuple[int, int, int]]  # Each is (first sequence, last offset delta, base offset).
    idle_ms: int = 0
    last_timestamp: int = -1
    # These describe the producer's last marker. `decided_at` is the offset of the decision in the
    # coordinator's log, which only the leader that wrote the marker knows.
    marker_offset: int = -1
    coordinator_epoch: int = -1
    decided_at: int = -1

    @property
    def last_sequence(self) -> int:
        return (self.batches[-1][0] + self.batches[-1][1]) & SEQUENCE_MASK if self.batches else -1

    @property
    def last_base_offset(self) -> int:
        return self.batches[-1][2] if self.batches else -1


class ProducerStateManager:
    def __init__(self, by_id: dict[int, ProducerStateEntry]) -> None:
        self.by_id = by_id

    def check(self, header: BatchHeader, *, first_sequence: int) -> int | None:
        """Return the original's base offset if the batch is a duplicate, or None if it is next.

        `first_sequence` is the sequence number that an unknown producer must begin with.
        """
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            expected = first_sequence
        elif header.producer_epoch < producer.epoch:
            raise ApiError(
                ErrorCode.INVALID_PRODUCER_EPOCH,
                f"Producer {header.producer_id} has moved on to epoch {producer.epoch}.",
            )
        elif header.producer_epoch > producer.epoch:
            expected = 0
        else:
            expected = (producer.last_sequence + 1) & SEQUENCE_MASK
        if header.base_sequence == expected:
            return None
        if producer and header.producer_epoch == producer.epoch:
            for sequence, delta, base_offset in producer.batches:
                if sequence == header.base_sequence and delta == header.last_offset_delta:
                    return base_offset
        raise ApiError(
            ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
            f"Producer {header.producer_id} sent sequence {header.base_sequence}, but "
            f"{expected} is next.",
        )

    def update(self, header: BatchHeader) -> ProducerStateEntry:
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            producer = ProducerStateEntry(header.producer_epoch, [])
            self.by_id[header.producer_id] = producer
        elif producer.epoch != header.producer_epoch:
            producer.epoch, producer.batches = header.producer_epoch, []
        if header.base_sequence >= 0:  # A batch that a coordinator writes has no sequence number.
            producer.batches.append(
                (header.base_sequence, header.last_offset_delta, header.base_offset)
            )
            del producer.batches[:-REMEMBERED_BATCHES]
        producer.idle_ms, producer.last_timestamp = 0, header.max_timestamp
        return producer

    def expire_idle(self, elapsed_ms: int, *, limit_ms: int, spared: Container[int]) -> None:
        # Count running time, not timestamps, because a producer that writes old events is alive.
        for producer_id, producer in list(self.by_id.items()):
            producer.idle_ms += elapsed_ms
            if producer.idle_ms > limit_ms and producer_id not in spared:
                del self.by_id[producer_id]
