"""AlterPartitionReassignments and ListPartitionReassignments (KIP-455).

v1 of the first can forbid a change of the replication factor.
"""

from functools import partial
from itertools import islice

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles
from floodmark.metadata import reassignments
from floodmark.metadata.elections import MAX_PARTITIONS_PER_ENTRY
from floodmark.metadata.image import Image
from floodmark.metadata.records import MetadataRecord
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError
from floodmark.protocol.generated import ALTER_PARTITION_REASSIGNMENTS as ALTER
from floodmark.protocol.generated import LIST_PARTITION_REASSIGNMENTS as LIST
from floodmark.protocol.generated import AlterPartitionReassignmentsRequest as AlterRequest
from floodmark.protocol.generated import AlterPartitionReassignmentsResponse as AlterResponse
from floodmark.protocol.generated import ListPartitionReassignmentsRequest as ListRequest
from floodmark.protocol.generated import ListPartitionReassignmentsResponse as ListResponse
from floodmark.protocol.ids import TopicPartition


@handles(ALTER, {ResourceType.CLUSTER: Operation.ALTER})
async def alter_reassignments(
    broker: Broker, context: RequestContext, request: AlterRequest
) -> AlterResponse:
    may_change_factor = request.allow_replication_factor_change
    wanted = {(t.name, p.partition_index): p.replicas for t in request.topics for p in t.partitions}
    errors: dict[TopicPartition, ApiError] = {}

    def decide(chunk: list[TopicPartition], image: Image) -> list[MetadataRecord]:
        records = []
        for partition in chunk:
            errors.pop(partition, None)
            try:
                if (target := wanted[partition]) is None:
                    records += reassignments.cancel_reassignment(image, *partition)
                else:
                    records += reassignments.start_reassignment(
                        image, *partition, target, may_change_factor=may_change_factor
                    )
            except ApiError as error:
                errors[partition] = error.with_traceback(None)
        return records

    deadline_ms, remaining = broker.metadata.deadline(request.timeout_ms), iter(wanted)
    while chunk := list(islice(remaining, MAX_PARTITIONS_PER_ENTRY)):
        await broker.host.pacer.pace(2 * len(chunk))
        try:
            await broker.metadata.change(partial(decide, chunk), deadline_ms)
        except ApiError as error:
            errors |= dict.fromkeys([*chunk, *remaining], error)

    def result(topic: str, index: int) -> AlterResponse.ReassignablePartitionResponse:
        error = errors.get((topic, index))
        outcome = (error.code, error.message) if error else (0, None)
        return AlterResponse.ReassignablePartitionResponse(index, *outcome)

    responses = [
        AlterResponse.ReassignableTopicResponse(
            topic.name, [result(topic.name, each.partition_index) for each in topic.partitions]
        )
        for topic in request.topics
    ]
    return AlterResponse(0, may_change_factor, 0, None, responses)


@handles(LIST, {ResourceType.CLUSTER: Operation.DESCRIBE})
async def list_reassignments(
    broker: Broker, context: RequestContext, request: ListRequest
) -> ListResponse:
    await broker.metadata.refresh()
    named = {(each.name, i) for each in request.topics or () for i in each.partition_indexes}
    by_topic: dict[str, list[ListResponse.OngoingPartitionReassignment]] = {}
    for topic, index, state in broker.image.partitions():
        if state.reassignment and (request.topics is None or (topic.name, index) in named):
            by_topic.setdefault(topic.name, []).append(
                ListResponse.OngoingPartitionReassignment(
                    index, list(state.replicas), list(state.adding), list(state.removing)
                )
            )
    topics = [ListResponse.OngoingTopicReassignment(*each) for each in by_topic.items()]
    return ListResponse(error_message=None, topics=topics)
