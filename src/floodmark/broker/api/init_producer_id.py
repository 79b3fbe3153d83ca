"""InitProducerId, for idempotent producers. There are no transactions yet."""

from floodmark.broker.call import Call, handles
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import (
    INIT_PRODUCER_ID,
    InitProducerIdRequest,
    InitProducerIdResponse,
)


@handles(INIT_PRODUCER_ID)
def init_producer_id(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse:
    half_given = (request.producer_id == -1) != (request.producer_epoch == -1)
    if request.transactional_id is not None or half_given:
        return InitProducerIdResponse(error_code=ErrorCode.INVALID_REQUEST, producer_epoch=-1)
    return InitProducerIdResponse(producer_id=call.broker.new_producer_id())
