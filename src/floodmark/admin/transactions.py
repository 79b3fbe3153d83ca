"""Ending the transactions of producers that are gone, without waiting for their timeouts."""

from floodmark.admin.client import Admin, check
from floodmark.admin.groups import with_retries
from floodmark.config.setting import quoted
from floodmark.protocol import generated as wire
from floodmark.protocol.errors import ErrorCode

_UNFINISHED = ["Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence"]
_TRANSACTION_TIMEOUT_MS = 1000
_POLL_MS = 5


async def abort_open_transactions(admin: Admin) -> int:
    """Fence each producer that has an open transaction. Return their count once all have ended."""
    aborted: set[str] = set()

    async def abort_all() -> bool:
        are_all_ended = True
        for broker in [each.node_id for each in (await admin.metadata([])).brokers]:
            request = wire.ListTransactionsRequest(_UNFINISHED)
            listed = await admin.ask(wire.LIST_TRANSACTIONS, request, broker=broker)
            check(listed.error_code, None, f"The transactions of broker {broker}")
            for each in listed.transaction_states:
                are_all_ended = False
                if each.transaction_state == "Ongoing":
                    await _fence(admin, broker, each.transactional_id)
                    aborted.add(each.transactional_id)
        return are_all_ended

    while not await with_retries(admin, abort_all):
        await admin.host.clock.sleep(_POLL_MS)
    return len(aborted)


async def _fence(admin: Admin, broker: int, id: str) -> None:
    request = wire.InitProducerIdRequest(id, _TRANSACTION_TIMEOUT_MS)
    code = (await admin.ask(wire.INIT_PRODUCER_ID, request, broker=broker)).error_code
    if code != ErrorCode.CONCURRENT_TRANSACTIONS:  # This code says that the abort has begun.
        check(code, None, f"Transaction {quoted(id)}")
