"""Requests that fail, wait or lose their reply. Only those of the user's clients are touched."""

import os
import re
from collections.abc import Awaitable, Iterator
from functools import partial
from typing import Any, cast

from msgspec import Struct, structs

from floodmark.broker.request import HANDLERS, Channel, RequestContext, Serve, StaleMetadata
from floodmark.local.messages import HARNESS_CLIENT_ID, RequestFault
from floodmark.protocol.errors import ErrorCode
from floodmark.protocol.generated import FETCH, METADATA, FetchResponse, MetadataResponse
from floodmark.protocol.refusal import refusal

_SPARED = re.compile(rf"broker-[0-9]+-\w+|{HARNESS_CLIENT_ID}")


class Interceptor:
    def __init__(self) -> None:
        self._handlers = dict(HANDLERS)

    def apply(self, faults: tuple[RequestFault, ...]) -> None:
        for key, handler in self._handlers.items():
            own = [fault for fault in faults if fault.api_key == key]
            serve = partial(_intercept, handler.serve, own)
            HANDLERS[key] = handler._replace(serve=serve) if own else handler


def _intercept(
    serve: Serve[Any, Any], faults: list[RequestFault], call: RequestContext, request: Any
) -> Any:
    if call.refreshed or _SPARED.fullmatch(call.client_id):
        return serve(call, request)
    if call.api is FETCH:  # Faults need requests that name their partitions, so sessions end.
        if request.session_epoch > 0:
            return FetchResponse(error_code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        request.session_epoch = -1
    matching = (each for each in faults if _concerns(call, request, each.topic))
    fault = next(filter(_take_turn, matching), None)
    if fault is None:
        return serve(call, request)
    if fault.effect == "delay":
        raise StaleMetadata(after_ms=fault.value)
    if fault.effect == "drop":
        call.line = cast(Channel, _DeadLine(call.line))
        return serve(call, request)
    if call.api is METADATA:  # Clients discard a reply that lists no brokers.
        return _spoil_topics(cast(Awaitable[MetadataResponse], serve(call, request)), fault)
    if getattr(request, "acks", None) == 0:
        return call.line.drop("a fault failed a write with acks=0")
    response = refusal(call.api.response, request, fault.value)
    return structs.replace(response, error_code=0) if call.api is FETCH else response


def _concerns(call: RequestContext, request: Struct, name: str | None) -> bool:
    topic = call.broker.image.topics_by_name.get(name or "")
    return name is None or any(each in (name, topic and topic.id) for each in _topics_in(request))


def _topics_in(message: Struct) -> Iterator[object]:
    for name, value in structs.asdict(message).items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Struct):
                yield from _topics_in(each)
            elif each and (name in ("name", "resource_name") or "topic" in name):
                yield each


def _take_turn(fault: RequestFault) -> bool:
    with open(fault.tally, "ab", buffering=0) as tally:
        if os.fstat(tally.fileno()).st_size >= fault.times:
            return False
        tally.write(b".")
        return tally.tell() <= fault.times


class _DeadLine:
    """Replies leave in order, so the only way to lose one is to lose the connection."""

    def __init__(self, line: Channel) -> None:
        self._line = line

    def __getattr__(self, name: str) -> object:
        return getattr(self._line, name)

    def call_finished(self, call: RequestContext) -> None:
        self._line.drop("a fault dropped a reply")


async def _spoil_topics(work: Awaitable[MetadataResponse], fault: RequestFault) -> MetadataResponse:
    response = await work
    for topic in response.topics:
        if fault.topic in (None, topic.name):
            topic.error_code, topic.partitions = fault.value, []
    return response
