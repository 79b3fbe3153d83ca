"""ListLosses, ReadTail and NoteReplay: the loss ledger, and the records that it points to."""

from functools import partial

import msgspec

from floodmark.broker.broker import Broker
from floodmark.broker.request import RequestContext, handles
from floodmark.metadata.image import Image
from floodmark.metadata.ledger import MAX_REPLAYS, Replay
from floodmark.metadata.records import MetadataRecord, NoteReplay
from floodmark.protocol import extensions as own
from floodmark.protocol.acls import Operation, ResourceType
from floodmark.protocol.errors import ApiError, ErrorCode

READ_BYTES = 1 << 20


@handles(own.LIST_LOSSES, {ResourceType.TOPIC: Operation.DESCRIBE})
async def list_losses(
    broker: Broker, context: RequestContext, request: own.ListLossesRequest
) -> own.ListLossesResponse:
    await broker.metadata.refresh()
    wanted = [
        each
        for each in broker.image.ledger.losses.values()
        if request.id in (None, each.id) and context.may(ResourceType.TOPIC, each.topic)
    ]
    return own.ListLossesResponse(msgspec.json.encode(wanted))


@handles(own.READ_TAIL, {ResourceType.CLUSTER: Operation.ALTER, ResourceType.TOPIC: Operation.READ})
async def read_tail(
    broker: Broker, context: RequestContext, request: own.ReadTailRequest
) -> own.ReadTailResponse:
    # The name becomes a path, so only a name from the ledger is accepted.
    if request.tail in broker.image.ledger.tails_of(broker.config.broker_id):
        for loss in broker.image.ledger.losses.values():
            is_saved_there = any(each.tail == request.tail for each in loss.saved_ranges)
            if is_saved_there and (denial := context.denial(ResourceType.TOPIC, loss.topic)):
                return own.ReadTailResponse(denial.code)
        position = max(request.position, 0)
        read = partial(broker.log_dirs.read_tail, request.tail, position, READ_BYTES)
        if data := await broker.host.workers.run(read):
            return own.ReadTailResponse(0, data)
    return own.ReadTailResponse(ErrorCode.RESOURCE_NOT_FOUND, b"")


@handles(own.NOTE_REPLAY, {ResourceType.CLUSTER: Operation.ALTER})
async def note_replay(
    broker: Broker, context: RequestContext, request: own.NoteReplayRequest
) -> own.NoteReplayResponse:
    try:
        replay = msgspec.json.decode(request.replay, type=Replay)
        await broker.metadata.change(partial(_note, request, replay), broker.metadata.deadline())
    except msgspec.DecodeError as error:
        return own.NoteReplayResponse(ErrorCode.INVALID_REQUEST, str(error))
    except ApiError as error:
        return own.NoteReplayResponse(error.code, error.message)
    return own.NoteReplayResponse(0, None)


def _note(request: own.NoteReplayRequest, replay: Replay, image: Image) -> list[MetadataRecord]:
    loss = image.ledger.losses.get(request.id)
    if loss is None:
        raise ApiError(ErrorCode.RESOURCE_NOT_FOUND, "The ledger has no such entry.")
    if all(each.producer_id != replay.producer_id for each in loss.replays):
        if len(loss.replays) != request.replays_seen:
            return []  # Another replay began first. The client reads again, and joins it.
        if len(loss.replays) >= MAX_REPLAYS:
            raise ApiError(
                ErrorCode.POLICY_VIOLATION,
                f"An entry can be replayed {MAX_REPLAYS} times. Use `floodmark losses export`.",
            )
    return [NoteReplay(loss.id, replay)]
