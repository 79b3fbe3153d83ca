"""Where partitions start and end."""

from contextlib import suppress

from floodmark.admin.client import Admin, UnreachableError
from floodmark.protocol.generated import LIST_OFFSETS, ListOffsetsRequest, MetadataResponse

LATEST = -1
EARLIEST = -2
_CONSUMER = -1


async def list_offsets(
    admin: Admin, metadata: MetadataResponse, time: int, *, timeout_ms: int | None = None
) -> dict[tuple[str, int], int]:
    """Leaves out the partitions whose leaders do not say."""
    found: dict[tuple[str, int], int] = {}
    for broker in metadata.brokers:
        topics = [
            ListOffsetsRequest.ListOffsetsTopic(topic.name or "", led)
            for topic in metadata.topics
            if (
                led := [
                    ListOffsetsRequest.ListOffsetsPartition(p.partition_index, p.leader_epoch, time)
                    for p in topic.partitions
                    if p.leader_id == broker.node_id
                ]
            )
        ]
        if not topics:
            continue
        with suppress(UnreachableError):
            request = ListOffsetsRequest(_CONSUMER, topics=topics)
            reply = await admin.ask(
                LIST_OFFSETS, request, broker=broker.node_id, timeout_ms=timeout_ms
            )
            found |= {
                (topic.name, each.partition_index): each.offset
                for topic in reply.topics
                for each in topic.partitions
                if not each.error_code
            }
    return found
