"""ElectLeaders. v1 adds unclean elections. The response waits until the new leaders are named."""

from functools import partial
from itertools import islice

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles
from floodmark.metadata import elections
from floodmark.metadata.image import Image
from floodmark.metadata.records import MetadataRecord
from floodmark.metadata.topics import find_partition, find_topic
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode
from floodmark.protocol.generated import ELECT_LEADERS, ElectLeadersRequest, ElectLeadersResponse
from floodmark.protocol.ids import TopicPartition
from floodmark.protocol.resources import ElectionType

_POLL_MS = 20
_TIMED_OUT = ApiError(
    ErrorCode.REQUEST_TIMED_OUT, "The election did not end in time. It may still take effect."
)


@handles(ELECT_LEADERS, {ResourceType.CLUSTER: Operation.ALTER})
async def elect_leaders(
    broker: Broker, context: RequestContext, request: ElectLeadersRequest
) -> ElectLeadersResponse:
    if request.election_type not in tuple(ElectionType):
        return ElectLeadersResponse(error_code=ErrorCode.INVALID_REQUEST)
    named = request.topic_partitions
    await broker.metadata.refresh()
    if named is None:
        wanted = [(topic.name, index) for topic, index, _ in broker.image.partitions()]
    else:
        wanted = [(each.topic, index) for each in named for index in each.partitions]
    election = _Election(broker, wanted, unclean=request.election_type == ElectionType.UNCLEAN)
    await election.run(broker.metadata.deadline(request.timeout_ms))

    by_topic: dict[str, list[ElectLeadersResponse.PartitionResult]] = {}
    for (topic, index), error in election.outcomes.items():
        if named is not None or error is None or error.code != ErrorCode.ELECTION_NOT_NEEDED:
            code, message = (error.code, error.message) if error else (ErrorCode.NONE, None)
            result = ElectLeadersResponse.PartitionResult(index, code, message)
            by_topic.setdefault(topic, []).append(result)
    results = [ElectLeadersResponse.ReplicaElectionResult(*each) for each in by_topic.items()]
    return ElectLeadersResponse(replica_election_results=results)


class _Election:
    def __init__(self, broker: Broker, wanted: list[TopicPartition], *, unclean: bool) -> None:
        self.outcomes: dict[TopicPartition, ApiError | None] = dict.fromkeys(wanted, _TIMED_OUT)
        self._broker = broker
        self._unclean = unclean
        # A partition maps to True once it has been seen to need an election.
        self._undecided = dict.fromkeys(wanted, False)

    async def run(self, deadline_ms: int) -> None:
        broker = self._broker
        while self._undecided and broker.clock.monotonic_ms() < deadline_ms:
            remaining = iter(list(self._undecided))
            while chunk := list(islice(remaining, elections.MAX_PARTITIONS_PER_ENTRY)):
                await broker.host.pacer.pace(2 * len(chunk))
                try:
                    await broker.metadata.change(partial(self._decide, chunk), deadline_ms)
                except ApiError:
                    return
            if self._undecided:
                await broker.clock.sleep(_POLL_MS)

    def _decide(self, partitions: list[TopicPartition], image: Image) -> list[MetadataRecord]:
        records = []
        for partition in partitions:
            if partition in self._undecided:
                try:
                    records += self._next_step(image, *partition)
                    self._undecided[partition] = True
                except ApiError as error:
                    was_needed = self._undecided.pop(partition)
                    won = was_needed and error.code == ErrorCode.ELECTION_NOT_NEEDED
                    self.outcomes[partition] = None if won else error.with_traceback(None)
        return records

    def _next_step(self, image: Image, name: str, index: int) -> list[MetadataRecord]:
        topic = find_topic(image, name)
        find_partition(topic, index)
        if self._unclean:
            wall_ms = self._broker.clock.wall_ms()
            return elections.force_election(image, topic, index, wall_ms=wall_ms)
        return elections.request_preferred_leader(image, topic, index)
