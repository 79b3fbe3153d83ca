"""EndTxn. The response waits until the decision is committed. v5 bumps the epoch (KIP-890)."""

from __future__ import annotations  # Nested functions would evaluate theirs for every request.

from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import change_transaction, transaction_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Reply
from floodmark.coordinator.transaction import rules
from floodmark.coordinator.transaction.records import Transaction
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import END_TXN, EndTxnRequest, EndTxnResponse

_FENCED_SINCE = 2
_NEW_EPOCH_SINCE = 5


@handles(END_TXN, {ResourceType.TRANSACTIONAL_ID: Operation.WRITE})
def end_txn(
    broker: Broker, context: RequestContext, request: EndTxnRequest
) -> Reply[EndTxnResponse]:
    id, commit = request.transactional_id, request.committed
    producer = rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch)
    rule = partial(rules.end, producer=producer, commit=commit)
    if context.version >= _NEW_EPOCH_SINCE:
        new_id = broker.producer_ids.next_id
        rule = partial(rules.end_with_new_epoch, producer=producer, commit=commit, new_id=new_id)

    def respond(outcome: Transaction | ErrorCode) -> EndTxnResponse:
        if isinstance(outcome, ErrorCode):
            return EndTxnResponse(0, context.fenced_since(_FENCED_SINCE, outcome))
        return EndTxnResponse(0, 0, *rules.next_id_and_epoch(outcome))

    try:
        return change_transaction(transaction_shard(broker, context, id), id, rule, respond)
    except ApiError as error:
        return respond(error.code)
