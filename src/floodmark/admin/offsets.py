"""Where partitions start and end."""

from contextlib import suppress

from floodmark.admin.client import Admin, UnreachableError, check
from floodmark.admin.topics import check_listed
from floodmark.protocol.generated import (
    DELETE_RECORDS,
    LIST_OFFSETS,
    DeleteRecordsRequest,
    ListOffsetsRequest,
    MetadataResponse,
)

LATEST = -1
EARLIEST = -2
_CONSUMER = -1


async def delete_records(admin: Admin, topic: str, partition: int, *, offset: int) -> int:
    """Below the offset; `LATEST` deletes all that is committed. Returns the new start."""
    (listed,) = (await admin.metadata([topic])).topics
    check_listed(listed)
    leader = next((p.leader_id for p in listed.partitions if p.partition_index == partition), -1)
    shapes = DeleteRecordsRequest
    wanted = [shapes.DeleteRecordsTopic(topic, [shapes.DeleteRecordsPartition(partition, offset)])]
    reply = await admin.ask(DELETE_RECORDS, shapes(wanted, admin.target.timeout_ms), broker=leader)
    (result,) = reply.topics[0].partitions
    check(result.error_code, None, f"{topic}-{partition}")
    return result.low_watermark


async def list_offsets(
    admin: Admin,
    metadata: MetadataResponse,
    time: int,
    *,
    timeout_ms: int | None = None,
    read_committed: bool = False,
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
            request = ListOffsetsRequest(_CONSUMER, int(read_committed), topics)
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
