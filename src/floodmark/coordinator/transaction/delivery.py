"""Taking a decided transaction's markers to the leaders of its partitions."""

import asyncio
from contextlib import suppress

from floodmark.coordinator.transaction.records import Status, Transaction
from floodmark.metadata.stores.interface import StoreUnavailableError
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import WRITE_FENCED_TXN_MARKERS, WriteFencedTxnMarkersRequest
from floodmark.protocol.ids import TopicPartition
from floodmark.replication.context import Context
from floodmark.replication.inter_broker import InterBrokerClient
from floodmark.replication.leader import Leader

FIRST_RETRY_MS = 10
MAX_RETRY_MS = 500

# A partition that knows a later epoch has had this marker already.
_DELIVERED = (ErrorCode.NONE, ErrorCode.INVALID_PRODUCER_EPOCH)


async def deliver_markers(
    context: Context,
    peers: InterBrokerClient,
    coordinator: Leader,
    state: Transaction,
    decided_at: int,
) -> bool:
    """Until all are committed. False if this broker stops being the coordinator first."""
    remaining, retry_ms = dict.fromkeys(state.partitions), FIRST_RETRY_MS

    async def send(
        broker: int, places: dict[TopicPartition, WriteFencedTxnMarkersRequest.Place]
    ) -> None:
        request = WriteFencedTxnMarkersRequest(
            state.producer_id,
            state.epoch,
            state.status == Status.PrepareCommit,
            coordinator.epoch,
            state.version,
            decided_at,
            list(places.values()),
        )
        with suppress(OSError):
            reply = await peers.ask(broker, WRITE_FENCED_TXN_MARKERS, request)
            for partition, code in zip(places, reply.error_codes, strict=True):
                if code in _DELIVERED:
                    del remaining[partition]

    while not coordinator.resigned:
        await _drop_deleted(context, remaining)
        await asyncio.gather(*(send(*each) for each in _by_leader(context, remaining).items()))
        if not remaining:
            return True
        await context.host.clock.sleep(retry_ms)
        retry_ms = min(retry_ms * 2, MAX_RETRY_MS)
    return False


def _exists(context: Context, partition: TopicPartition) -> bool:
    topic = context.metadata_log.image.topics_by_name.get(partition[0])
    return topic is not None and partition[1] < len(topic.partitions)


async def _drop_deleted(context: Context, remaining: dict[TopicPartition, None]) -> None:
    if unknown := [each for each in remaining if not _exists(context, each)]:
        with suppress(StoreUnavailableError):
            await (
                context.metadata_log.catch_up()
            )  # They may only be newer than this broker's image.
            for each in unknown:
                if not _exists(context, each):
                    del remaining[each]


def _by_leader(
    context: Context, partitions: dict[TopicPartition, None]
) -> dict[int, dict[TopicPartition, WriteFencedTxnMarkersRequest.Place]]:
    found: dict[int, dict[TopicPartition, WriteFencedTxnMarkersRequest.Place]] = {}
    for name, index in (each for each in partitions if _exists(context, each)):
        topic = context.metadata_log.image.topics_by_name[name]
        state = topic.partitions[index]
        if state.leader >= 0:
            place = WriteFencedTxnMarkersRequest.Place(topic.id, index, state.leader_epoch)
            found.setdefault(state.leader, {})[name, index] = place
    return found
