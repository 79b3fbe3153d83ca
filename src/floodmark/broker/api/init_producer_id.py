"""InitProducerId. v3 lets a producer ask for its next epoch; v4 can say that it is fenced."""

from collections.abc import Awaitable
from functools import partial

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.transaction import rules
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import (
    INIT_PRODUCER_ID,
    InitProducerIdRequest,
    InitProducerIdResponse,
)

_FENCED_SINCE = 4


@handles(INIT_PRODUCER_ID, {Kind.TRANSACTIONAL_ID: Operation.WRITE})
def init_producer_id(
    call: RequestContext, request: InitProducerIdRequest
) -> InitProducerIdResponse | Awaitable[InitProducerIdResponse]:
    id = request.transactional_id
    half_given = (request.producer_id == -1) != (request.producer_epoch == -1)
    if denial := _denial(call, id):
        return _refused(denial.code)
    if id == "" or half_given:
        return _refused(ErrorCode.INVALID_REQUEST)
    if id is None:
        return InitProducerIdResponse(producer_id=call.broker.new_producer_id())
    if not 0 < request.transaction_timeout_ms <= call.broker.config.transaction_max_timeout_ms:
        return _refused(ErrorCode.INVALID_TRANSACTION_TIMEOUT)
    return _initialise(call, id, request)


def _denial(call: RequestContext, id: str | None) -> ApiError | None:
    if id is not None:
        return call.denial(Kind.TRANSACTIONAL_ID, id)
    if call.broker.context.authorizer.allows_any(call.who, Operation.WRITE, Kind.TOPIC):
        return None
    return call.denial(Kind.CLUSTER, operation=Operation.IDEMPOTENT_WRITE)


async def _initialise(
    call: RequestContext, id: str, request: InitProducerIdRequest
) -> InitProducerIdResponse:
    rule = partial(
        rules.initialise,
        claim=rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch),
        timeout_ms=request.transaction_timeout_ms,
        new_id=call.broker.new_producer_id,
    )
    try:
        state = await (await call.transactions(id)).change(id, rule)
    except ApiError as error:
        return _refused(call.fenced_since(_FENCED_SINCE, error.code))
    if state.is_ending:
        return _refused(ErrorCode.CONCURRENT_TRANSACTIONS)
    return InitProducerIdResponse(0, 0, state.producer_id, state.epoch)


def _refused(code: ErrorCode) -> InitProducerIdResponse:
    return InitProducerIdResponse(error_code=code, producer_epoch=-1)
