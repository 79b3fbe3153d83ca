"""Batches that got a retriable error, so that those in flight behind them get the same error.

They would otherwise get OUT_OF_ORDER_SEQUENCE_NUMBER. librdkafka then raises its epoch for every
partition and resends all that is unanswered, which duplicates what other partitions had appended.
"""

from floodmark.log.producers import SEQUENCE_MASK
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ApiError, ErrorCode

MAX_REFUSED_BATCHES = 10_000

RETRIABLE_REFUSALS = (
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.KAFKA_STORAGE_ERROR,
)


class RefusedBatches:
    def __init__(self) -> None:
        # This maps (topic, partition, producer, epoch) to the next batch's sequence and the error.
        self._expected: dict[tuple[str | bytes, int, int, int], tuple[int, ErrorCode]] = {}

    def error_for(
        self, topic: str | bytes, partition: int, header: BatchHeader, error: ApiError
    ) -> ApiError:
        """Return the error to tell. One refusal excuses one gap, so a real gap is still told."""
        key = topic, partition, header.producer_id, header.producer_epoch
        sequence, cause = self._expected.pop(key, (None, error.code))
        if (
            error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
            and header.base_sequence == sequence
        ):
            error = ApiError(cause, "The batch before this one was refused. Send both again.")
        if header.producer_id >= 0 and error.code in RETRIABLE_REFUSALS:
            following = (header.base_sequence + header.last_offset_delta + 1) & SEQUENCE_MASK
            self._expected[key] = following, error.code
            if len(self._expected) > MAX_REFUSED_BATCHES:
                del self._expected[next(iter(self._expected))]
        return error
