"""The coordinator sends a decided transaction's markers to the leaders of its partitions."""

from __future__ import annotations  # Nested functions would evaluate theirs for every request.

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from floodmark.config.broker import BrokerConfig
from floodmark.coordinator.gather import gather
from floodmark.coordinator.transaction.batching_client import BatchingClient
from floodmark.coordinator.transaction.marker_writer import write_fenced_markers
from floodmark.coordinator.transaction.records import Status, Transaction
from floodmark.host.broker_host import BrokerHost
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.stores.interface import StoreUnavailableError
from floodmark.network.backoff import Backoff
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.extensions import WRITE_FENCED_TXN_MARKERS, WRITE_FENCED_TXN_MARKERS_BATCH
from floodmark.protocol.extensions import WriteFencedTxnMarkersRequest as Request
from floodmark.protocol.extensions import WriteFencedTxnMarkersResponse as Response
from floodmark.protocol.ids import TopicPartition
from floodmark.replication.leader import Leader
from floodmark.replication.manager import ReplicaManager

FIRST_RETRY_MS = 10
MAX_RETRY_MS = 500

# A partition that knows a later producer epoch has had this marker already.
_DELIVERED = (ErrorCode.NONE, ErrorCode.INVALID_PRODUCER_EPOCH)

_Partitions = dict[TopicPartition, Request.TxnPartition]


class MarkerSender:
    def __init__(
        self,
        config: BrokerConfig,
        host: BrokerHost,
        metadata_log: MetadataLog,
        replicas: ReplicaManager,
    ) -> None:
        self._config = config
        self._host = host
        self._metadata_log = metadata_log
        self._replicas = replicas
        apis = WRITE_FENCED_TXN_MARKERS, WRITE_FENCED_TXN_MARKERS_BATCH
        self._peers = BatchingClient(config, host, metadata_log, "markers", *apis)

    def deliver(
        self, coordinator: Leader, state: Transaction, decided_at: int, done: Callable[[], None]
    ) -> None:
        """Retry until every marker is committed, and call `done`. Resigning ends the retries."""
        remaining, backoff = dict.fromkeys(state.partitions), Backoff(FIRST_RETRY_MS, MAX_RETRY_MS)
        commit = state.status == Status.PrepareCommit
        decision = state.producer_id, state.epoch, commit, coordinator.epoch, state.version

        def attempt() -> None:
            by_leader = _by_leader(self._metadata_log.image, remaining)
            sends = [
                partial(self._send, broker, Request(*decision, decided_at, [*entries.values()]))
                for broker, entries in by_leader.items()
            ]
            gather(sends, partial(conclude, by_leader))

        def conclude(by_leader: dict[int, _Partitions], replies: list[Response | None]) -> None:
            for entries, reply in zip(by_leader.values(), replies, strict=True):
                for partition, code in (
                    zip(entries, reply.error_codes, strict=True) if reply else ()
                ):
                    if code in _DELIVERED:
                        del remaining[partition]
            if remaining:
                self._host.tasks.spawn(retry())
            else:
                done()

        async def retry() -> None:
            await self._host.clock.sleep(backoff.next_ms())
            await _drop_deleted(self._metadata_log, remaining)
            if not coordinator.resigned:
                attempt()

        attempt()

    def _send(self, broker: int, request: Request, done: Callable[[Response | None], None]) -> None:
        if broker == self._config.broker_id:
            leaders = [self._local_leader(each) for each in request.partitions]
            write_fenced_markers(self._config, self._host.clock, request, leaders, done)
        else:
            self._peers.send(broker, request, done)

    def _local_leader(self, wanted: Request.TxnPartition) -> Leader | ApiError:
        try:
            return self._replicas.leader(wanted.topic_id, wanted.partition, wanted.leader_epoch)
        except ApiError as error:
            return error.with_traceback(None)


def _exists(image: Image, partition: TopicPartition) -> bool:
    topic = image.topics_by_name.get(partition[0])
    return topic is not None and partition[1] < len(topic.partitions)


async def _drop_deleted(metadata_log: MetadataLog, remaining: dict[TopicPartition, None]) -> None:
    if unknown := [each for each in remaining if not _exists(metadata_log.image, each)]:
        with suppress(StoreUnavailableError):
            await metadata_log.catch_up()  # The partitions may be newer than this broker's image.
            for each in unknown:
                if not _exists(metadata_log.image, each):
                    del remaining[each]


def _by_leader(image: Image, partitions: dict[TopicPartition, None]) -> dict[int, _Partitions]:
    found: dict[int, _Partitions] = {}
    for name, index in (each for each in partitions if _exists(image, each)):
        topic = image.topics_by_name[name]
        state = topic.partitions[index]
        if state.leader >= 0:
            entry = Request.TxnPartition(topic.id, index, state.leader_epoch)
            found.setdefault(state.leader, {})[name, index] = entry
    return found
