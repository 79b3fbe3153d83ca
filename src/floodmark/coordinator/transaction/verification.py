"""Making sure that a coordinator knows of a partition before a transaction first writes to it.

Otherwise a write that arrives after its transaction's marker would open one that nobody ends, and
`read_committed` consumers would stop there for ever.
"""

from collections.abc import Sequence

from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.runtime import partition_for
from floodmark.coordinator.transaction.rules import ProducerIdAndEpoch
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.topics import TRANSACTIONS_TOPIC
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.extensions import VERIFY_TXN_PARTITIONS, VerifyTxnPartitionsRequest
from floodmark.protocol.ids import TopicPartition
from floodmark.replication.context import Context
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.leader import Leader

# The coordinator could not say. Asking again may help.
PASSING = (
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.NOT_COORDINATOR,
    ErrorCode.CONCURRENT_TRANSACTIONS,
)


class VerificationGuard:
    """One producer's leave to write to one partition, until a marker comes between."""

    def __init__(
        self, leader: Leader, partition: TopicPartition, claim: ProducerIdAndEpoch
    ) -> None:
        self.partition = partition
        self.claim = claim
        self._log = leader.log
        self.renew()

    def renew(self) -> None:
        log, claim = self._log, self.claim
        self._marker_offset = self._last_marker_offset()
        producer = log.producers.by_id.get(claim.producer_id)
        is_open = claim.producer_id in log.transactions.open
        self.is_granted = producer is not None and is_open and producer.epoch == claim.epoch
        self._refusal = ErrorCode.COORDINATOR_NOT_AVAILABLE

    def _last_marker_offset(self) -> int:
        producer = self._log.producers.by_id.get(self.claim.producer_id)
        return producer.marker_offset if producer else -1

    @property
    def is_overtaken(self) -> bool:
        """By a marker, which may have ended this transaction or only the one before."""
        return self._last_marker_offset() != self._marker_offset

    def answer(self, code: int, coordinator_epoch: int) -> None:
        producer = self._log.producers.by_id.get(self.claim.producer_id)
        # A deposed coordinator may not know that its successor has ended the transaction.
        if code or not producer or coordinator_epoch >= producer.coordinator_epoch:
            self.is_granted, self._refusal = not code, ErrorCode(code)

    def check(self) -> None:
        """Call right before the append."""
        producer = self._log.producers.by_id.get(self.claim.producer_id)
        is_fenced = self._refusal == ErrorCode.PRODUCER_FENCED
        if is_fenced or (producer and self.claim.epoch < producer.epoch):
            raise ApiError(ErrorCode.INVALID_PRODUCER_EPOCH, "The producer has a newer epoch.")
        if not self.is_granted:
            raise ApiError(self._refusal, "The coordinator has not confirmed the transaction.")
        if self.is_overtaken:
            raise ApiError(ErrorCode.CONCURRENT_TRANSACTIONS, "A transaction has ended meanwhile.")


class AddPartitionsToTxnManager:
    def __init__(self, config: BrokerConfig, host: BrokerHost, metadata_log: MetadataLog) -> None:
        context = Context(config, host, metadata_log)
        self._context = context
        self._peers = InterBrokerClient(
            context.config, context.host, context.metadata_log, "enrolment"
        )

    async def obtain(
        self, transactional_id: str, permits: Sequence[VerificationGuard], *, add: bool
    ) -> None:
        """Without `add`, the client must have enrolled the partitions itself."""
        await self._ask(transactional_id, permits, add=add)
        if overtaken := [each for each in permits if each.is_overtaken]:
            for each in overtaken:
                each.renew()
            await self._ask(transactional_id, overtaken, add=add)

    async def _ask(
        self, transactional_id: str, permits: Sequence[VerificationGuard], *, add: bool
    ) -> None:
        wanted = [each for each in permits if not each.is_granted]
        if not wanted:
            return
        # One request has one producer. Any other's permits stay refused.
        wanted = [each for each in wanted if each.claim == wanted[0].claim]
        places = [VerifyTxnPartitionsRequest.Place(*each.partition) for each in wanted]
        request = VerifyTxnPartitionsRequest(transactional_id, *wanted[0].claim, add, places)
        topic = self._context.metadata_log.image.topics_by_name.get(TRANSACTIONS_TOPIC)
        if topic is None:
            return
        state = topic.partitions[partition_for(transactional_id, len(topic.partitions))]
        try:
            reply = await self._peers.ask(state.leader, VERIFY_TXN_PARTITIONS, request)
        except OSError:
            return
        for permit, code in zip(wanted, reply.error_codes, strict=True):
            permit.answer(code, reply.coordinator_epoch)
