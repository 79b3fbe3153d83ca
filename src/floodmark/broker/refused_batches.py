"""Batches refused for a passing reason, so that those sent behind them are not called out of order.

On that error librdkafka raises its epoch for every partition and sends all that is unanswered
again, which doubles whatever another partition had already appended.
"""

from floodmark.log.producers import SEQUENCE_MASK
from floodmark.protocol.batch import BatchHeader
from floodmark.protocol.errors import ApiError, ErrorCode

MAX_REFUSED_BATCHES = 10_000

_PASSING = (
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.NOT_ENOUGH_REPLICAS,
    ErrorCode.REQUEST_TIMED_OUT,
    ErrorCode.KAFKA_STORAGE_ERROR,
)


class RefusedBatches:
    def __init__(self) -> None:
        # By topic, partition, producer and epoch: the sequence behind the refused batch, and why.
        self._behind: dict[tuple[str | bytes, int, int, int], tuple[int, ErrorCode]] = {}

    def answer(
        self, topic: str | bytes, partition: int, header: BatchHeader, error: ApiError
    ) -> ApiError:
        """One refusal excuses one gap, so a producer that never fills the gap still hears of it."""
        key = topic, partition, header.producer_id, header.producer_epoch
        sequence, cause = self._behind.pop(key, (None, error.code))
        if (
            error.code == ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER
            and header.base_sequence == sequence
        ):
            error = ApiError(cause, "The batch before this one was refused. Send both again.")
        if header.producer_id >= 0 and error.code in _PASSING:
            following = (header.base_sequence + header.last_offset_delta + 1) & SEQUENCE_MASK
            self._behind[key] = following, error.code
            if len(self._behind) > MAX_REFUSED_BATCHES:
                del self._behind[next(iter(self._behind))]
        return error
