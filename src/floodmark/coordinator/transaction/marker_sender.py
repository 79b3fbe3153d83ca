"""The coordinator sends a decided transaction's markers to the leaders of its partitions."""

import asyncio
from contextlib import suppress

from floodmark.coordinator.transaction.records import Status, Transaction
from floodmark.host.interface import Clock
from floodmark.metadata.image import Image
from floodmark.metadata.metadata_log import MetadataLog
from floodmark.metadata.stores.interface import StoreUnavailableError
from floodmark.network.backoff import Backoff
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import WRITE_FENCED_TXN_MARKERS, WriteFencedTxnMarkersRequest
from floodmark.protocol.ids import TopicPartition
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.leader import Leader

FIRST_RETRY_MS = 10
MAX_RETRY_MS = 500

# A partition that knows a later producer epoch has had this marker already.
_DELIVERED = (ErrorCode.NONE, ErrorCode.INVALID_PRODUCER_EPOCH)

_Partitions = dict[TopicPartition, WriteFencedTxnMarkersRequest.TxnPartition]


async def deliver_markers(
    clock: Clock,
    metadata_log: MetadataLog,
    peers: InterBrokerClient,
    coordinator: Leader,
    state: Transaction,
    decided_at: int,
) -> bool:
    """Retry until every marker is committed. Return False if the coordinator resigns first."""
    remaining, backoff = dict.fromkeys(state.partitions), Backoff(FIRST_RETRY_MS, MAX_RETRY_MS)

    async def send(broker: int, entries: _Partitions) -> None:
        request = WriteFencedTxnMarkersRequest(
            state.producer_id,
            state.epoch,
            state.status == Status.PrepareCommit,
            coordinator.epoch,
            state.version,
            decided_at,
            list(entries.values()),
        )
        with suppress(OSError):
            reply = await peers.ask(broker, WRITE_FENCED_TXN_MARKERS, request)
            for partition, code in zip(entries, reply.error_codes, strict=True):
                if code in _DELIVERED:
                    del remaining[partition]

    while not coordinator.resigned:
        await _drop_deleted(metadata_log, remaining)
        by_leader = _by_leader(metadata_log.image, remaining)
        await asyncio.gather(*(send(*each) for each in by_leader.items()))
        if not remaining:
            return True
        await clock.sleep(backoff.next_ms())
    return False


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
            entry = WriteFencedTxnMarkersRequest.TxnPartition(topic.id, index, state.leader_epoch)
            found.setdefault(state.leader, {})[name, index] = entry
    return found
