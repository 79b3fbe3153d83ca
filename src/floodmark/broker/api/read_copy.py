"""ReadCopy: the batches of a leader or a follower, for a peer whose own log is damaged."""

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.extensions import READ_COPY, ReadCopyRequest, ReadCopyResponse

READ_BYTES = 1 << 20


@handles(READ_COPY, {ResourceType.CLUSTER: Operation.CLUSTER_ACTION})
def read_copy(
    broker: Broker, context: RequestContext, request: ReadCopyRequest
) -> ReadCopyResponse:
    replica = broker.logs.logs.get((request.topic_id, request.partition))
    log, offset = replica.log if replica else None, request.offset
    if not (replica and log and log.segments[0].base_offset <= offset < log.end_offset):
        return ReadCopyResponse(ErrorCode.OFFSET_OUT_OF_RANGE)
    try:
        found = log.locate(offset, below=log.end_offset, max_bytes=READ_BYTES, at_least_one=True)
        # The batches are valid either way. The error warns a peer that would copy the whole log.
        code = ErrorCode.CORRUPT_MESSAGE if log.start_state.gaps else ErrorCode.NONE
        return ReadCopyResponse(code, log.read_checked(found, offset))
    except OSError as error:
        replica.handle_disk_error(error)
        return ReadCopyResponse(ErrorCode.KAFKA_STORAGE_ERROR)
