"""EndTxn. It is answered once the decision is committed. v5 raises the epoch, and returns it."""

from functools import partial

from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.transaction import rules
from floodmark.protocol.acls import Kind, Operation
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import END_TXN, EndTxnRequest, EndTxnResponse

_FENCED_SINCE = 2
_NEW_EPOCH_SINCE = 5


@handles(END_TXN, {Kind.TRANSACTIONAL_ID: Operation.WRITE})
async def end_txn(call: RequestContext, request: EndTxnRequest) -> EndTxnResponse:
    id, claim = (
        request.transactional_id,
        rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch),
    )
    if not id:
        return EndTxnResponse(0, ErrorCode.INVALID_REQUEST)
    rule = partial(rules.end, claim=claim, commit=request.committed)
    if call.version >= _NEW_EPOCH_SINCE:
        new_id = call.broker.new_producer_id
        rule = partial(
            rules.end_with_new_epoch, claim=claim, commit=request.committed, new_id=new_id
        )
    try:
        state = await (await call.transactions(id)).change(id, rule)
    except ApiError as error:
        return EndTxnResponse(0, call.fenced_since(_FENCED_SINCE, error.code))
    return EndTxnResponse(0, 0, *rules.next_claim(state))
