"""InitProducerId. v3 lets a producer ask for its next epoch; v4 adds PRODUCER_FENCED."""

from functools import partial

from floodmark.broker.broker import Broker
from floodmark.broker.coordinator_lookup import change_transaction, transaction_shard
from floodmark.broker.request import RequestContext, handles
from floodmark.broker.response import Reply
from floodmark.coordinator.transaction import rules
from floodmark.coordinator.transaction.records import Transaction
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import INIT_PRODUCER_ID
from floodmark.protocol.generated import InitProducerIdRequest as Request
from floodmark.protocol.generated import InitProducerIdResponse as Response

_FENCED_SINCE = 4


@handles(INIT_PRODUCER_ID, {ResourceType.TRANSACTIONAL_ID: Operation.WRITE})
def init_producer_id(broker: Broker, context: RequestContext, request: Request) -> Reply[Response]:
    id = request.transactional_id
    half_given = (request.producer_id == -1) != (request.producer_epoch == -1)
    if denial := _denial(broker, context, id):
        return _refused(denial.code)
    if id == "" or half_given:
        return _refused(ErrorCode.INVALID_REQUEST)
    if id is None:
        return Response(producer_id=broker.producer_ids.next_id())
    if not 0 < request.transaction_timeout_ms <= broker.config.transaction_max_timeout_ms:
        return _refused(ErrorCode.INVALID_TRANSACTION_TIMEOUT)
    return _init_transactional(broker, context, id, request)


def _denial(broker: Broker, context: RequestContext, id: str | None) -> ApiError | None:
    if id is not None:
        return context.denial(ResourceType.TRANSACTIONAL_ID, id)
    if broker.authorizer.allows_any(context.auth.identity, Operation.WRITE, ResourceType.TOPIC):
        return None
    return context.denial(ResourceType.CLUSTER, operation=Operation.IDEMPOTENT_WRITE)


def _init_transactional(
    broker: Broker, context: RequestContext, id: str, request: Request
) -> Reply[Response]:
    rule = partial(
        rules.initialise,
        producer=rules.ProducerIdAndEpoch(request.producer_id, request.producer_epoch),
        timeout_ms=request.transaction_timeout_ms,
        new_id=broker.producer_ids.next_id,
    )

    def respond(outcome: Transaction | ErrorCode) -> Response:
        if isinstance(outcome, ErrorCode):
            return _refused(context.fenced_since(_FENCED_SINCE, outcome))
        if outcome.is_ending:
            return _refused(ErrorCode.CONCURRENT_TRANSACTIONS)
        return Response(0, 0, outcome.producer_id, outcome.epoch)

    try:
        return change_transaction(transaction_shard(broker, context, id), id, rule, respond)
    except ApiError as error:
        return respond(error.code)


def _refused(code: ErrorCode) -> Response:
    return Response(error_code=code, producer_epoch=-1)
