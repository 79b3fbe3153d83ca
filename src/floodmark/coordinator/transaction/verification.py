"""Before a transaction's first write to a partition, the leader asks the coordinator (KIP-890).

Otherwise a write that arrives after its transaction's marker would open a hanging transaction, and
`read_committed` consumers would stop there for ever.
"""

from __future__ import annotations  # Nested functions would evaluate theirs for every request.

import asyncio
from collections.abc import Sequence

from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.runtime import partition_for
from floodmark.coordinator.transaction.batching_client import BatchingClient
from floodmark.coordinator.transaction.coordinator import TransactionCoordinator
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.topics import TRANSACTIONS_TOPIC
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.extensions import (
    VERIFY_TXN_PARTITIONS,
    VERIFY_TXN_PARTITIONS_BATCH,
    VerifyTxnPartitionsRequest,
    VerifyTxnPartitionsResponse,
)
from floodmark.protocol.ids import TopicPartition
from floodmark.replication.leader import Leader

# These errors mean that the coordinator could not answer, so asking again may help.
RETRIABLE_ERRORS = (
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.CONCURRENT_TRANSACTIONS,
)


class VerificationGuard:
    """Tracks whether a producer may append to a partition. A new marker invalidates the answer."""

    def __init__(
        self, leader: Leader, partition: TopicPartition, producer: ProducerIdAndEpoch
    ) -> None:
        self.partition = partition
        self.producer = producer
        self._log = leader.log
        self.reset()

    def reset(self) -> None:
        self._marker_offset = self._last_marker_offset()
        known = self._log.producers.by_id.get(self.producer.producer_id)
        is_open = self.producer.producer_id in self._log.transactions.open
        self.is_verified = known is not None and is_open and known.epoch == self.producer.epoch
        self._error = ErrorCode.COORDINATOR_NOT_AVAILABLE

    def _last_marker_offset(self) -> int:
        known = self._log.producers.by_id.get(self.producer.producer_id)
        return known.marker_offset if known else -1

    @property
    def is_invalidated(self) -> bool:
        """True if a marker was appended meanwhile. It may have ended this transaction."""
        return self._last_marker_offset() != self._marker_offset

    def answer(self, code: int, coordinator_epoch: int) -> None:
        known = self._log.producers.by_id.get(self.producer.producer_id)
        # A deposed coordinator may not know that its successor has ended the transaction.
        if code or not known or coordinator_epoch >= known.coordinator_epoch:
            self.is_verified, self._error = not code, ErrorCode(code)

    def check(self) -> None:
        """Raise `ApiError` if the append is forbidden. Call this right before the append."""
        known = self._log.producers.by_id.get(self.producer.producer_id)
        is_fenced = self._error == ErrorCode.PRODUCER_FENCED
        if is_fenced or (known and self.producer.epoch < known.epoch):
            raise ApiError(ErrorCode.INVALID_PRODUCER_EPOCH, "The producer has a newer epoch.")
        if not self.is_verified:
            raise ApiError(self._error, "The coordinator has not confirmed the transaction.")
        if self.is_invalidated:
            raise ApiError(ErrorCode.CONCURRENT_TRANSACTIONS, "A transaction has ended meanwhile.")


class AddPartitionsToTxnManager:
    def __init__(self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog) -> None:
        self._metadata_log = metadata_log
        self._broker_id = config.broker_id
        apis = VERIFY_TXN_PARTITIONS, VERIFY_TXN_PARTITIONS_BATCH
        # The name becomes part of the client id that other brokers see.
        self._peers = BatchingClient(config, host, metadata_log, "enrolment", *apis)

    async def verify(
        self,
        local: TransactionCoordinator,
        transactional_id: str,
        guards: Sequence[VerificationGuard],
        *,
        add: bool,
    ) -> None:
        """Ask the coordinator. Without `add`, the client must have added the partitions itself."""
        await self._ask(local, transactional_id, guards, add=add)
        # A marker that arrived meanwhile may belong to the previous transaction, so ask again.
        if invalidated := [each for each in guards if each.is_invalidated]:
            for each in invalidated:
                each.reset()
            await self._ask(local, transactional_id, invalidated, add=add)

    async def _ask(
        self,
        local: TransactionCoordinator,
        transactional_id: str,
        guards: Sequence[VerificationGuard],
        *,
        add: bool,
    ) -> None:
        wanted = [each for each in guards if not each.is_verified]
        if not wanted:
            return
        # A request names one producer, so the guards of any other producer stay unverified.
        wanted = [each for each in wanted if each.producer == wanted[0].producer]
        partitions = [VerifyTxnPartitionsRequest.TxnPartition(*each.partition) for each in wanted]
        request = VerifyTxnPartitionsRequest(transactional_id, *wanted[0].producer, add, partitions)
        topic = self._metadata_log.image.topics_by_name.get(TRANSACTIONS_TOPIC)
        if topic is None:
            return
        state = topic.partitions[partition_for(transactional_id, len(topic.partitions))]
        answered: asyncio.Future[VerifyTxnPartitionsResponse | None] = asyncio.Future()

        def on_reply(reply: VerifyTxnPartitionsResponse | None) -> None:
            if not answered.cancelled():
                answered.set_result(reply)

        shard = local.find(transactional_id) if state.leader == self._broker_id else None
        if shard and shard.is_loaded and transactional_id:
            shard.verify(request, on_reply)
        else:
            # The handler also refuses an empty id, and waits for a log that is being created.
            self._peers.send(state.leader, request, on_reply)
        if reply := await answered:
            for guard, code in zip(wanted, reply.error_codes, strict=True):
                guard.answer(code, reply.coordinator_epoch)
