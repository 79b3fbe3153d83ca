"""EndTxn. The response waits until the decision is committed. v5 bumps the epoch (KIP-890)."""

from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import transaction_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.coordinator.transaction import rules
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import END_TXN, EndTxnRequest, EndTxnResponse

_FENCED_SINCE = 2
_NEW_EPOCH_SINCE = 5


@handles(END_TXN, {ResourceType.TRANSACTIONAL_ID: Operation.WRITE})
async def end_txn(
    broker: Broker, context: RequestContext, request: EndTxnRequest
) -> EndTxnResponse:
    id, commit = request.transactional_id, request.committed
    producer = rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    if not id:
        return EndTxnResponse(0, ErrorCode.INVALID_REQUEST)
    rule = partial(rules.end, producer=producer, commit=commit)
    if context.version >= _NEW_EPOCH_SINCE:
        new_id = broker.producer_ids.next_id
        rule = partial(rules.end_with_new_epoch, producer=producer, commit=commit, new_id=new_id)
    try:
        state = await (await transaction_shard(broker, context, id)).change(id, rule)
    except ApiError as error:
        return EndTxnResponse(0, context.fenced_since(_FENCED_SINCE, error.code))
    return EndTxnResponse(0, 0, *rules.next_id_and_epoch(state))
